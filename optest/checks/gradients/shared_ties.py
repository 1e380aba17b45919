"""Ties between two inputs, as of maximum(x, y) where x equals y.

Each input alone may take all of the gradient there, or none. Together they must take it once.
"""

from typing import TYPE_CHECKING

import numpy as np

from ..failure import CheckFailure
from ..noise import PROBE_LIMIT
from ..rounding import widen
from ..statistics import rms
from .slopes import KINK, STEP

if TYPE_CHECKING:
    from .backward import Backward, Pullback


def judge_shared_ties(session: "Backward", trial: "Pullback") -> None:
    """A shift of every input by the same amount keeps these ties, so its slope is unambiguous."""
    setting, point = trial.linearisation.setting, trial.linearisation.point
    corners = [slope.corner for slope in trial.linearisation.slopes.values()]
    tied = (np.sum(corners, 0) > 1) & ~point.singular
    if not tied.any() or setting.subject.tolerance:
        return
    slope, gap = point.shifted(setting.positions)
    tied &= gap <= KINK * np.abs(slope)
    seed = np.abs(trial.seed) * tied
    if not (seed * slope).any():
        return
    gradients = [widen(result) for result in session.run(trial.with_seed(seed))]
    found, expected = sum(float(g.sum()) for g in gradients), float(seed @ np.where(tied, slope, 0))
    size = sum(float(np.abs(g).sum()) for g in gradients) + rms(seed)
    roundoff = max(setting.precision.coarsest, STEP)
    limit = PROBE_LIMIT * roundoff * size + float(seed @ np.where(tied, gap, 0))
    if abs(found - expected) > limit:
        raise CheckFailure(
            f"{' and '.join(session.names)}: at {np.count_nonzero(tied)} outputs where the inputs"
            f" tie, these add up to {found:.6g}, expected {expected:.6g}"
        )
