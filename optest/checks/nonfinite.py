"""Judges an output after NaNs or infinities were planted in an input.

Kernels differ, legitimately, in how far these spread: an FFT spoils every output, and a direct
convolution skips the padding that the reference multiplies by zero. So the rule is only that they
are not swallowed, and that a finite answer which they lead to, as tanh(inf), is right.
"""

from typing import TYPE_CHECKING

import numpy as np

from optest_kernels.core.dtypes import is_floating

from .comparison import Comparison, Verdict
from .operands import Operand
from .oracle import Arrays, replaced
from .rounding import NDArray, widen
from .statistics import finite_or_zero, peak

if TYPE_CHECKING:
    from .outputs import Forward

STAND_IN = 8.0  # times the peak: a finite value that wins any comparison
NEGLIGIBLE = 2.0**-30  # of the peak: no more than the reference's own rounding


def try_forward(session: "Forward", arrays: Arrays, operand: Operand) -> None:
    outputs, given = session.oracle.on(arrays), session.given.outputs
    floating = [k for k in session.checked if is_floating(session.baseline[k].dtype)]
    if not floating or outputs is None or [r.shape for r in outputs] != [r.shape for r in given]:
        return
    planted_nan = (np.isnan(arrays[operand.position]) & ~np.isnan(operand.given)).any()
    if not planted_nan and any((np.isnan(outputs[k]) > np.isnan(given[k])).any() for k in floating):
        return  # as inf - inf: the reference is undefined here
    ignored: list[NDArray | bool] = [True] * len(outputs)
    trial = session.answer(arrays, outputs, ignored)
    results = session.run(trial)
    for k in floating:
        _require_not_swallowed(session, k, results[k], outputs, arrays, operand)
        if not planted_nan:
            ignored[k] = ~session.fitting(outputs[k], results[k].dtype) | (
                (outputs[k] == given[k]) & ~np.isfinite(results[k])
            )
    session.judge(session.answer(arrays, outputs, ignored), results)


def _require_not_swallowed(
    session: "Forward", k: int, result: NDArray, outputs: Arrays, arrays: Arrays, operand: Operand
) -> None:
    expected, finite = outputs[k], np.isfinite(result)
    due = ~np.isfinite(expected) & np.isfinite(session.given.outputs[k])
    if (due & finite).any():
        due &= np.isinf(expected) | _dependent(session, k, arrays, operand)
    # A sort may put NaN at either end, so it is enough that as many come out.
    if np.count_nonzero(~finite) < np.count_nonzero(due):
        verdict = Verdict(np.inf, np.zeros(result.shape), np.asarray(due & finite))
        failure = session.failure(k, result, Comparison.of(result, expected, False), verdict)
        failure.add_note("If NaN and infinity need not propagate, declare nan='unspecified'")
        raise failure


def _dependent(session: "Forward", k: int, arrays: Arrays, operand: Operand) -> NDArray:
    """The outputs that change when finite values take the place of the planted ones."""
    x, given = widen(arrays[operand.position]), session.given.outputs
    planted = ~np.isfinite(x) & np.isfinite(operand.given)
    size = STAND_IN * (peak(finite_or_zero(widen(operand.given))) or 1)
    high, low = (
        session.oracle.near(replaced(arrays, operand.position, np.where(planted, value, x)), given)[
            k
        ]
        for value in (size, -size)
    )
    return np.asarray(~(np.abs(high - low) <= NEGLIGIBLE * peak(finite_or_zero(high))))
