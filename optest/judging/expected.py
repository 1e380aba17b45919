"""Compares results with arrays that a test worked out itself, and that carry their own rounding."""

from collections.abc import Sequence

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray, ulp, widen
from optest.model.verdict import CheckFailure, Mismatch
from optest_kernels.core.dtypes import is_floating

from .comparison import Comparison, Judgement
from .noise import ELEMENT_LIMIT, Noise, Precision, Scale
from .oracle import Oracle, is_wide
from .scales import Scales, unmeasured_scale
from .sensitivity import Sensitivity
from .statistics import finite_or_zero
from .wording import mismatch_failure


def check_expected(
    case: Case, actual: Sequence[NDArray], expected: Sequence[NDArray | None]
) -> float:
    """Returns the share of the bound that was used."""
    share = 0.0
    for k, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
        if wanted is None or k in case.unchecked_outputs:
            continue
        try:
            share = max(share, _check(case, k, len(actual), result, wanted, case.seed))
        except CheckFailure as failure:
            failure.summary += " (against the values that the test gave)"
            raise
    return share


def _check(case: Case, k: int, count: int, result: NDArray, wanted: NDArray, seed: int) -> float:
    name, result, wanted = case.output_name(k, count), np.asarray(result), np.asarray(wanted)
    if result.shape != wanted.shape:
        raise CheckFailure(f"{name}: the shape is {result.shape}, expected {wanted.shape}")
    values = widen(wanted)
    comparison = Comparison.of(
        result, values, case.contract.nan != "propagate" and np.isnan(values)
    )
    if case.tolerance:
        judgement = comparison.by_hand(case.tolerance)
    else:
        judgement = _derived(case, k, comparison, wanted, seed)
    if not judgement.passed:
        limit = np.broadcast_to(judgement.limit, result.shape)
        arrays = comparison.actual, comparison.expected, limit, judgement.wrong
        raise mismatch_failure(Mismatch(name, *arrays, result.dtype))
    return judgement.share


def _derived(case: Case, k: int, comparison: Comparison, wanted: NDArray, seed: int) -> Judgement:
    inputs = [x.dtype for x in case.inputs]
    sides = [dtype for dtype in (comparison.dtype, wanted.dtype) if is_floating(dtype)]
    precisions = [Precision.of(inputs, dtype, case.contract) for dtype in sides or [wanted.dtype]]
    precision = max(precisions, key=lambda precision: precision.intermediate)

    def limit(scale: Scale) -> NDArray:
        """Both sides round, and both have noise."""
        values = finite_or_zero(comparison.expected)
        rounding = np.sum([ulp(values, dtype) for dtype in sides], 0)
        rounding = rounding + (0.0 if is_floating(comparison.dtype) else 0.5)
        return np.asarray(rounding + 2 * ELEMENT_LIMIT * Noise.of(scale, precision).total)

    rough = unmeasured_scale(comparison.expected, max((x.size for x in case.inputs), default=1))
    judgement = comparison.within(limit(rough)) if sides else comparison.exactly()
    if judgement.passed or case.reference is None:
        return judgement
    oracle = Oracle(case)
    outputs = oracle.on_given()
    if not is_wide(outputs[k]) or outputs[k].shape != wanted.shape:
        return judgement
    reference = Sensitivity(oracle, case.inputs, outputs, k, np.random.default_rng(seed % 2**64))
    scale = Scales(reference, precision).fullest()
    if sides:
        return comparison.within(np.maximum(limit(scale), judgement.limit))
    # Integers computed through floats: either neighbour of a near tie.
    near_tie = np.abs(wanted - outputs[k]) <= limit(scale)
    return comparison.within(near_tie * 1.0)
