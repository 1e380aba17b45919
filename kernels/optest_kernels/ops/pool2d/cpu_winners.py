"""Finds where in x a window's maximum is: its winner."""

import math

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    any_lane,
    convert,
    lane_numbers_wide,
    load,
    load_every,
    load_wide,
    max_lanes,
    maximum,
    read_ahead,
    splat,
    splat_wide,
    where,
)
from .cpu_windows import Images, reduce_window
from .op import Axis


@cpu.helper
def keep_first_peak(peak: Vector, winner: Vector, data: Vector, at: int) -> tuple[Vector, Vector]:
    wins = ~(data <= peak) & (peak == peak)  # NaN beats every number, and nothing beats NaN
    return where(wins, data, peak), where(wins, at, winner)


@cpu.helper
def of_channels(
    x: Buffer, height: int, width: int, images: Images, room: int, like: Buffer
) -> tuple[Vector, Vector]:
    """The maxima of WIDE channels, and their winners in pixels from x. It may read x[:room]."""
    peak, winner = splat_wide(-math.inf, x), splat_wide(0, like)
    for i in range(height):
        for j in range(width):
            pixel = i * images.columns.size + j
            at = pixel * images.channels
            peak, winner = keep_first_peak(peak, winner, load_wide(x, at, room - at), pixel)
            read_ahead(x, at)
    return peak, winner


@cpu.helper
def of_columns(
    x: Buffer, size: int, corner: int, height: int, columns: Axis, column: int
) -> tuple[Vector, Vector]:
    """The maxima of a plane's WIDE windows from `column` on, and their winners from x[corner]."""
    left = column * columns.stride - columns.before
    last_left = (columns.out - 1) * columns.stride - columns.before
    lefts = lane_numbers_wide() * columns.stride + left
    peak, winner = splat_wide(-math.inf, x), maximum(-lefts, 0)
    for i in range(height):
        for j in range(columns.window):
            at = i * columns.size + j
            data = load_every(x, corner + left + at, columns.stride, size)
            if left + j < 0 or last_left + j >= columns.size:
                data = where(convert(lefts + j, np.uint32) < columns.size, data, -math.inf)
            peak, winner = keep_first_peak(peak, winner, data, at)
    return peak, lefts + winner


@cpu.helper
def of_plane(x: Buffer, height: int, width: int, pitch: int, room: int) -> int:
    """The winner of one window, in elements from x."""
    peak = max_lanes(reduce_window(x, height, width, pitch, room, convert(-math.inf, x), True))
    for row in range(height):
        at, end = row * pitch, row * pitch + width
        while at + LANES <= end and not any_lane(_matches(load(x, at), splat(peak, x))):
            at += LANES
        for i in range(at, end):
            if x[i] == peak or x[i] != x[i]:
                return i
    return 0


@cpu.helper
def _matches(data: Vector, peak: Vector) -> Vector:
    return (data == peak) | (data != data)
