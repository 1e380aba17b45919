"""Ties between two inputs, as of maximum(x, y) where x equals y.

Each input alone may take all of the gradient there, or none. Together they must take it once.
"""

from typing import TYPE_CHECKING

import numpy as np

from optest.judging.noise import PROBE_LIMIT
from optest.judging.statistics import rms
from optest.model.rounding import widen
from optest.model.verdict import CheckFailure

from .slopes import KINK, STEP

if TYPE_CHECKING:
    from .backward import Backward, Pullback


def judge_shared_ties(session: "Backward", experiment: "Pullback") -> None:
    """A shift of every input by the same amount keeps these ties, so its slope is unambiguous."""
    setting, point = experiment.linearisation.setting, experiment.linearisation.point
    corners = [slope.corner for slope in experiment.linearisation.slopes.values()]
    tied = (np.sum(corners, 0) > 1) & ~point.singular
    if not tied.any() or setting.case.tolerance:
        return
    slope, gap = point.shifted(setting.positions)
    tied &= gap <= KINK * np.abs(slope)
    seed = np.abs(experiment.seed) * tied
    if not (seed * slope).any():
        return
    gradients = [widen(result) for result in session.run(experiment.with_seed(seed))]
    found, expected = sum(float(g.sum()) for g in gradients), float(seed @ np.where(tied, slope, 0))
    size = sum(float(np.abs(g).sum()) for g in gradients) + rms(seed)
    roundoff = max(setting.precision.coarsest, STEP)
    limit = PROBE_LIMIT * roundoff * size + float(seed @ np.where(tied, gap, 0))
    if abs(found - expected) > limit:
        raise CheckFailure(
            f"{' and '.join(session.names)}: at {np.count_nonzero(tied)} outputs where the inputs"
            f" tie, these add up to {found:.6g}, expected {expected:.6g}"
        )
