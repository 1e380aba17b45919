"""Turns a mismatch into the text of a failure."""

import numpy as np

from optest.model.rounding import NDArray, format_of, round_to, widen
from optest.model.verdict import CheckFailure, Mismatch
from optest_kernels.core.dtypes import FLOAT64, DType, is_floating

from .statistics import quantile


def number(value: NDArray | float, dtype: DType) -> str:
    """With enough digits to tell it from its neighbours in `dtype`."""
    item = np.asarray(value).item()
    if not isinstance(item, float):
        return str(item)
    digits = 2 - int(np.log10(format_of(dtype).roundoff)) if is_floating(dtype) else 9
    return f"{item:.{digits}g}"


def index_of(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(flat, shape))


def element_line(
    index: tuple[int, ...], actual: NDArray, expected: NDArray, limit: float, dtype: DType
) -> str:
    error = abs(np.asarray(actual).item() - np.asarray(expected).item())
    return (
        f"Worst at index {index}: got {number(actual, dtype)}, expected"
        f" {number(expected, dtype)}; error {error:.3g}, limit {limit:.3g}"
    )


def mismatch_failure(mismatch: Mismatch, complaint: str | None = None) -> CheckFailure:
    """`complaint` is about the errors as a whole; it leads where no single element is wrong."""
    count, size = int(np.count_nonzero(mismatch.wrong)), mismatch.wrong.size
    summary = f"{mismatch.name}: {count} of {size} elements {'is' if count == 1 else 'are'} wrong"
    if complaint and count:
        summary += f": {complaint}"
    elif complaint:
        ideal = widen(round_to(mismatch.expected, mismatch.dtype))
        inexact = np.count_nonzero(mismatch.actual != ideal)
        summary = f"{mismatch.name}: {inexact} of {size} elements are off, and {complaint}"
    index = _worst(mismatch)
    actual, expected, limit = (
        mismatch.actual[index],
        mismatch.expected[index],
        mismatch.limit[index],
    )
    worst = element_line(index, actual, expected, float(limit), mismatch.dtype)
    return CheckFailure(summary, [worst], mismatch)


def _worst(mismatch: Mismatch) -> tuple[int, ...]:
    error = np.abs(mismatch.actual.astype(FLOAT64) - mismatch.expected)
    # An exact zero has next to no limit, and the least error there would outrank every other.
    limit = np.maximum(mismatch.limit, quantile(mismatch.limit))
    excess = error / np.where(limit > 0, limit, 1)
    if mismatch.wrong.any():
        excess = np.where(mismatch.wrong, np.where(np.isnan(excess), np.inf, excess), -1)
    else:
        excess = np.where(np.isfinite(excess), excess, -1)
    return index_of(int(np.argmax(excess)), mismatch.wrong.shape)
