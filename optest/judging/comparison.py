"""Tests one output against its reference, given the noise that it is allowed."""

from dataclasses import dataclass, replace

import numpy as np

from optest.model.case import HandSet
from optest.model.rounding import NDArray, format_of, round_to, ulp, value_range, widen
from optest_kernels.core.dtypes import FLOAT64, MINIFLOATS, DType, is_floating

from .noise import ELEMENT_LIMIT, PROBE_LENIENCY, PROBE_LIMIT, RMS_LIMIT, Noise
from .oracle import is_wide
from .statistics import finite_or_zero, quantile, rms

BIAS_LIMIT = 6.0  # standard errors of the slope
COHERENT_DEVIATIONS = 4.0  # of the arithmetic noise, which all elements may share
TRUNCATION_WITNESSES = 64  # distinct values; rounding leaves them all short once in 2**64
TIE_WITNESSES = 32  # distinct values; noise in the last place breaks them all one way once in 2**32
JUMP_MARGIN = 1.5  # on the largest jump seen: covers an unseen tied index, but no second step


@dataclass(frozen=True)
class Judgement:
    share: float  # of the bound
    limit: NDArray
    wrong: NDArray
    complaint: str | None = None  # about the errors as a whole, each being within its limit

    @property
    def passed(self) -> bool:
        return self.share <= 1


@dataclass(frozen=True)
class Comparison:
    """A kernel's output beside the reference's, both widened."""

    actual: NDArray
    expected: NDArray
    ideal: NDArray  # the reference rounded once
    dtype: DType
    ignored: NDArray | bool = False

    @classmethod
    def of(
        cls, actual: NDArray, expected: NDArray, ignored: NDArray | bool = False
    ) -> "Comparison":
        dtype = actual.dtype
        if dtype.kind == "b" or not (is_floating(dtype) or is_wide(expected)):
            return cls(widen(actual), expected, expected, dtype, ignored)
        expected = expected.astype(FLOAT64, copy=False)
        ideal = widen(round_to(expected, dtype))
        if not (is_floating(dtype) and format_of(dtype).has_nan):  # it can only saturate
            low, high = map(float, value_range(dtype))
            expected = np.asarray(np.clip(np.nan_to_num(expected), low, high))
        return cls(widen(actual), expected, ideal, dtype, ignored)

    def differing(self, signed_zeros: bool = False) -> NDArray:
        """Where the output is not the reference rounded once. Any NaN matches any other."""
        same = self.actual == self.ideal
        if is_floating(self.dtype):
            if signed_zeros:
                same &= np.signbit(self.actual) == np.signbit(self.ideal)
            same |= np.isnan(self.actual) & np.isnan(self.ideal)
        return np.asarray(~(same | self.ignored))

    def exactly(self, signed_zeros: bool = False) -> Judgement:
        wrong = self.differing(signed_zeros)
        return Judgement(np.inf if wrong.any() else 0.0, np.zeros(wrong.shape), wrong)

    def by_hand(self, tolerance: HandSet) -> Judgement:
        size = np.abs(finite_or_zero(self.expected))
        if tolerance.max_relative_error is not None and size.size:
            size = np.maximum(size, size.mean())  # or an element near zero could never pass
        return self.within(tolerance.atol + tolerance.relative * size)

    def within(self, limit: NDArray) -> Judgement:
        error = np.abs(self.actual.astype(FLOAT64, copy=False) - self.expected)
        if not is_wide(self.expected):
            error = np.maximum(error, 1)  # float64 hides a small difference of huge integers
        if is_floating(self.dtype) and (infinite := np.isinf(self.actual)).any():
            # Overflow is a rounding like any other, from a value just past the largest.
            edge = np.copysign(format_of(self.dtype).largest, self.actual)
            short = np.maximum((edge - self.expected) * np.sign(edge), 0)
            error = np.where(infinite & np.isfinite(self.expected), short, error)
        with np.errstate(divide="ignore", invalid="ignore"):  # a limit of 0 demands equality
            shares = np.where(self.differing(), error / limit, 0.0)
        shares = np.where(np.isnan(shares), np.inf, shares)
        return Judgement(float(shares.max(initial=0)), np.asarray(limit), np.asarray(shares > 1))

    def against(
        self, noise: Noise, lenient: bool, pooled: int, jumps: NDArray | float = 0.0
    ) -> Judgement:
        """The element test, then the tests of the first `pooled` elements as a whole."""
        spacing = ulp(finite_or_zero(self.expected), self.dtype)
        if self.dtype in MINIFLOATS:  # or at a power of two, a whole step down would pass
            spacing = np.minimum(spacing, ulp(finite_or_zero(self.actual), self.dtype))
        elif lenient and is_floating(self.dtype):  # either neighbour will do, and so will a flush
            spacing = 2 * (spacing + format_of(self.dtype).smallest_normal)
        limit = spacing / 2 + (PROBE_LIMIT if lenient else ELEMENT_LIMIT) * noise.total
        judgement = self.within(limit + JUMP_MARGIN * jumps)
        if not judgement.passed:
            return judgement
        usable = np.isfinite(self.ideal) & np.isfinite(self.actual) & (jumps == 0)
        usable &= np.logical_not(self.ignored)
        usable[pooled:] = False
        if noise.precision.flushes:
            usable &= np.abs(self.expected) >= noise.precision.smallest_normal
        if not (usable & (self.actual != self.ideal)).any():
            return judgement
        arrays = self.actual, self.expected, noise.arithmetic, noise.total, spacing
        actual, expected, arithmetic, total, spacing = (x[usable] for x in arrays)
        errors = _Errors(actual, expected, arithmetic, np.hypot(total, spacing / 12**0.5))
        findings = [errors.spread(PROBE_LENIENCY if lenient else 1.0)]
        if not lenient:
            findings.append(errors.bias(noise.precision.intermediate))
        if not lenient and noise.precision.is_full_for(self.dtype):
            # An element whose noise is underestimated could be a false witness for rounding.
            usual = np.maximum(arithmetic, quantile(arithmetic))
            findings.append(truncation(actual, expected, usual, self.dtype))
            findings.append(broken_ties(actual, expected, self.dtype))
        share, complaint = max(findings)
        if share <= judgement.share:
            return judgement
        return replace(judgement, share=share, complaint=complaint)


class _Errors:
    """The finite errors of one output. Each test gives a share of its bound and a complaint."""

    def __init__(
        self, actual: NDArray, expected: NDArray, arithmetic: NDArray, deviation: NDArray
    ) -> None:
        self._expected, self._arithmetic, self._deviation = expected, arithmetic, deviation
        self._scores = (actual - expected) / deviation

    def spread(self, leniency: float) -> tuple[float, str]:
        found = rms(self._scores)
        share = found / (leniency * rms_limit(self._scores.size))
        if share > 1 and leniency > 1:  # a probe may repeat one value, and so its error
            share = found / (leniency * rms_limit(np.unique(self._expected).size))
        return share, f"the errors are typically {found:.3g} times what rounding explains"

    def bias(self, coherent: float) -> tuple[float, str]:
        """The weighted least-squares slope of the error against the value."""
        weights = self._expected / self._deviation
        norm = float(weights @ weights)
        if norm == 0:
            return 0.0, ""
        slope = float(weights @ self._scores) / norm
        shared = float(np.abs(weights) @ (self._arithmetic / self._deviation)) / norm
        coherent += COHERENT_DEVIATIONS * shared
        limit = coherent + BIAS_LIMIT / norm**0.5
        if abs(slope) > limit:  # equal values round the same way, so they count once
            distinct = np.unique(np.abs(self._expected)).size / weights.size
            limit = coherent + BIAS_LIMIT / (norm * distinct) ** 0.5
        return abs(slope) / limit, bias_complaint(slope, limit)


def truncation(
    actual: NDArray, expected: NDArray, arithmetic: NDArray, dtype: DType
) -> tuple[float, str]:
    """A rounded constant biases a result too, but only truncation always falls short."""
    size = np.abs(expected)
    upward = np.abs(widen(round_to(expected, dtype))) - size > COHERENT_DEVIATIONS * arithmetic
    upward &= size > format_of(dtype).smallest_normal
    if (np.abs(actual) > size)[upward].any():
        return 0.0, ""
    witnesses = np.unique(size[upward]).size
    return (
        np.inf if witnesses >= TRUNCATION_WITNESSES else 0.0,
        f"it is truncated, not rounded: {witnesses} values should round away from zero, and none"
        " does",
    )


def broken_ties(actual: NDArray, expected: NDArray, dtype: DType) -> tuple[float, str]:
    """A result that is right but for its exact ties, of which it breaks none toward zero."""
    ideal = widen(round_to(expected, dtype))
    is_tie = 2 * np.abs(ideal - expected) == ulp(expected, dtype)
    inward = is_tie & (np.abs(ideal) < np.abs(expected))
    if ((actual != ideal) != inward).any():
        return 0.0, ""
    witnesses = np.unique(expected[inward]).size
    return (
        np.inf if witnesses >= TIE_WITNESSES else 0.0,
        f"it rounds ties away from zero, not to even, in all {witnesses} values that show it",
    )


def rms_limit(count: int) -> float:
    """For `count` standard scores, whose root mean square itself varies by 1 / sqrt(2 count)."""
    return float(RMS_LIMIT + ELEMENT_LIMIT / (2 * count) ** 0.5)


def bias_complaint(slope: float, limit: float) -> str:
    return (
        f"it is consistently too {'large' if slope > 0 else 'small'}, by a factor of"
        f" 1 {'+' if slope > 0 else '-'} {abs(slope):.3g} where rounding explains {limit:.3g}"
    )
