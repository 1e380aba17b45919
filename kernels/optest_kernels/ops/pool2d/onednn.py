"""pool2d on oneDNN.

oneDNN's maximum starts from the lowest finite number and skips NaN, and its average sums in
float32. Data that this would get wrong is noticed, and handed to oneDNN in a safe form.
"""

import functools
import math
from collections.abc import Hashable

import numpy as np

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor
from ...backends.products import rounded_into, widened
from ...core.dtypes import BFLOAT16, FLOAT32, Array, DType
from ...core.errors import UnsupportedError
from .op import PoolPlan

_LOWEST = np.finfo(FLOAT32).min
_SMALLEST_NORMAL_BITS = 0x0080_0000  # from here up, float32 bit patterns ascend as their values do
_LONGEST_SUM = 2**16  # oneDNN adds one term at a time; beyond this its error grows out of bounds
_LARGE_BITS = 0x7700  # 2**111 in bfloat16: _LONGEST_SUM smaller terms stay finite
_MOST_PADDING = 2**10  # positions per element of data; oneDNN visits them all, however many


@onednn.kernel("pool2d", flushes=True)
def forward(plan: PoolPlan, x: Array, out: Array) -> None:
    if x.dtype == BFLOAT16 and onednn.reads(BFLOAT16) and _is_moderate(x):
        _forward_primitive(plan, Prop.INFERENCE, BFLOAT16).run({Arg.SRC: x, Arg.DST: out})
        return
    with rounded_into(out) as result:
        _forward(plan, widened(x), result)


def _is_moderate(x: Array) -> bool:
    """Whether bfloat16 data is finite, and too small for any sum of it to overflow."""
    positive, negative = x.view(np.int16).max(), x.view(np.uint16).max()
    return bool(positive < _LARGE_BITS and negative < _LARGE_BITS + 0x8000)


def _forward(plan: PoolPlan, x: Array, out: Array) -> None:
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


@onednn.kernel("pool2d", backward=True)
def backward(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    """Always in float32, so that the sums where windows overlap are rounded once."""
    pool = _forward_primitive(plan, Prop.TRAINING)
    unpool = onednn.primitive("pooling_backward", *_description(plan, FLOAT32), pool)
    arrays = {Arg.DIFF_DST: widened(grad_out)}
    if plan.is_max:
        winners = arrays[Arg.WORKSPACE] = pool.layout(Arg.WORKSPACE).empty()
        x, unused = widened(x), np.empty(grad_out.shape, FLOAT32)
        source = x if x.min() > _LOWEST else _rank(x)[1]
        pool.run({Arg.SRC: source, Arg.DST: unused, Arg.WORKSPACE: winners})
    with rounded_into(grad_x) as result:
        unpool.run(arrays | {Arg.DIFF_SRC: result})


def _rank(x: Array) -> tuple[Array, Array]:
    """x's distinct values, NaN last, and for each element a positive float in the same order."""
    distinct, places = np.unique(x, return_inverse=True)
    return distinct, (places + _SMALLEST_NORMAL_BITS).astype(np.int32).view(FLOAT32)


def _forward_primitive(plan: PoolPlan, purpose: Prop, dtype: DType = FLOAT32) -> Primitive:
    return onednn.primitive("pooling_forward", purpose, *_description(plan, dtype))


@functools.lru_cache(maxsize=256)
def _description(plan: PoolPlan, dtype: DType) -> tuple[Hashable, ...]:
    """The parameters that the forward and the backward primitive share."""
    _require_supported(plan)
    rows, columns = axes = plan.rows, plan.columns
    source, target = (
        Tensor.image((plan.batch, plan.channels, *size), plan.channels_last, dtype)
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
