"""The engine on oneDNN's float32 convolution primitives."""

import functools
from typing import NamedTuple

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor
from ...backends.products import widened
from ...core.dtypes import Array
from .op import CACHED_PLANS, ConvPlan, Pair
from .weights import Weights

_BLOCK = 16  # oneDNN's own layouts round the channels up to a multiple of at most this
_DIRECT = Algorithm.CONVOLUTION_DIRECT


class _Problem(NamedTuple):
    """The arrays as we hold them, and as we ask for them: the layout may be left to oneDNN."""

    x: Tensor
    filter: Tensor
    out: Tensor
    asked: tuple[Tensor, Tensor, Tensor]
    geometry: tuple[Pair, Pair, Pair, Pair]

    def forward(self, prop: Prop) -> Primitive:
        x, filter, out = self.asked
        parameters = prop, _DIRECT, x, filter, None, out, *self.geometry
        return onednn.primitive("convolution_forward", *parameters)

    def backward(self, kind: str, *tensors: Tensor | None) -> Primitive:
        parameters = _DIRECT, *tensors, *self.geometry, self.forward(Prop.TRAINING)
        return onednn.primitive(f"convolution_backward_{kind}", *parameters)


def scratch_per_pixel(plan: ConvPlan, backward: bool) -> int:
    if not (_prefers_blocks(plan, backward) or _needs_planes(plan)):
        return 0
    blocked = plan.inputs_per_pixel * (plan.in_channels + _BLOCK) // max(plan.in_channels, 1)
    return blocked + plan.out_channels + _BLOCK


def convolve(plan: ConvPlan, x: Array, weights: Weights, out: Array) -> None:
    problem = _describe(plan, backward=False)
    primitive = problem.forward(Prop.INFERENCE)
    inputs = {
        Arg.SRC: _arranged(primitive, Arg.SRC, x, problem.x),
        Arg.WEIGHTS: _packed(primitive, weights, problem.filter),
    }
    _run(primitive, inputs, Arg.DST, out, problem.out)


def input_gradient(plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    problem = _describe(plan, backward=True)
    primitive = problem.backward("data", *problem.asked)
    inputs = {
        Arg.DIFF_DST: _arranged(primitive, Arg.DIFF_DST, dy, problem.out),
        Arg.WEIGHTS: _packed(primitive, weights, problem.filter),
    }
    _run(primitive, inputs, Arg.DIFF_SRC, dx, problem.x)


def filter_gradient(plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    problem = _describe(plan, backward=True)
    primitive = problem.backward("weights", *problem.asked[:2], None, problem.asked[2])
    inputs = {
        Arg.SRC: _arranged(primitive, Arg.SRC, x, problem.x),
        Arg.DIFF_DST: _arranged(primitive, Arg.DIFF_DST, dy, problem.out),
    }
    _run(primitive, inputs, Arg.DIFF_WEIGHTS, dw, problem.filter)


def _prefers_blocks(plan: ConvPlan, backward: bool) -> bool:
    """Whether copies in oneDNN's blocked layouts repay their cost; if not, it reads NHWC as is."""
    is_whole = plan.groups == 1 and plan.in_channels % _BLOCK == 0  # a partial block is padded
    return not plan.channels_last or (backward and plan.window != (1, 1) and is_whole)


def _needs_planes(plan: ConvPlan) -> bool:
    """oneDNN 3.2's strided 1x1 kernel overruns its scratchpad on a partial block of channels.

    It does not take plain NCHW, so asking for that layout gets a sound kernel.
    """
    is_partial = plan.in_channels // plan.groups % _BLOCK != 0
    return plan.window == (1, 1) and plan.strides != (1, 1) and is_partial


@functools.lru_cache(CACHED_PLANS)
def _describe(plan: ConvPlan, *, backward: bool) -> _Problem:
    x = Tensor.image((plan.batch, plan.in_channels, *plan.in_size), plan.channels_last)
    out = Tensor.image((plan.batch, plan.out_channels, *plan.out_size), plan.channels_last)
    groups = (plan.groups,) if plan.groups > 1 else ()
    channels = plan.out_channels // plan.groups, plan.in_channels // plan.groups
    filter = Tensor.dense((*groups, *channels, *plan.window))
    asked = x, Tensor(filter.shape), out
    if _needs_planes(plan):
        asked = Tensor.dense(x.shape), Tensor(filter.shape), Tensor.dense(out.shape)
    elif _prefers_blocks(plan, backward):
        asked = Tensor(x.shape), Tensor(filter.shape), Tensor(out.shape)
    gaps = plan.dilations[0] - 1, plan.dilations[1] - 1  # oneDNN counts dilation from 0
    top, bottom, left, right = plan.paddings
    return _Problem(x, filter, out, asked, (plan.strides, gaps, (top, left), (bottom, right)))


def _packed(primitive: Primitive, weights: Weights, tensor: Tensor) -> Array:
    return weights.form(
        primitive.layout(Arg.WEIGHTS),
        lambda filter: _arranged(primitive, Arg.WEIGHTS, widened(filter), tensor),
    )


def _arranged(primitive: Primitive, role: Arg, array: Array, tensor: Tensor) -> Array:
    """An input in the layout that the primitive reads."""
    if primitive.takes(role, tensor):
        return array
    layout = primitive.layout(role)
    return onednn.reorder(array, tensor, layout, layout.empty())


def _run(
    primitive: Primitive, inputs: dict[Arg, Array], role: Arg, out: Array, tensor: Tensor
) -> None:
    """Run, and bring the result from the primitive's layout to `out`."""
    layout = primitive.layout(role)
    result = out if primitive.takes(role, tensor) else layout.empty()
    primitive.run({**inputs, role: result})
    if result is not out:
        onednn.reorder(result, layout, tensor, out)
