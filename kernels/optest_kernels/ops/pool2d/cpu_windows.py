"""What the CPU's forward and backward kernels share: the geometry, and ways to read windows."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    convert,
    lane_numbers,
    load,
    maximum,
    splat,
    where,
)
from ...core.dtypes import FLOAT64, Array, DType, accumulator
from .op import Axis, PoolPlan

_WIDEST_IN_LANES = 16  # a wider window, or stride, fills vectors well enough by itself
_LONGEST_FLOAT32_SUM = 256  # more terms than this are summed in float64
_LANE_LIMIT = 2**30  # offsets within a row of windows must fit 32-bit lanes, with room to spare


class Images(NamedTuple):
    """The input as NHWC. Each plane of an NCHW input counts as an image with one channel."""

    rows: Axis
    columns: Axis
    channels: int
    size: int  # elements in all the images
    counts_padding: bool

    @property
    def has_small_windows(self) -> bool:
        """Whether a plane is best pooled with neighbouring windows in the lanes of a vector."""
        columns = self.columns
        is_small = 0 < columns.window <= _WIDEST_IN_LANES and columns.stride <= _WIDEST_IN_LANES
        return is_small and columns.out > 1 and longest(self.rows) * columns.size < _LANE_LIMIT


@functools.lru_cache(maxsize=256)
def images_of(plan: PoolPlan) -> Images:
    rows, columns = plan.rows, plan.columns
    channels = plan.channels if plan.channels_last else 1
    area = rows.size * columns.size
    if plan.is_global:  # one long row is quicker to read than many short ones
        rows, columns = Axis(1, 1, 1, 1, 0, 0), Axis(area, 1, area, area, 0, 0)
    return Images(rows, columns, channels, plan.batch * plan.channels * area, plan.counts_padding)


def longest(axis: Axis) -> int:
    """The most elements that a window can hold."""
    return min(axis.window or axis.size // axis.out + 2, axis.size)


def overlap(axis: Axis) -> int:
    """The most windows that one element can be in."""
    if axis.window == 0:
        return -(-axis.out // axis.size) + 1
    return min(-(-axis.window // axis.stride), axis.out)


def gradient_sum_dtype(images: Images, dtype: DType) -> DType:
    is_long = overlap(images.rows) * overlap(images.columns) > _LONGEST_FLOAT32_SUM
    return FLOAT64 if is_long else accumulator(dtype)


def start_value(plan: PoolPlan, dtype: DType) -> Array:
    """The result for no elements. Its dtype is the one that windows are reduced in."""
    if plan.is_max:
        return accumulator(dtype).type(-math.inf)
    images = images_of(plan)
    is_long = longest(plan.rows) * longest(plan.columns) > _LONGEST_FLOAT32_SUM
    is_long |= images.channels == 1 and not images.has_small_windows  # saves a specialisation
    return np.float64(0) if is_long else accumulator(dtype).type(0)


@cpu.helper
def window(axis: Axis, i: int, counts_padding: bool) -> tuple[int, int, int]:
    """Where window i starts and stops in the input, and its share of an average's divisor."""
    if axis.window == 0:
        first, last = i * axis.size // axis.out, -(-(i + 1) * axis.size // axis.out)
        return first, last, last - first
    start = i * axis.stride - axis.before
    first, last = max(start, 0), min(start + axis.window, axis.size)
    padded = min(axis.window, axis.size + axis.after - start)
    return first, last, padded if counts_padding else last - first


@cpu.helper
def combine(total: Vector, data: Vector, is_max: int) -> Vector:
    data = convert(data, total)
    return maximum(data, total) if is_max else total + data


@cpu.helper
def reduce_window(
    x: Buffer, height: int, width: int, pitch: int, room: int, initial: float, is_max: int
) -> Vector:
    """One window of a plane, down to a vector. `room` elements may be read from x."""
    total = splat(initial, initial)
    whole = width - width % LANES
    for row in range(height):
        for i in range(row * pitch, row * pitch + whole, LANES):
            total = combine(total, load(x, i), is_max)
        at = row * pitch + whole
        tail = where(lane_numbers() < width - whole, load(x, at, room - at), initial)
        total = combine(total, tail, is_max)
    return total
