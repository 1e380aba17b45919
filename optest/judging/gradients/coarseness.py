"""Refuses a reference that rounds to float32 or less inside, which differences cannot see past.

A step of a difference is lost in such a rounding. Whatever depends on the rounded value then looks
constant, so a kernel that drops its term would pass and a right one would fail.
"""

from collections.abc import Sequence

import numpy as np

from optest.judging.statistics import sample

from .directions import typical
from .slopes import KINK, KINK_FUZZ, Point, Slope

WIDE_STEP = 2.0**-10  # float32 resolves it, and curvature is still slight
# Curvature parts the slopes at a step of 0, 1 and 2 equally. This is how much more the first two
# must differ than the last two.
DISAGREEMENT = 8.0
MOST = 1 / 3  # of the outputs that move; kinks lie that close to far fewer


def require_fine_reference(point: Point, slopes: Sequence[Slope]) -> None:
    steepest = max((typical(slope.value) for slope in slopes), default=0)
    for slope in slopes:
        wide, wider = (
            sample(point.difference(slope.position, slope.direction, step)).copy()
            for step in (WIDE_STEP, 2 * WIDE_STEP)
        )
        noise = KINK * np.maximum(np.abs(wide), steepest) + KINK_FUZZ * point.sampled_fuzz(slope)
        is_lost = np.abs(wide - sample(slope.forward)) > DISAGREEMENT * np.abs(wider - wide) + noise
        if slope.singular is not None:
            is_lost &= ~sample(slope.singular)
        if np.count_nonzero(is_lost) > MOST * np.count_nonzero(wide):
            raise ValueError(
                f"the reference is too coarse to check the {point.setting.name(slope.position)}: it"
                " seems to round a value to float32 or less, which hides its slope, so that a"
                " missing term or all zeros could pass. Keep it in the float64 that it is given"
            )
