"""Wrong values that are the right ones scaled or offset."""

import math

import numpy as np

from optest_kernels.core.dtypes import Array, Shape

from .evidence import FEWEST_TO_FIT, Evidence, Finding, distinct, nearly_all, rms

_GOOD_FIT = 0.25  # of the error, left unexplained; rounding leaves 0.1 of an error of 4 roundoffs
_CLEARLY_BETTER = 0.5  # of a simpler fit's residual; more parameters always gain a little
_EXACT = 1e-9  # a fitted factor is never trusted further than this
_CLOSE = 0.02  # of a gap or an error; a few roundoffs of bfloat16, and seldom met by chance
_FEWEST_COUNTED = 8  # n/(n-1) is too plain a fraction below this to say anything about n


def factor(e: Evidence) -> Finding | None:
    fitted = float(np.median(e.actual / e.expected))
    residual = rms(e.actual - fitted * e.expected)
    # Where the expected values are all alike, an offset may fit better.
    if not _fits(e, fitted * e.expected) or np.std(e.error) < residual:
        return None
    shown = f"1{fitted - 1:+.3g}" if abs(fitted - 1) < 1e-3 else f"{fitted:.5g}"
    within = max(residual / rms(e.expected), _EXACT)
    text = f"a constant factor: {shown} times the expected value"
    if cause := _meaning(fitted, within, e.wrong.shape):
        return Finding(text, cause)
    # A reduced axis is gone from the shape. A sharp factor hints at its length, but proves nothing.
    implied = max(fitted, 1) / abs(fitted - 1)
    is_sharp = implied >= _FEWEST_COUNTED and within * implied**2 < _CLOSE
    if is_sharp and (hint := _meaning(fitted, within, (round(implied),))):
        text += f", as when {hint}"
    return Finding(text)


def offset(e: Evidence) -> Finding | None:
    fitted = float(np.median(e.error))
    if not _fits(e, e.expected + fitted):
        return None
    return Finding(f"a constant offset: the expected value {fitted:+.5g}")


def row_factors(e: Evidence) -> Finding | None:
    """Each line along one axis scaled by a factor of its own, as by a wrong normaliser."""
    positions = np.ravel_multi_index(e.index, e.wrong.shape)
    one_factor = rms(e.actual - np.median(e.actual / e.expected) * e.expected)
    for axis in reversed(range(e.wrong.ndim)):
        starts = positions - e.index[axis] * math.prod(e.wrong.shape[axis + 1 :])
        lines, line = np.unique(starts, return_inverse=True)
        if len(line) <= FEWEST_TO_FIT * len(lines):
            continue
        factors = np.bincount(line, e.actual * e.expected) / np.bincount(line, e.expected**2)
        model = factors[line] * e.expected
        if _fits(e, model) and rms(e.actual - model) < _CLEARLY_BETTER * one_factor:
            return Finding(
                f"each line along axis {axis} has a factor of its own, from {factors.min():.4g} to"
                f" {factors.max():.4g}",
                f"a statistic taken along axis {axis}, such as a sum or a variance, is wrong",
            )
    return None


def _meaning(fitted: float, within: float, shape: Shape) -> str | None:
    """What a factor says, if a familiar slip gives it."""
    slips = {-1.0: "a sign is wrong"}
    counts = {*shape, math.prod(shape)} - {1}
    for n in counts:
        slips[n] = slips[1 / n] = f"a division by {n} is missing or made twice"
        for ratio in n / (n - 1), math.sqrt(n / (n - 1)):
            slips[ratio] = slips[1 / ratio] = f"a count of {n} is confused with {n - 1}"
    nearest = min(slips, key=lambda ratio: abs(ratio - fitted))
    return slips[nearest] if abs(nearest - fitted) < min(within, _CLOSE * abs(fitted - 1)) else None


def _fits(e: Evidence, model: Array) -> bool:
    rounding = 2 * e.limit + _CLOSE * np.abs(e.error)
    close = np.abs(e.actual - model) <= np.minimum(_GOOD_FIT * np.abs(e.error), rounding)
    return distinct(e.expected) >= FEWEST_TO_FIT and nearly_all(close)
