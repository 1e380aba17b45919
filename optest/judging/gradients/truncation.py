"""Finds a gradient that is truncated to its dtype, which errs too little for any bound to show."""

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS, TRUNCATION_WITNESSES, truncation
from optest.judging.statistics import finite_or_zero, rms, signed_weights
from optest.model.rounding import NDArray, format_of, ulp, widen
from optest.model.verdict import CheckFailure

from .projection import Projection
from .pullback import Pullback, Run

MOST_DRAWS = 4 * TRUNCATION_WITNESSES  # half of all values should round away from zero


def judge_truncation(
    experiment: Pullback, single: Projection, result: NDArray, run: Run, rng: np.random.Generator
) -> None:
    """`single` moves one element of each group, which amounts to knowing their right values.

    While all of those are truncated, other draws of grad_out give more for no reference call.
    """
    setting, slope, groups = single.point.setting, single.slope, single.groups
    noise, dtype = setting.precision.accumulated(), result.dtype
    resolves_ulps = COHERENT_DEVIATIONS * noise < format_of(dtype).roundoff
    if setting.case.tolerance or not (resolves_ulps and setting.precision.is_full_for(dtype)):
        return
    chosen, grad_out = slope.direction != 0, experiment.flat_grad_out()
    used, seen = grad_out != 0, np.zeros((3, 0))
    for _ in range(MOST_DRAWS if setting.case.probed else 1):
        projected = groups.dot_outputs(grad_out, slope.value)[groups.of_input[chosen]]
        expected = finite_or_zero(projected / slope.direction[chosen])
        margin = noise * np.maximum(np.abs(expected), rms(expected))
        found = [widen(result).ravel()[chosen], expected, margin]
        seen = np.hstack([seen, found])
        actual, expected, margin = seen
        share, complaint = truncation(actual, expected, margin, dtype)
        # A rounded intermediate may make the chosen elements fall short in every draw. But it
        # does not keep them within one ulp of their right values as well.
        short = np.abs(expected) - np.abs(actual)
        is_exact = (short <= ulp(expected, dtype) + COHERENT_DEVIATIONS * margin).all()
        if share > 1 and is_exact:
            raise CheckFailure(f"{setting.name(slope.position)}: {complaint}")
        if not (complaint and is_exact and (short > margin).any()):
            return
        drawn = experiment.with_grad_out(signed_weights(rng, used.shape) * used)
        grad_out, result = drawn.flat_grad_out(), run(drawn)[setting.wrt.index(slope.position)]
