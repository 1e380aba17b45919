"""Finds a maximum's winner again in x, as an offset from its window's corner."""

import math

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    any_lane,
    convert,
    load,
    load_wide,
    max_lanes,
    read_ahead,
    splat,
    splat_wide,
    where,
)
from .cpu_windows import Images, reduce_window


@cpu.helper
def keep_first_peak(peak: Vector, winner: Vector, data: Vector, at: int) -> tuple[Vector, Vector]:
    wins = ~(data <= peak) & (peak == peak)  # NaN beats every number, and nothing beats NaN
    return where(wins, data, peak), where(wins, at, winner)


@cpu.helper
def of_channels(
    x: Buffer, height: int, width: int, images: Images, room: int, like: Buffer
) -> Vector:
    """The winners of WIDE channels from x on. `room` elements may be read."""
    peak, winner = splat_wide(-math.inf, x), splat_wide(0, like)
    for i in range(height):
        for j in range(width):
            at = (i * images.columns.size + j) * images.channels
            peak, winner = keep_first_peak(peak, winner, load_wide(x, at, room - at), at)
            read_ahead(x, at)
    return winner


@cpu.helper
def of_plane(x: Buffer, height: int, width: int, pitch: int, room: int) -> int:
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
