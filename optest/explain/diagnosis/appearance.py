"""What the wrong values look like. The first explanation that fits is given."""

import numpy as np

from optest.model.rounding import format_of, ulp
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_floating

from .evidence import FEWEST_TO_FIT, Evidence, Finding, distinct, nearly_all, rms
from .fits import factor, offset, row_factors
from .movement import misplaced

_FEWEST_FOR_BITS = 12  # distinct values; each has even odds of rounding toward zero by itself
_NOISE = 0.05  # of the values' size; rounding in bfloat16 seldom adds up to more
_SMALLEST_TERM = 1 / 8  # of a stalled sum; below that, powers of two are common by chance
_NARROW = (BFLOAT16, FLOAT16, FLOAT32)


def appearance(evidence: Evidence) -> Finding | None:
    if found := _unwritten(evidence) or _not_finite(evidence) or _zero(evidence):
        return found
    if found := misplaced(evidence):
        return found
    if not np.isfinite(evidence.error).all():
        return None
    explanations = _truncated, _stalled, _narrowed, _constant, row_factors, factor, offset, _drift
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
    if is_floating(e.dtype) and nearly_all(np.abs(e.expected) < format_of(e.dtype).smallest_normal):
        return Finding("zero where a subnormal is expected", "subnormals are flushed to zero")
    return Finding("zero")


def _truncated(e: Evidence) -> Finding | None:
    if distinct(e.expected) < _FEWEST_FOR_BITS:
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
        # Where the terms are ones, the total itself names the dtype.
        at_ones = total * format_of(dtype).roundoff
        if at_ones == 1 or (dtype == e.dtype and at_ones >= _SMALLEST_TERM):
            text = f"stuck at the power of two {total:,.0f}, short of the expected value"
            return Finding(text, f"a narrow accumulator: the sum is kept in {dtype}")
    return None


def _narrowed(e: Evidence) -> Finding | None:
    if not is_floating(e.dtype) or distinct(e.actual) < FEWEST_TO_FIT or not _is_slight(e):
        return None
    for dtype in _NARROW:
        if dtype.itemsize < e.dtype.itemsize and nearly_all(e.actual.astype(dtype) == e.actual):
            text = f"close, but each is a {dtype} value although the result is {e.dtype}"
            return Finding(text, f"a narrower accumulator or intermediate, in {dtype}")
    return None


def _constant(e: Evidence) -> Finding | None:
    value = np.median(e.actual)
    if distinct(e.expected) < FEWEST_TO_FIT or not nearly_all(e.actual == value):
        return None
    return Finding(f"all {value:.6g}, although the expected values vary")


def _drift(e: Evidence) -> Finding | None:
    """The weakest evidence, so it lists what may be behind it and blames nothing."""
    if not is_floating(e.dtype) or distinct(e.expected) < FEWEST_TO_FIT:
        return None
    ratio = e.actual / e.expected
    if nearly_all((ratio > 0) & (ratio < 1)):
        shortfall = 100 * (1 - np.median(ratio))
        return Finding(
            f"all too small, typically by {shortfall:.2g}%, as from a narrower accumulator or"
            " missing terms"
        )
    if not _is_slight(e):
        return None
    roundoffs = rms(e.error) / rms(e.expected) / format_of(e.dtype).roundoff
    return Finding(
        f"small errors, about {roundoffs:,.0f} roundoffs of {e.dtype}, as from a narrower"
        " accumulator, an approximation or cancellation"
    )


def _is_slight(e: Evidence) -> bool:
    return rms(e.error) < _NOISE * rms(e.expected)
