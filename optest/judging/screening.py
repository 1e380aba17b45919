"""A quick first look at a result, which leaves few elements for the model of noise to judge."""

import numpy as np

from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import FLOAT64, FLOATS, is_floating

from .noise import ELEMENT_LIMIT, Noise, Precision, Scale

BLOCK = 2**15  # elements; the temporaries of one block stay in the processor's cache


def relative_limit(precision: Precision, deviations: float) -> float:
    """The error that any element may have, as a share of its own size."""
    unit = np.ones(())
    return deviations * float(Noise.of(Scale(unit, unit), precision).total)


def suspects(
    actual: NDArray, expected: NDArray, ignored: NDArray | bool, precision: Precision, lenient: bool
) -> NDArray:
    """Flat indices of the elements whose error is not explained by their own size alone."""
    relative = relative_limit(precision, ELEMENT_LIMIT)
    absolute = 0.0 if is_floating(actual.dtype) else 0.5
    if lenient and actual.dtype in FLOATS:
        absolute = format_of(actual.dtype).smallest_normal
    skipped = np.broadcast_to(ignored, actual.shape).reshape(-1) if np.any(ignored) else None
    actual, expected, found = actual.reshape(-1), expected.reshape(-1), [np.zeros(0, np.intp)]
    for start in range(0, actual.size, BLOCK):
        block = slice(start, start + BLOCK)
        got, due = actual[block].astype(FLOAT64), expected[block].astype(FLOAT64, copy=False)
        excess = np.abs(got - due)
        excess -= relative * np.abs(due)
        if not excess.max() <= absolute:  # also if it is NaN
            doubtful = ~((excess <= absolute) | (got == due) | (np.isnan(got) & np.isnan(due)))
            if skipped is not None:
                doubtful &= ~skipped[block]
            found.append(start + np.flatnonzero(doubtful))
    return np.concatenate(found)
