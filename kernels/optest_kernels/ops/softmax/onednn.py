"""softmax on oneDNN."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from ...backends import cpu, onednn
from ...backends.cpu import NATIVE, Buffer, any_lane, lane_numbers_native, load_native
from ...backends.cpu.transposes import transpose
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor, primitive
from ...backends.products import rounded_into, widened
from ...core.dtypes import FLOAT32, Array
from ...core.errors import UnsupportedError
from .op import SoftmaxPlan

_LONGEST_AXIS = 2**16  # oneDNN sums serially in float32, which drifts and at 2**24 stalls
_TILE = 2**22  # elements at a time: 16 MB of probabilities for the gradient
_AXIS = 1


def _tiles(plan: SoftmaxPlan, *arrays: Array) -> list[tuple[Array, ...]]:
    """The arrays as (outer, length, inner), cut along `outer`."""
    slab = plan.length * plan.inner
    if plan.length > _LONGEST_AXIS or slab > _TILE:
        raise UnsupportedError(
            f"softmax: oneDNN takes an axis of at most {_LONGEST_AXIS} values, and {_TILE} with"
            f" the axes after it; this call has {plan.length} and {slab}"
        )
    views, step = [x.reshape(plan.outer, plan.length, plan.inner) for x in arrays], _TILE // slab
    return [tuple(x[at : at + step] for x in views) for at in range(0, plan.outer, step)]


def _rows(tile: Array) -> Array:
    """As (rows, length). For an axis that is not dense, oneDNN has only a scalar kernel."""
    outer, length, inner = tile.shape
    if inner == 1:
        return tile.reshape(outer, length)
    rows = np.empty((outer, inner, length), tile.dtype)
    transpose(tile, rows)
    return rows.reshape(-1, length)


@contextlib.contextmanager
def _rows_into(tile: Array) -> Iterator[Array]:
    """float32 rows to compute the tile in."""
    outer, length, inner = tile.shape
    if inner == 1:
        with rounded_into(_rows(tile)) as rows:
            yield rows
    else:
        rows = np.empty((outer, inner, length), FLOAT32)
        yield rows.reshape(-1, length)
        transpose(rows, tile)


def _softmax(x: Array, out: Array) -> Primitive:
    """`out` is float32: oneDNN would round a bfloat16 result twice."""
    x = x if onednn.reads(x.dtype) else widened(x)
    source, target = (Tensor.dense(x.shape, dtype=each.dtype) for each in (x, out))
    softmax = primitive("softmax_forward", Prop.TRAINING, Algorithm.SOFTMAX, source, target, _AXIS)
    softmax.run({Arg.SRC: x, Arg.DST: out})
    _mend_undefined.run(len(x), x.size, x, x.shape[_AXIS], out)
    return softmax


@cpu.kernel
def _mend_undefined(start: int, stop: int, x: Buffer, length: int, out: Buffer) -> None:
    """oneDNN clamps before it exponentiates, which turns NaN into a number."""
    for first in range(start * length, stop * length, length):
        is_undefined = has_weight = lane_numbers_native() < 0
        for i in range(0, length, NATIVE):
            logits = load_native(x, first + i, length - i)
            is_undefined |= ~(logits < math.inf)
            has_weight |= (logits > -math.inf) & (lane_numbers_native() < length - i)
        if any_lane(is_undefined) or not any_lane(has_weight):
            for i in range(length):
                out[first + i] = math.nan


@onednn.kernel("softmax")
def forward(plan: SoftmaxPlan, x: Array, out: Array) -> None:
    for logits, tile in _tiles(plan, x, out):
        with _rows_into(tile) as probabilities:
            _softmax(_rows(logits), probabilities)


@onednn.kernel("softmax", backward=True)
def backward(plan: SoftmaxPlan, grad: Array, x: Array, dx: Array) -> None:
    for seeds, logits, tile in _tiles(plan, grad, x, dx):
        with _rows_into(tile) as result:
            probabilities, data = np.empty_like(result), Tensor.dense(result.shape)
            hint = _softmax(widened(_rows(logits)), probabilities)
            gradient = primitive(
                "softmax_backward", Algorithm.SOFTMAX, data, data, data, _AXIS, hint
            )
            arrays = {Arg.DIFF_DST: widened(_rows(seeds)), Arg.DST: probabilities}
            gradient.run(arrays | {Arg.DIFF_SRC: result})
