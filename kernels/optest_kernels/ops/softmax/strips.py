"""How the CPU kernels walk softmax's axis, and the sums that they all start from.

A strip is a sequence of vectors. Along the last axis it is one row, whose lanes are combined at
the end. Along any other axis it is NATIVE neighbouring columns, one in each lane.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    NATIVE,
    Buffer,
    Vector,
    convert,
    lane_numbers_native,
    load_native,
    max_lanes,
    prefetch,
    splat_native,
    store,
    sum_lanes,
    where,
)
from .exponential import Exponential, lifted_exp

# The exponentials of a strip up to this long are kept between passes, in 4 MB of float32 at most.
# A longer one computes them again, so scratch is bounded.
KEPT_VECTORS = 2**16
_SHORT_SUM = 64  # vectors that are added in the data's precision before going into float64


class Strip(NamedTuple):
    start: int
    step: int  # from one vector to the next
    vectors: int
    whole: int  # how many of them, from the first on, use every lane
    lanes: int  # in use in the others
    is_row: bool
    first: int  # its first row or column, as an index into the loss
    members: int  # how many rows or columns it holds


class Normalizer(NamedTuple):
    """What turns a strip's logits into probabilities."""

    peak: Vector
    total: Vector  # of the lifted exponentials, in float64
    powers: Buffer
    constants: Exponential


def count_strips(outer: int, inner: int) -> int:
    return outer * -(-inner // NATIVE)


@cpu.helper
def strip_at(number: int, length: int, inner: int) -> Strip:
    if inner == 1:
        whole, lanes = divmod(length, NATIVE)
        return Strip(number * length, NATIVE, whole + (lanes > 0), whole, lanes, True, number, 1)
    slab, group = divmod(number, -(-inner // NATIVE))
    column = group * NATIVE
    lanes = min(NATIVE, inner - column)
    start, whole = slab * length * inner + column, length * (lanes == NATIVE)
    return Strip(start, inner, length, whole, lanes, False, slab * inner + column, lanes)


@cpu.helper
def read(x: Buffer, strip: Strip, k: int, missing: float) -> Vector:
    """Vector k of the strip, with `missing` in the lanes that are not in use."""
    at = strip.start + k * strip.step
    if k < strip.whole:
        return load_native(x, at)
    return where(lane_numbers_native() < strip.lanes, load_native(x, at, strip.lanes), missing)


@cpu.helper
def write(out: Buffer, strip: Strip, k: int, vector: Vector) -> None:
    store(out, strip.start + k * strip.step, vector, NATIVE if k < strip.whole else strip.lanes)


@cpu.helper
def summed(strip: Strip, partial: Vector) -> Vector:
    """Each lane's total along the axis, given the sum of the strip's vectors."""
    return splat_native(sum_lanes(partial), partial) if strip.is_row else partial


@cpu.helper
def measure(
    x: Buffer, out: Buffer, strip: Strip, powers: Buffer, constants: Exponential
) -> Normalizer:
    # This maximum skips NaN, which reaches every probability through the total instead.
    peak = splat_native(-math.inf, x)
    for k in range(strip.whole):
        logits = load_native(x, strip.start + k * strip.step)
        peak = where(logits > peak, logits, peak)
    for k in range(strip.whole, strip.vectors):
        logits = read(x, strip, k, -math.inf)
        peak = where(logits > peak, logits, peak)
    if strip.is_row:
        peak = splat_native(max_lanes(peak), x)

    # Memory idles during the arithmetic, so fetch the next strip and the lines of the result.
    total, ahead = (
        splat_native(0, np.float64),
        strip.vectors * NATIVE if strip.is_row else 2 * NATIVE,
    )
    for block in range(0, strip.whole, _SHORT_SUM):
        partial, kept = splat_native(0, x), powers + block % KEPT_VECTORS * NATIVE
        for k in range(min(_SHORT_SUM, strip.whole - block)):
            at = strip.start + (block + k) * strip.step
            prefetch(x, at + ahead)
            prefetch(out, at)
            lifted = lifted_exp(load_native(x, at) - peak, constants)
            store(kept, k * NATIVE, lifted)
            partial += lifted
        total += convert(partial, np.float64)
    for k in range(strip.whole, strip.vectors):
        lifted = lifted_exp(read(x, strip, k, -math.inf) - peak, constants)
        store(powers, k % KEPT_VECTORS * NATIVE, lifted)
        total += convert(lifted, np.float64)
    return Normalizer(peak, summed(strip, total), powers, constants)


@cpu.helper
def power(x: Buffer, strip: Strip, k: int, norm: Normalizer) -> Vector:
    """Vector k of the lifted exponentials; over `norm.total` it is the probabilities."""
    if strip.vectors <= KEPT_VECTORS:
        return load_native(norm.powers, k * NATIVE)
    return lifted_exp(read(x, strip, k, -math.inf) - norm.peak, norm.constants)


@cpu.helper
def write_probabilities(
    x: Buffer, strip: Strip, norm: Normalizer, weight: Vector, out: Buffer
) -> None:
    reciprocal = convert(1 / norm.total, x)
    direct = strip.whole if strip.vectors <= KEPT_VECTORS else 0  # these need no branch
    for k in range(direct):
        probabilities = load_native(norm.powers, k * NATIVE) * reciprocal
        store(out, strip.start + k * strip.step, probabilities * weight)
    for k in range(direct, strip.vectors):
        write(out, strip, k, power(x, strip, k, norm) * reciprocal * weight)
