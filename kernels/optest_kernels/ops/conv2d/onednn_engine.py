"""The engine on oneDNN's float32 convolution primitives."""

import functools
from typing import NamedTuple

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor
from ...backends.products import widened
from ...core.dtypes import Array
from .op import ConvPlan, Pair
from .weights import Weights

_BLOCK = 16  # oneDNN's own layouts round the channels up to a multiple of at most this
_DIRECT = Algorithm.CONVOLUTION_DIRECT
ANY = {False: True, True: False}


class _Problem(NamedTuple):
    x: Tensor
    filter: Tensor
    out: Tensor
    wanted: tuple[Tensor, Tensor, Tensor]  # the same three, with the layouts left to oneDNN open
    geometry: tuple[Pair, Pair, Pair, Pair]


def scratch_per_pixel(plan: ConvPlan) -> int:
    if plan.channels_last:
        return 0
    blocked = plan.inputs_per_pixel * (plan.in_channels + _BLOCK) // max(plan.in_channels, 1)
    return blocked + plan.out_channels + _BLOCK


def convolve(plan: ConvPlan, x: Array, weights: Weights, out: Array) -> None:
    problem = _describe(plan)
    primitive = _forward(problem, Prop.INFERENCE)
    inputs = {
        Arg.SRC: _arranged(primitive, Arg.SRC, x, problem.x),
        Arg.WEIGHTS: _packed(primitive, weights, problem.filter),
    }
    _run(primitive, inputs, Arg.DST, out, problem.out)


def input_gradient(plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    problem = _describe(plan)
    hint = _forward(problem, Prop.TRAINING)
    kind = "convolution_backward_data"
    primitive = onednn.primitive(kind, _DIRECT, *problem.wanted, *problem.geometry, hint)
    inputs = {
        Arg.DIFF_DST: _arranged(primitive, Arg.DIFF_DST, dy, problem.out),
        Arg.WEIGHTS: _packed(primitive, weights, problem.filter),
    }
    _run(primitive, inputs, Arg.DIFF_SRC, dx, problem.x)


def filter_gradient(plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    problem = _describe(plan)
    hint = _forward(problem, Prop.TRAINING)
    tensors = *problem.wanted[:2], None, problem.wanted[2]
    kind = "convolution_backward_weights"
    primitive = onednn.primitive(kind, _DIRECT, *tensors, *problem.geometry, hint)
    inputs = {
        Arg.SRC: _arranged(primitive, Arg.SRC, x, problem.x),
        Arg.DIFF_DST: _arranged(primitive, Arg.DIFF_DST, dy, problem.out),
    }
    _run(primitive, inputs, Arg.DIFF_WEIGHTS, dw, problem.filter)


@functools.lru_cache(maxsize=onednn.CACHE_CAPACITY)
def _describe(plan: ConvPlan) -> _Problem:
    x = Tensor.image((plan.batch, plan.in_channels, *plan.in_size), plan.channels_last)
    out = Tensor.image((plan.batch, plan.out_channels, *plan.out_size), plan.channels_last)
    groups = (plan.groups,) if plan.groups > 1 else ()
    channels = plan.out_channels // plan.groups, plan.in_channels // plan.groups
    filter = Tensor.dense((*groups, *channels, *plan.window))
    # Its fast kernels read NHWC as it is. For NCHW, blocked copies beat its im2col fallback.
    wanted_x, wanted_out = (
        (Tensor(x.shape), Tensor(out.shape)) if ANY[plan.channels_last] else (x, out)
    )
    gaps = plan.dilations[0] - 1, plan.dilations[1] - 1  # oneDNN counts dilation from 0
    top, bottom, left, right = plan.paddings
    geometry = plan.strides, gaps, (top, left), (bottom, right)
    return _Problem(x, filter, out, (wanted_x, Tensor(filter.shape), wanted_out), geometry)


def _forward(problem: _Problem, prop: Prop) -> Primitive:
    tensors = *problem.wanted[:2], None, problem.wanted[2]
    return onednn.primitive("convolution_forward", prop, _DIRECT, *tensors, *problem.geometry)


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
