"""How the CPU kernels walk softmax's axis, and the sums that they all start from.

A strip is a sequence of vectors. Along the last axis it is one row, whose lanes are combined at
the end. Along any other axis it is LANES neighbouring columns, one in each lane.
"""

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
    max_lanes,
    splat,
    store,
    sum_lanes,
    where,
)
from .exponential import Exponential, lifted_exp

# The exponentials of a strip up to this long are kept between passes, in 2 MB of float32 at most.
# A longer one computes them again, so scratch is bounded.
KEPT_VECTORS = 2**16


class Strip(NamedTuple):
    start: int
    step: int  # from one vector to the next
    vectors: int
    width: int  # lanes in use in the first vector; may exceed LANES
    narrowing: int  # by how many that falls with each vector
    first: int  # its first row or column, as an index into the loss
    members: int  # how many rows or columns it holds


class Normalizer(NamedTuple):
    """What turns a strip's logits into probabilities."""

    peak: Vector
    total: Vector  # of the lifted exponentials, in float64
    powers: Buffer
    constants: Exponential


def count_strips(outer: int, inner: int) -> int:
    return outer * -(-inner // LANES)


@cpu.helper
def strip_at(number: int, length: int, inner: int) -> Strip:
    if inner == 1:
        return Strip(number * length, LANES, -(-length // LANES), length, LANES, number, 1)
    slab, group = divmod(number, -(-inner // LANES))
    column = group * LANES
    width = min(LANES, inner - column)
    return Strip(
        slab * length * inner + column, inner, length, width, 0, slab * inner + column, width
    )


@cpu.helper
def read(x: Buffer, strip: Strip, k: int, missing: float) -> Vector:
    """Vector k of the strip, with `missing` in the lanes that are not in use."""
    count = strip.width - k * strip.narrowing
    if count >= LANES:
        return load(x, strip.start + k * strip.step)
    return where(lane_numbers() < count, load(x, strip.start + k * strip.step, count), missing)


@cpu.helper
def write(out: Buffer, strip: Strip, k: int, vector: Vector) -> None:
    store(out, strip.start + k * strip.step, vector, strip.width - k * strip.narrowing)


@cpu.helper
def summed(strip: Strip, partial: Vector) -> Vector:
    """Each lane's total along the axis, given the sum of the strip's vectors."""
    return splat(sum_lanes(partial), partial) if strip.narrowing else partial


@cpu.helper
def measure(x: Buffer, strip: Strip, powers: Buffer, constants: Exponential) -> Normalizer:
    # This maximum skips NaN, which reaches every probability through the total instead.
    peak = splat(-math.inf, x)
    for k in range(strip.vectors):
        logits = read(x, strip, k, -math.inf)
        peak = where(logits > peak, logits, peak)
    if strip.narrowing:
        peak = splat(max_lanes(peak), x)
    total = splat(0, np.float64)
    for k in range(strip.vectors):
        power = lifted_exp(read(x, strip, k, -math.inf) - peak, constants)
        store(powers, (k & (KEPT_VECTORS - 1)) * LANES, power)
        total += convert(power, np.float64)
    return Normalizer(peak, summed(strip, total), powers, constants)


@cpu.helper
def power(x: Buffer, strip: Strip, k: int, norm: Normalizer) -> Vector:
    """Vector k of the lifted exponentials; over `norm.total` it is the probabilities."""
    if strip.vectors <= KEPT_VECTORS:
        return load(norm.powers, k * LANES)
    return lifted_exp(read(x, strip, k, -math.inf) - norm.peak, norm.constants)


@cpu.helper
def write_probabilities(
    x: Buffer, strip: Strip, norm: Normalizer, weight: Vector, out: Buffer
) -> None:
    reciprocal = convert(1 / norm.total, x)
    for k in range(strip.vectors):
        write(out, strip, k, power(x, strip, k, norm) * reciprocal * weight)
