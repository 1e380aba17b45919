"""How the outputs depend on each input at ordinary sizes, where few functions saturate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optest.judging.oracle import replaced
from optest.judging.statistics import finite_or_zero, quantile, rms, sample
from optest.model.rounding import NDArray

from .slopes import Point

ORDINARY_SIZE = 2.0  # inputs up to this root mean square are left as they are
POLE = 4.0  # a function that is this much steeper at zero than nearly anywhere else has a pole
NEARLY_ALL = 0.9  # as a share of the outputs
SAME_SLOPE = 2.0**-12  # relative; the noise of an ill-conditioned reference stays below it
LEVEL = 2.0**-6  # of the mean slope from zero: what is left is the effect of an epsilon
WITNESSES = 8  # outputs with different slopes; fewer could steepen alike by chance
STEEPENING = 1.5  # as the input is halved: a norm's slope doubles, less the effect of its epsilon
SAME_FACTOR = 1.125  # between the quartiles, which the rows of a norm stay within


@dataclass(frozen=True)
class Dependence:
    slopes: NDArray  # a sample, per unit of the input
    at_zero: float  # their root mean square with the input at zero, jumps left out
    is_linear: bool
    has_pole: bool  # the slope grows without bound towards zero, or would but for an epsilon
    is_ignored: bool  # as a shift or a scale is before a norm


class Ordinary:
    """The reference at the given inputs, with any large ones scaled to a root mean square of 1.

    Elementary functions have their features at arguments of about 1.
    """

    def __init__(self, given: Point, rng: np.random.Generator) -> None:
        self._given, self._rng = given, rng
        self._found: dict[int, Dependence] = {}
        self.origin: Ordinary | None = None  # that of the user's call, if this one varies it

    def enlargement(self, point: Point | None = None) -> dict[int, float]:
        """By input: its size at `point`, or else as it was given, over its size here."""
        directions = (point or self._given).directions
        return {i: directions[i].size / size if size else 1.0 for i, size in self._sizes.items()}

    def dependence(self, position: int) -> Dependence:
        if position not in self._found:
            found = _dependence(self._point(), position, self._rng)
            # A long sum may saturate all the few outputs of a varied call, which looks like a pole.
            if found.has_pole and self.origin and not self.origin.dependence(position).has_pole:
                found = replace(found, has_pole=False)
            self._found[position] = found
        return self._found[position]

    def is_multilinear(self) -> bool:
        return all(self.dependence(position).is_linear for position in self._sizes)

    @cached_property
    def _sizes(self) -> dict[int, float]:
        sizes = {i: each.size for i, each in self._given.directions.items()}
        return {i: size if size <= ORDINARY_SIZE else 1.0 for i, size in sizes.items()}

    def _point(self) -> Point:
        given = self._given
        scaled = {
            i: given.directions[i].scaled(1 / f) for i, f in self.enlargement().items() if f > 1
        }
        if not scaled:  # a point of its own, whose directions keep no ties
            return Point(given.setting, given.inputs, given.outputs)
        return given.at([scaled.get(i, x) for i, x in enumerate(given.inputs)])


def _dependence(point: Point, position: int, rng: np.random.Generator) -> Dependence:
    directions = point.directions[position]
    direction = directions.random(rng)
    unit = rms(direction) or 1
    here, is_noise = _sampled_slope(point, position, direction)
    origin = point.without(position)
    at_origin = np.nan_to_num(sample(point.slope_at(origin, position, direction)), nan=np.inf)
    # Where the input is zero anyway, as in padding, the two are the same.
    differs = ~(np.abs(at_origin - here) <= SAME_SLOPE * np.abs(here)) & (here != 0)
    steepest = quantile(np.abs(here[differs]), NEARLY_ALL)
    has_pole = quantile(np.abs(at_origin[differs])) > POLE * steepest
    has_pole = has_pole or _is_power_law(point, position, direction, here, differs)
    rise = rms(finite_or_zero(sample(point.outputs) - sample(origin.outputs)))
    fan_in = max(1, direction.size / max(point.outputs.size, 1))
    is_level = rms(here) / unit * directions.size * fan_in**0.5 < LEVEL * rise
    is_linear = rms(at_origin - here) <= SAME_SLOPE * rms(here)
    is_ignored = is_noise or (has_pole and is_level)
    return Dependence(
        here / unit, rms(finite_or_zero(at_origin)) / unit, is_linear, has_pole, is_ignored
    )


def _is_power_law(
    point: Point, position: int, direction: NDArray, here: NDArray, chosen: NDArray
) -> bool:
    """Whether halving the input steepens every slope by one factor, as it does near a pole.

    That tells a norm whose epsilon is not much smaller than its input from a saturating curve.
    """
    if np.unique(np.abs(here[chosen])).size < WITNESSES:
        return False
    halved = point.at(replaced(point.inputs, position, point.directions[position].scaled(0.5)))
    ratios = sample(halved.difference(position, direction))[chosen] / here[chosen]
    low, high = (quantile(ratios, share) for share in (0.25, 0.75))
    return low > STEEPENING and high < SAME_FACTOR * low


def _sampled_slope(point: Point, position: int, direction: NDArray) -> tuple[NDArray, bool]:
    slope = point.two_sided(position, direction)
    return sample(slope.forward).copy(), point.is_noise(slope)
