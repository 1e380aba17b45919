"""What the wrong values look like. The first explanation that fits is given."""

import math

import numpy as np

from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, is_floating

from ..rounding import grid, ulp
from .evidence import Evidence, Finding, nearly_all, rms
from .movement import misplaced

_FEWEST_TO_FIT = 3  # distinct values; one parameter fits any one, and two often by luck
_FEWEST_FOR_BITS = 12  # distinct values; each has even odds of rounding toward zero by itself
_GOOD_FIT = 0.25  # of the error, left unexplained; rounding leaves 0.1 of an error of 4 roundoffs
_NOISE = 0.05  # of the values' size; rounding in bfloat16 seldom adds up to more
_EXACT = 1e-9  # a fitted factor is never trusted further than this
_NARROW = (BFLOAT16, FLOAT16, FLOAT32)


def appearance(evidence: Evidence) -> Finding | None:
    if found := _unwritten(evidence) or _not_finite(evidence) or _zero(evidence):
        return found
    if found := misplaced(evidence):
        return found
    if not np.isfinite(evidence.error).all():
        return None
    explanations = (_truncated, _stalled, _narrowed, _constant, _factor, _offset, _noise)
    return next(filter(None, (explain(evidence) for explain in explanations)), None)


def _unwritten(e: Evidence) -> Finding | None:
    if not nearly_all(e.unwritten):
        return None
    cause = "the kernel skips these elements, or reads `out` before writing it"
    return Finding("unwritten: they still hold what filled `out` before the call", cause)


def _not_finite(e: Evidence) -> Finding | None:
    if nearly_all(np.isnan(e.expected)):
        cause = "a comparison, min or max drops NaN; if that is meant, declare nan='unspecified'"
        return Finding("numbers where NaN is expected", cause)
    if nearly_all(np.isinf(e.expected) & np.isfinite(e.actual)):
        cause = "a finite start value or clamp stands in for infinity"
        return Finding("finite where infinity is expected", cause)
    if nearly_all(np.isnan(e.actual)):
        return Finding("NaN where a number is expected")
    if nearly_all(np.isinf(e.actual) & np.isfinite(e.expected)):
        cause = "an intermediate overflows, or a divisor or a logarithm's argument reaches zero"
        return Finding("infinite where the answer is finite", cause)
    return None if np.isfinite(e.actual).any() else Finding("NaN or infinite")


def _zero(e: Evidence) -> Finding | None:
    if not nearly_all(e.actual == 0):
        return None
    if is_floating(e.dtype) and nearly_all(np.abs(e.expected) < grid(e.dtype).smallest_normal):
        return Finding("zero where a subnormal is expected", "subnormals are flushed to zero")
    return Finding("zero")


def _truncated(e: Evidence) -> Finding | None:
    if _distinct(e.expected) < _FEWEST_FOR_BITS:
        return None
    shortfall = np.abs(e.expected) - np.abs(e.actual)
    if not nearly_all(shortfall > 0):
        return None
    if not is_floating(e.dtype):
        return _truncation("to integers") if nearly_all(shortfall <= 1) else None
    bits = e.actual.astype(e.dtype).view(f"u{e.dtype.itemsize}")
    used = int(np.bitwise_or.reduce(bits))
    lost = (used & -used).bit_length() - 1  # low bits that are zero in every value
    step = ulp(e.actual, e.dtype) * 2.0**lost
    if not nearly_all((shortfall <= step) & (step < np.abs(e.actual))):
        return None
    return _truncation(f"with the low {lost} bits lost" if lost else f"to {e.dtype}")


def _truncation(how: str) -> Finding:
    cause = "a conversion drops bits instead of rounding to nearest"
    return Finding(f"truncated toward zero, {how}", cause)


def _stalled(e: Evidence) -> Finding | None:
    """A sum of like terms stops growing at a power of two, where a term is half its spacing."""
    if not nearly_all((np.frexp(np.abs(e.actual))[0] == 0.5) & (e.expected / e.actual > 1)):
        return None
    total = float(np.median(np.abs(e.actual)))
    for dtype in _NARROW:
        if total == 1 / grid(dtype).roundoff:
            text = f"stuck at {total:,.0f}, where a {dtype} sum of ones stops growing"
            return Finding(text, f"a narrow accumulator: the sum is kept in {dtype}")
    return None


def _narrowed(e: Evidence) -> Finding | None:
    if not is_floating(e.dtype) or _distinct(e.actual) < _FEWEST_TO_FIT or not _is_slight(e):
        return None
    for dtype in _NARROW:
        if dtype.itemsize < e.dtype.itemsize and nearly_all(e.actual.astype(dtype) == e.actual):
            text = f"close, but each is a {dtype} value although the result is {e.dtype}"
            return Finding(text, f"a narrower accumulator or intermediate, in {dtype}")
    return None


def _constant(e: Evidence) -> Finding | None:
    value = np.median(e.actual)
    if _distinct(e.expected) < _FEWEST_TO_FIT or not nearly_all(e.actual == value):
        return None
    return Finding(f"all {value:.6g}, although the expected values vary")


def _factor(e: Evidence) -> Finding | None:
    factor = float(np.median(e.actual / e.expected))
    residual = rms(e.actual - factor * e.expected)
    # Where the expected values are all alike, an offset may fit better.
    if not _fits(e, factor * e.expected) or np.std(e.error) < residual:
        return None
    spread = residual / rms(e.expected)
    shown = f"1{factor - 1:+.3g}" if abs(factor - 1) < 1e-3 else f"{factor:.5g}"
    cause = _meaning(factor, max(spread, _EXACT), e.wrong.shape)
    return Finding(f"a constant factor: {shown} times the expected value", cause)


def _meaning(factor: float, within: float, shape: tuple[int, ...]) -> str | None:
    """What a factor says, if it is one that a familiar slip gives for this shape."""
    slips = {-1.0: "a sign is wrong"}
    for n in {*shape, math.prod(shape)} - {1}:
        for ratio in (n / (n - 1), math.sqrt(n / (n - 1))):
            slips[ratio] = slips[1 / ratio] = f"a count of {n} is confused with {n - 1}"
        slips[n] = slips[1 / n] = f"a division by {n} is missing or made twice"
    nearest = min(slips, key=lambda ratio: abs(ratio - factor))
    # The match must also be close beside the factor's own distance from 1.
    return slips[nearest] if abs(nearest - factor) < min(within, abs(factor - 1) / 20) else None


def _offset(e: Evidence) -> Finding | None:
    offset = float(np.median(e.error))
    if not _fits(e, e.expected + offset):
        return None
    return Finding(f"a constant offset: the expected value {offset:+.5g}")


def _noise(e: Evidence) -> Finding | None:
    if not is_floating(e.dtype) or _distinct(e.expected) < _FEWEST_FOR_BITS or not _is_slight(e):
        return None
    if not _GOOD_FIT < np.mean(e.error > 0) < 1 - _GOOD_FIT:
        return None
    size = rms(e.error) / rms(e.expected)
    roundoffs = size / grid(e.dtype).roundoff
    return Finding(
        f"small errors of both signs, about {size:.1g} of the values ({roundoffs:,.0f} roundoffs"
        f" of {e.dtype}), as from a narrower accumulator, an approximation or cancellation"
    )


def _fits(e: Evidence, model: Array) -> bool:
    enough = _distinct(e.expected) >= _FEWEST_TO_FIT
    return enough and nearly_all(np.abs(e.actual - model) <= _GOOD_FIT * np.abs(e.error))


def _is_slight(e: Evidence) -> bool:
    return rms(e.error) < _NOISE * rms(e.expected)


def _distinct(values: Array) -> int:
    return len(np.unique(values))
