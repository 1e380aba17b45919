"""elementwise_add on the CPU."""

import functools

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, load, store
from ...backends.cpu.sums import sum_axes
from ...core import registry
from ...core.dtypes import FLOATS, INT32, INT64, Array, Shape
from .op import AddPlan

_SIZE, _X_STRIDE, _Y_STRIDE, _FIELDS = range(4)  # of one axis in the table of axes


@cpu.helper
def _add_row(x: Buffer, y: Buffer, y_stride: int, out: Buffer, count: int) -> None:
    whole = count - count % LANES
    if y_stride:
        for i in range(0, whole, LANES):
            store(out, i, load(x, i) + load(y, i))
    else:
        addend = y[0]
        for i in range(0, whole, LANES):
            store(out, i, load(x, i) + addend)
    for i in range(whole, count):
        out[i] = x[i] + y[i * y_stride]


@cpu.kernel
def _add(start: int, stop: int, x: Buffer, y: Buffer, axes: Buffer, rank: int, out: Buffer) -> None:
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


@functools.lru_cache
def _table_of_axes(shape: Shape, x_strides: Shape, y_strides: Shape) -> Array:
    """Innermost first, and with a last axis of size 1, so that there are always rows."""
    return np.array([(1, 0, 0), *zip(shape, x_strides, y_strides, strict=True)][::-1], INT64)


@registry.kernel("elementwise_add", dtypes=(*FLOATS, INT32, INT64))
def forward(plan: AddPlan, x: Array, y: Array, out: Array) -> None:
    if plan.x_strides[-1]:
        axes = _table_of_axes(plan.shape, plan.x_strides, plan.y_strides)
    else:
        x, y, axes = y, x, _table_of_axes(plan.shape, plan.y_strides, plan.x_strides)
    target = cpu.streamed(out, x, y, run=plan.shape[-1])
    _add.run(out.size, out.size, x, y, axes, len(axes), target)


@registry.kernel("elementwise_add", dtypes=FLOATS, backward=True)
def backward(plan: AddPlan, grad: Array, x: Array, y: Array, dx: Array, dy: Array) -> None:
    for strides, gradient in ((plan.x_strides, dx), (plan.y_strides, dy)):
        if gradient.size == grad.size:
            copy(grad, gradient)
        elif gradient.size:
            broadcast = tuple(axis for axis, stride in enumerate(strides) if not stride)
            sum_axes(grad, plan.shape, broadcast, gradient)
