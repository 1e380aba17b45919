"""Compares results with arrays that a test worked out itself, and that carry their own rounding."""

from collections.abc import Sequence

import numpy as np

from optest import rerun
from optest_kernels.core.dtypes import is_floating

from .comparison import Comparison, Verdict
from .failure import CheckFailure, Mismatch
from .noise import ELEMENT_LIMIT, Noise, Precision, Scale
from .oracle import Oracle, is_wide
from .result import Result
from .rounding import NDArray, ulp, widen
from .sensitivity import Sensitivity, rough_scale
from .statistics import finite_or_zero
from .subject import Subject
from .wording import mismatch_failure


def check_expected(
    subject: Subject,
    actual: Sequence[NDArray],
    expected: Sequence[NDArray | None],
    *,
    seed: int = 0,
) -> Result:
    share = 0.0
    for k, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
        if wanted is None or k in subject.unchecked_outputs:
            continue
        try:
            with np.errstate(all="ignore"):
                share = max(share, _check(subject, k, len(actual), result, wanted, seed))
        except CheckFailure as failure:
            failure.summary += " (against the values that the test gave)"
            failure.inputs = subject.inputs
            if command := rerun.command():
                failure.add_note(f"Rerun: {command}")
            raise
    return Result(share)


def _check(
    subject: Subject, k: int, count: int, result: NDArray, wanted: NDArray, seed: int
) -> float:
    name, result, wanted = subject.output_name(k, count), np.asarray(result), np.asarray(wanted)
    if result.shape != wanted.shape:
        raise CheckFailure(f"{name}: the shape is {result.shape}, expected {wanted.shape}")
    values = widen(wanted)
    comparison = Comparison.of(
        result, values, subject.contract.nan != "propagate" and np.isnan(values)
    )
    if subject.tolerance:
        verdict = comparison.by_hand(subject.tolerance)
    else:
        verdict = _derived(subject, k, comparison, wanted, seed)
    if not verdict.passed:
        limit = np.broadcast_to(verdict.limit, result.shape)
        arrays = comparison.actual, comparison.expected, limit, verdict.wrong
        raise mismatch_failure(Mismatch(name, *arrays, result.dtype))
    return verdict.share


def _derived(
    subject: Subject, k: int, comparison: Comparison, wanted: NDArray, seed: int
) -> Verdict:
    inputs = [x.dtype for x in subject.inputs]
    sides = [dtype for dtype in (comparison.dtype, wanted.dtype) if is_floating(dtype)]
    precisions = [
        Precision.of(inputs, dtype, subject.contract) for dtype in sides or [wanted.dtype]
    ]
    precision = max(precisions, key=lambda precision: precision.intermediate)

    def limit(scale: Scale) -> NDArray:
        """Both sides round, and both have noise."""
        values = finite_or_zero(comparison.expected)
        rounding = np.sum([ulp(values, dtype) for dtype in sides], 0)
        rounding = rounding + (0.0 if is_floating(comparison.dtype) else 0.5)
        return np.asarray(rounding + 2 * ELEMENT_LIMIT * Noise.of(scale, precision).total)

    rough = rough_scale(comparison.expected)
    longest = max((x.size for x in subject.inputs), default=1)
    rough = Scale(rough.local, rough.total, rough.size, longest**0.5)
    verdict = comparison.within(limit(rough)) if sides else comparison.exactly()
    if verdict.passed or subject.reference is None:
        return verdict
    oracle = Oracle(subject)
    outputs, wide = oracle.on_given(), tuple(map(widen, subject.inputs))
    if not is_wide(outputs[k]) or outputs[k].shape != wanted.shape:
        return verdict
    sensitivity = Sensitivity(oracle, wide, outputs, np.random.default_rng(seed % 2**64))
    scale = sensitivity.scales(sensitivity.terms(), [precision] * len(outputs))[k]
    if sides:
        return comparison.within(np.maximum(limit(scale), verdict.limit))
    # Integers computed through floats: either neighbour of a near tie.
    near_tie = np.abs(wanted - outputs[k]) <= limit(scale)
    return comparison.within(near_tie * 1.0)
