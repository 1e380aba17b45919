"""Judges gradients against the reference's slopes at one set of inputs.

The allowance starts cheap and narrow. It is completed, a step at a time, only while a gradient
fails it, so a right kernel usually costs one reference call for each direction.
"""

from collections.abc import Callable, Sequence

import numpy as np

from optest.judging.oracle import Arrays
from optest.model.rounding import NDArray

from .cancellation import (
    grant_cancelled_terms,
    grant_recomputed_exponents,
    grant_usual_terms,
    vanishes,
)
from .conditioning import (
    grant_first_rounding,
    grant_flushing,
    grant_reference_noise,
    grant_roundings,
)
from .directions import typical
from .finiteness import finite_part, unsaturated
from .groups import Groups, find_groups
from .intermediates import grant_autograd_rounding, grant_own_cancellation, grant_rounded_constants
from .locating import gradient_failure
from .ordinary import Ordinary
from .projection import Projection, Residuals
from .setting import Setting
from .slopes import STEP, Point, Slope

GIVEN_DIRECTIONS = 2  # for each input: one projection can be near zero by chance, two hardly
RESOLVED = 2.0**14  # beyond this enlargement, one step may span a feature of the given inputs' size
COARSE = 0.25  # of the given inputs' size: one rounding then spans such a feature


class Linearisation:
    def __init__(
        self,
        setting: Setting,
        inputs: Arrays,
        outputs: NDArray,
        rng: np.random.Generator,
        given: "Linearisation | None" = None,
    ) -> None:
        """`given` is the linearisation at the given inputs, if these are a probe's."""
        self.setting, self._rng, self._given = setting, rng, given
        self.point: Point = Point(setting, inputs, outputs, given.point if given else None)
        self.ordinary: Ordinary = given.ordinary if given else Ordinary(self.point, rng)
        # The inputs whose gradient has, in any call so far, passed a test that zeros would fail.
        self.told_from_zeros: set[int] = given.told_from_zeros if given else set()
        sizes = {i: each.size for i, each in (given or self).point.directions.items()}
        enlargement = max(
            (self.point.directions[i].size / size for i, size in sizes.items() if size), default=1
        )
        # Differences of sin() or floor() at 2**40 say nothing.
        self.is_resolved = enlargement <= RESOLVED
        self.point.coarse = enlargement * setting.precision.intermediate > COARSE
        self._precise = given is None and setting.precision.coarsest < STEP
        self._regrouped: set[int] = set()
        self._untied: dict[int, Slope] = {}  # by input: a slope from before ties were kept
        self._drowned: NDArray | None = None
        self._projections: dict[int, list[Projection]] = {}

    @property
    def projections(self) -> dict[int, list[Projection]]:
        """By input, along random directions. The first moves all but its outlying elements."""
        self.explore()
        return self._projections

    @property
    def slopes(self) -> list[Slope]:
        return [each.slope for found in self.projections.values() for each in found]

    def explore(self) -> None:
        if not self._projections and self.setting.positions:
            self._draw_directions()
            if self._given is None:
                self.find_kinks()
            self._drowned = self.point.find_drowned(self.slopes)

    def groups(self, position: int) -> Groups:
        return self.projections[position][0].groups

    def kinks(self) -> NDArray | None:
        """The outputs at which a kink or a jump has been found so far, if there are any."""
        found = [s.kink for s in self.slopes if s.leeway is not None or s.singular is not None]
        return np.logical_or.reduce(found) if found else None

    def doubtful(self) -> NDArray | None:
        """The outputs whose allowance is so wide that it would cover for their neighbours."""
        kinks = self.kinks()
        if kinks is None or self._drowned is None:
            return self._drowned if kinks is None else kinks
        return np.asarray(kinks | self._drowned)

    def singular(self) -> NDArray | None:
        found = [slope.singular for slope in self.slopes if slope.singular is not None]
        return np.logical_or.reduce(found) if found else None

    def vanishes(self, position: int) -> bool:
        return vanishes(self.point, *self._main_and_others(position), self.ordinary)

    def along(self, position: int, direction: NDArray) -> Projection:
        evened = self.point.directions[position].evened(direction)
        return Projection(self.point, self.point.slope(position, evened), self.groups(position))

    def judge(self, grad_out: NDArray, results: Arrays, lenient: bool) -> float:
        """Project each gradient on the random directions. Returns the share of the bound used."""
        share = 0.0
        for position, result in zip(self.setting.wrt, results, strict=True):
            if result.size:
                passed = self.judge_one(position, grad_out, result, lenient)
                share = max([share, *(each.share(pooled=not lenient) for each in passed)])
        return share

    def judge_one(
        self,
        position: int,
        grad_out: NDArray,
        result: NDArray,
        lenient: bool,
        projections: Sequence[Projection] | None = None,
    ) -> list[Residuals]:
        """Returns the residuals with which the gradient passed."""
        pooled = not lenient
        while True:
            gradient, used = self._usable(position, grad_out, result.ravel(), lenient)
            if gradient is None:
                return []
            passed = []
            for projection in projections or self.projections[position]:
                residuals = projection.residuals(used, gradient, lenient)
                if residuals.share(pooled) > 1:
                    break
                passed.append(residuals)
            else:
                if position not in self.told_from_zeros and passed[0].rejects_zeros(pooled):
                    self.told_from_zeros.add(position)
                return passed
            if not self.refine(projection):
                raise gradient_failure(projection, residuals, used, gradient)

    def refine(self, projection: Projection) -> bool:
        """Complete the allowance by one step. False if it is complete."""
        steps: list[Callable[[Projection], object]] = [
            self._grant_usual_terms,
            self._difference_both_ways,
            self._grant_cancelled_terms,
            lambda each: grant_first_rounding(each, self._rng),
            self._regroup,
            self._grant_recomputed_exponents,
            self._grant_roundings,
            lambda each: grant_flushing(each, self.projections[each.slope.position][0].slope),
            lambda each: grant_own_cancellation(each, self._rng),
            lambda each: grant_rounded_constants(each, self._rng),
            lambda each: grant_reference_noise(each, self._is_precise(each)),
            lambda each: grant_autograd_rounding(each, bool(self.ordinary.origin), self._rng),
        ]
        if projection.refinements == len(steps):
            return False
        steps[projection.refinements](projection)
        projection.refinements += 1
        return True

    def find_kinks(self) -> None:
        for slope in self.slopes:
            self.point.complete(slope, self._precise)
        self._keep_ties_at_kinks()

    def prepare_for_probes(self) -> None:
        """Probes come back to the given inputs, but need only one direction for each of them."""
        for position, found in self.projections.items():
            del found[1:GIVEN_DIRECTIONS]
            if not (self._precise or found[0].refinements):
                found[0].slope.forget_other_side()
            self.ordinary.dependence(position)  # now, while no probe's arrays are in memory

    def _usable(
        self, position: int, grad_out: NDArray, gradient: NDArray, lenient: bool
    ) -> tuple[NDArray | None, NDArray]:
        if not np.isfinite(unbounded := unsaturated(gradient)).all():
            self.find_kinks()
            usual = (self._given or self).slopes if lenient else None
            main = self.projections[position][0]
            gradient, grad_out = finite_part(main, self.slopes, usual, grad_out, unbounded)
        if not self.is_resolved:
            return None, grad_out
        # On a probe, an output with no derivative may reach any group. The session calls the
        # kernel again with no grad_out there.
        if self._given and (singular := self.singular()) is not None and grad_out[singular].any():
            return None, grad_out
        return gradient, grad_out

    def _draw_directions(self) -> None:
        point = self.point
        untied = self._untied = {i: found[0].slope for i, found in self._projections.items()}
        for position in self.setting.positions:
            main = self._random_slope(position, two_sided=bool(untied))
            if self._given:
                groups = self._given.groups(position)
            else:
                groups = find_groups(point, main, self.setting.output_shapes, self._rng)
            is_probe = self._given or self.setting.case.as_probe
            further = [] if is_probe else [False] * (GIVEN_DIRECTIONS - 1)
            further += [True] * point.directions[position].has_outliers()
            slopes = [main, *(self._random_slope(position, bool(untied), x) for x in further)]
            self._projections[position] = [Projection(point, slope, groups) for slope in slopes]
            for projection in self._projections[position] if untied else ():
                # Moving all equal values together may show none of the terms that a kernel sums.
                terms = untied[position]
                projection.grant(projection.relative * terms.value)
                projection.grant_evenly(projection.relative * typical(terms.value), terms)

    def _random_slope(self, position: int, two_sided: bool, outlying: bool = False) -> Slope:
        direction = self.point.directions[position].random(self._rng, outlying)
        slope = self.point.slope(position, direction)
        if two_sided or self._given is None:
            self.point.complete(slope, self._precise)
        return slope

    def _keep_ties_at_kinks(self) -> None:
        """Start again with directions that move equal values equally, and so keep their ties.

        Every convention for breaking the ties then gives the same slope, and only a gradient that
        is counted twice or not at all does not.
        """
        moved = [self.point.directions[position] for position in self.setting.positions]
        if self.point.coarse or self.kinks() is None or any(each.keeps_ties for each in moved):
            return
        if any(each.has_ties() for each in moved):
            for each in moved:
                each.keeps_ties = True
            self._draw_directions()

    def _is_precise(self, projection: Projection) -> bool:
        found = self.projections[projection.slope.position]
        return self._precise and any(projection is each for each in found)

    def _difference_both_ways(self, projection: Projection) -> None:
        self.point.complete(projection.slope)
        self.find_kinks()

    def _grant_usual_terms(self, projection: Projection) -> None:
        main, _ = self._main_and_others(projection.slope.position)
        grant_usual_terms(projection, main, self.ordinary)

    def _grant_cancelled_terms(self, projection: Projection) -> None:
        main, others = self._main_and_others(projection.slope.position)
        grant_cancelled_terms(projection, main, others, self.ordinary)

    def _grant_recomputed_exponents(self, projection: Projection) -> None:
        grant_recomputed_exponents(projection, self.ordinary, self._rng)

    def _main_and_others(self, position: int) -> tuple[Slope, list[Slope]]:
        slopes = {i: found[0].slope for i, found in self.projections.items()}
        others = [slope for i, slope in (self._untied or slopes).items() if i != position]
        return slopes[position], others

    def _grant_roundings(self, projection: Projection) -> None:
        grant_roundings(
            projection, self.ordinary.dependence(projection.slope.position).has_pole, self._rng
        )
        self._keep_ties_at_kinks()

    def _regroup(self, projection: Projection) -> None:
        """What separated on the given inputs need not on a probe's."""
        position = projection.slope.position
        main = self.projections[position][0]
        if self._given and position not in self._regrouped:
            self._regrouped.add(position)
            shapes, axes = self.setting.output_shapes, main.groups.axes
            main.regroup(find_groups(self.point, main.slope, shapes, self._rng, axes))
        projection.regroup(main.groups)
