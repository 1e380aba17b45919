"""Ties between two inputs, as of maximum(x, y) where x equals y.

Each input alone may take all of the gradient there, or none. Together they must take it once.
"""

import numpy as np

from optest.judging.noise import PROBE_LIMIT
from optest.judging.statistics import rms
from optest.model.rounding import NDArray, widen
from optest.model.verdict import CheckFailure

from .directions import typical
from .pullback import Pullback, Run
from .slopes import KINK, STEP, Point, Slope


def judge_shared_ties(experiment: Pullback, run: Run) -> None:
    """A shift of every input by the same amount keeps these ties, so its slope is unambiguous."""
    linearisation, setting = experiment.linearisation, experiment.linearisation.setting
    if len(setting.positions) < 2 or setting.case.tolerance or linearisation.kinks() is None:
        return
    tied = (
        np.sum([_sharp_corners(found[0].slope) for found in linearisation.projections.values()], 0)
        > 1
    )
    if (singular := linearisation.singular()) is not None:
        tied &= ~singular
    if not tied.any():
        return
    slope, gap = _slope_of_a_shift(linearisation.point)
    tied &= gap <= KINK * np.abs(slope)
    slope, gap = np.where(tied, slope, 0), np.where(tied, gap, 0)
    grad_out = np.abs(experiment.flat_grad_out()) * tied
    if not (grad_out * slope).any():
        return
    gradients = [widen(result) for result in run(experiment.with_grad_out(grad_out))]
    found, expected = sum(float(g.sum()) for g in gradients), float(grad_out @ slope)
    size = sum(float(np.abs(g).sum()) for g in gradients) + rms(grad_out)
    limit = PROBE_LIMIT * max(setting.precision.coarsest, STEP) * size + float(grad_out @ gap)
    if abs(found - expected) > limit:
        raise CheckFailure(
            f"{' and '.join(map(setting.name, setting.wrt))}: at {np.count_nonzero(tied)} outputs"
            f" where the inputs tie, these add up to {found:.6g}, expected {expected:.6g}"
        )


def _sharp_corners(slope: Slope) -> NDArray:
    """A noisy reference makes slight corners of its own."""
    size = np.maximum(np.abs(slope.value), typical(slope.value))
    return np.asarray(slope.corner & (np.abs(slope.forward - slope.value) > KINK**0.5 * size))


def _slope_of_a_shift(point: Point) -> tuple[NDArray, NDArray]:
    """The slope when all the differentiated inputs shift alike, and how far its estimates differ.

    Two one-sided estimates may agree by chance where the reference is noisy, but hardly four.
    """
    positions = point.setting.positions
    step = STEP * max(rms(point.directions[position].weights()) for position in positions)

    def slope(shift: float) -> NDArray:
        pairs = enumerate(point.inputs)
        moved = point.at([np.asarray(widen(x) + shift) if i in positions else x for i, x in pairs])
        return np.asarray((moved.outputs - point.outputs) / shift)

    slopes = np.array([slope(steps * step) for steps in (1, -1, 3, -3)])
    return slopes[:2].mean(0), np.ptp(slopes, 0)
