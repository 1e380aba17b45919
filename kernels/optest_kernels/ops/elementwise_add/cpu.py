"""elementwise_add on the CPU."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, NATIVE, Buffer, Slot, load, load_native, store
from ...backends.cpu.sums import sum_axes
from ...core import registry
from ...core.dtypes import FLOATS, INT32, INT64, Array, DType
from ...core.kernel import Staged
from .op import AddPlan

_SIZE, _X_STRIDE, _Y_STRIDE, _FIELDS = range(4)  # of one axis in the table of axes


@cpu.helper
def _add_row(x: Buffer, y: Buffer, y_stride: int, out: Buffer, count: int) -> None:
    if y_stride:
        for i in range(0, count, NATIVE):
            store(out, i, load_native(x, i, count - i) + load_native(y, i, count - i), count - i)
    else:
        addend = y[0]
        for i in range(0, count, NATIVE):
            store(out, i, load_native(x, i, count - i) + addend, count - i)


@cpu.kernel
def _add(start: int, stop: int, axes: Buffer, rank: int, x: Buffer, y: Buffer, out: Buffer) -> None:
    """`axes` starts with the innermost, along which x is dense."""
    width, rows = axes[_SIZE], axes + _FIELDS
    while start < stop:
        rest, column = divmod(start, width)
        first_row, x_at, y_at = rest % rows[_SIZE], 0, 0
        for field in range(_FIELDS, rank * _FIELDS, _FIELDS):
            rest, index = divmod(rest, axes[field + _SIZE])
            x_at += index * axes[field + _X_STRIDE]
            y_at += index * axes[field + _Y_STRIDE]
        # Stepping from row to row spares short rows the divisions above.
        for _ in range(first_row, rows[_SIZE]):
            count = min(width - column, stop - start)
            y_row = y + (y_at + column * axes[_Y_STRIDE])
            _add_row(x + (x_at + column), y_row, axes[_Y_STRIDE], out + start, count)
            start, column = start + count, 0
            x_at, y_at = x_at + rows[_X_STRIDE], y_at + rows[_Y_STRIDE]
            if start == stop:
                break


@cpu.kernel
def _copy(start: int, stop: int, x: Buffer, out: Buffer) -> None:
    for i in range(start, stop, LANES):
        store(out, i, load(x, i, stop - i), stop - i)


def copy(x: Array, out: Array) -> None:
    _copy.run(x.size, x.size, x, cpu.streamed(out, x))


def add(plan: AddPlan, x: Array, y: Array, out: Array) -> None:
    """For operands whose floating dtypes may differ, as a partial sum's does from its terms'."""
    _prepare(plan, x.dtype, y.dtype, out.dtype)(x, y, out)


@functools.lru_cache
def _prepare(plan: AddPlan, x: DType, y: DType, out: DType) -> Callable[..., None]:
    strides = plan.x_strides, plan.y_strides
    if plan.y_strides[-1] > plan.x_strides[-1]:
        swapped = _prepare(AddPlan(plan.outputs, plan.shape, *strides[::-1]), y, x, out)
        return lambda x, y, out: swapped(y, x, out)
    # Innermost first, and with a last axis of size 1, so that there are always rows.
    axes = np.array([(1, 0, 0), *zip(plan.shape, *strides, strict=True)][::-1], INT64)
    size = math.prod(plan.shape)
    moved = size * (1 + sum(map(all, strides)))  # a broadcast operand counts for little
    slots = Slot(x), Slot(y), Slot.for_output(out, moved, plan.shape[-1])
    return _add.bind(size, size, axes, len(axes), *slots)


@registry.kernel("elementwise_add", dtypes=(*FLOATS, INT32, INT64))
@Staged
def forward(plan: AddPlan) -> Callable[..., None]:
    return _prepare(plan, *[plan.outputs[0].dtype] * 3)


@registry.kernel("elementwise_add", dtypes=FLOATS, backward=True, skips_gradients=True)
def backward(
    plan: AddPlan, grad: Array, x: Array, y: Array, dx: Array | None, dy: Array | None
) -> None:
    for strides, gradient in ((plan.x_strides, dx), (plan.y_strides, dy)):
        if gradient is None or not gradient.size:
            continue
        if gradient.size == grad.size:
            copy(grad, gradient)
        else:
            broadcast = tuple(axis for axis, stride in enumerate(strides) if not stride)
            sum_axes(grad, plan.shape, broadcast, gradient)
