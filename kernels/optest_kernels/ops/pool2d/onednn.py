"""pool2d on oneDNN, in float32.

oneDNN's maximum starts from the lowest finite number and skips NaN, and its average sums in
float32. Data that this would get wrong is noticed, and handed to oneDNN in a safe form.
"""

import functools
import math
from collections.abc import Hashable

import numpy as np

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor
from ...core import registry
from ...core.dtypes import FLOAT32, Array
from ...core.errors import UnsupportedError
from .op import PoolPlan

_LOWEST = np.finfo(FLOAT32).min
_SMALLEST_NORMAL_BITS = 0x0080_0000  # from here up, float32 bit patterns ascend as their values do
_LONGEST_SUM = 2**16  # oneDNN adds one term at a time; beyond this its error grows out of bounds
_MOST_PADDING = 2**10  # positions per element of data; oneDNN visits them all, however many


@registry.kernel("pool2d", library="onednn", dtypes=[FLOAT32], missing=onednn.missing)
def forward(plan: PoolPlan, x: Array, out: Array) -> None:
    pool = _forward_primitive(plan, Prop.INFERENCE)
    if plan.is_max and not x.min() > _LOWEST:
        distinct, ranks = _rank(x)
        pool.run({Arg.SRC: ranks, Arg.DST: out})
        distinct.take(out.view(np.int32) - _SMALLEST_NORMAL_BITS, out=out)
        return
    pool.run({Arg.SRC: x, Arg.DST: out})
    if not plan.is_max and not (math.isfinite(out.min()) and math.isfinite(out.max())):
        smaller = np.empty_like(out)  # a sum may have overflowed although its average does not
        pool.run({Arg.SRC: x / _LONGEST_SUM, Arg.DST: smaller})
        np.multiply(smaller, _LONGEST_SUM, out=out, where=~np.isfinite(out))


@registry.kernel(
    "pool2d", library="onednn", dtypes=[FLOAT32], missing=onednn.missing, backward=True
)
def backward(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    pool = _forward_primitive(plan, Prop.TRAINING)
    unpool = onednn.primitive("pooling_backward", *_description(plan), pool)
    arrays = {Arg.DIFF_DST: grad_out, Arg.DIFF_SRC: grad_x}
    if plan.is_max:
        winners = arrays[Arg.WORKSPACE] = pool.layout(Arg.WORKSPACE).empty()
        source = x if x.min() > _LOWEST else _rank(x)[1]
        pool.run({Arg.SRC: source, Arg.DST: np.empty_like(grad_out), Arg.WORKSPACE: winners})
    unpool.run(arrays)


def _rank(x: Array) -> tuple[Array, Array]:
    """x's distinct values, NaN last, and for each element a positive float in the same order."""
    distinct, places = np.unique(x, return_inverse=True)
    return distinct, (places + _SMALLEST_NORMAL_BITS).astype(np.int32).view(FLOAT32)


def _forward_primitive(plan: PoolPlan, purpose: Prop) -> Primitive:
    return onednn.primitive("pooling_forward", purpose, *_description(plan))


@functools.lru_cache(maxsize=256)
def _description(plan: PoolPlan) -> tuple[Hashable, ...]:
    """The parameters that the forward and the backward primitive share."""
    _require_supported(plan)
    rows, columns = axes = plan.rows, plan.columns
    source, target = (
        Tensor.image((plan.batch, plan.channels, *size), plan.channels_last)
        for size in ((rows.size, columns.size), (rows.out, columns.out))
    )
    algorithm = Algorithm.POOLING_MAX if plan.is_max else Algorithm.POOLING_AVG_EXCLUDE_PADDING
    if plan.counts_padding:
        algorithm = Algorithm.POOLING_AVG_INCLUDE_PADDING
    # oneDNN has no ceil_mode, so an overhang becomes more padding.
    strides, window = tuple(a.stride for a in axes), tuple(a.window for a in axes)
    before, after = tuple(a.before for a in axes), tuple(a.after + a.overhang for a in axes)
    no_dilation = (0, 0)
    return algorithm, source, target, strides, window, no_dilation, before, after


def _require_supported(plan: PoolPlan) -> None:
    if plan.adaptive:
        raise UnsupportedError("oneDNN's windows have one size; these adaptive windows do not")
    if plan.counts_padding and (plan.rows.overhang or plan.columns.overhang):
        raise UnsupportedError("oneDNN would count ceil_mode's overhang as padding in an average")
    area = plan.rows.window * plan.columns.window
    data = math.prod(min(axis.window, axis.size) for axis in (plan.rows, plan.columns))
    if area > _MOST_PADDING * data:
        raise UnsupportedError("oneDNN is too slow on windows that are nearly all padding")
    if area > _LONGEST_SUM and not plan.is_max:
        raise UnsupportedError(f"oneDNN's float32 sums lose accuracy past {_LONGEST_SUM} terms")
