"""Judges gradients against the reference's slopes at one set of inputs.

The model starts cheap and narrow. It is completed, a step at a time, only while a gradient fails
it, so a correct kernel usually costs two reference calls for each direction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS
from optest.judging.noise import DEVIATION, PERSISTENT_BIAS, Precision, growth_of
from optest.judging.oracle import Arrays
from optest.judging.statistics import finite_or_zero, peak, quantile, rms
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, widen
from optest_kernels.core.dtypes import DType, Shape, is_floating

from .groups import Groups, find_groups
from .locating import gradient_failure, non_finite_failure
from .projection import GradientModel, Residuals, is_flat
from .slopes import KINK, STEP, FlatReference, Point, Slope

OVERFLOW_HEADROOM = 16.0  # a gradient this near the dtype's limit may overflow on its way
RESOLVED = 2.0**14  # beyond this enlargement, one step may span a feature of the given inputs' size
COARSE = 0.25  # of the given inputs' size: one rounding then spans such a feature
SCORE_SIZE = 16.0  # the largest attention score that unit inputs give
FLOOR_REACH = 16.0  # inputs this many times larger than the given ones lower a gradient's floor


@dataclass(frozen=True)
class Setting:
    """What all the experiments of one check share."""

    case: Case
    wrt: tuple[int, ...]
    output_shapes: tuple[Shape, ...]
    seed_dtypes: tuple[DType, ...]
    reference: FlatReference

    @cached_property
    def positions(self) -> list[int]:
        """Those of `wrt` that have any elements."""
        return [position for position in self.wrt if self.case.inputs[position].size]

    @cached_property
    def precision(self) -> Precision:
        """Any gradient may reuse an intermediate that was stored in the coarsest dtype."""
        inputs = [x.dtype for x in self.case.inputs] + list(self.seed_dtypes)
        stored = [self.case.inputs[position].dtype for position in self.wrt]
        coarsest = max([*stored, *self.seed_dtypes], key=lambda dtype: format_of(dtype).roundoff)
        return Precision.of(inputs, coarsest, self.case.contract)

    def name(self, position: int) -> str:
        return f"gradient of {self.case.input_name(position)}"


class Linearisation:
    def __init__(
        self,
        setting: Setting,
        inputs: Arrays,
        outputs: NDArray,
        rng: np.random.Generator,
        directions: int,
        given: "Linearisation | None" = None,
    ) -> None:
        self.setting, self.inputs, self._outputs = setting, inputs, outputs
        self._rng, self._given = rng, given
        self._positions = setting.positions * directions
        self._models: dict[int, GradientModel] = {}
        self._refined = 0  # steps taken so far

    @cached_property
    def point(self) -> Point:
        given, precision = self._given, self.setting.precision
        point = Point(
            self.setting.reference,
            tuple(map(widen, self.inputs)),
            self._outputs,
            self._rng,
            precise=given is None and precision.coarsest < STEP,
            coarse=max(self._enlargement) * precision.intermediate > COARSE,
            usual_output=rms(finite_or_zero(given.point.outputs)) if given else 0.0,
        )
        point.explore(self._positions, bool(given and given.point.keeps_ties))
        return point

    @cached_property
    def groups(self) -> dict[int, Groups]:
        if self._given:
            return dict(self._given.groups)
        shapes = self.setting.output_shapes
        return {i: find_groups(self.point, s, shapes, self._rng) for i, s in self.slopes.items()}

    @property
    def is_resolved(self) -> bool:
        """Whether differences can be trusted here. Those of sin() or floor() at 2**40 cannot."""
        return max(self._enlargement) <= RESOLVED

    def condition(self) -> None:
        if not self.point.curves:
            self.point.measure_conditioning()
            self._models.clear()

    def judge(
        self,
        seed: NDArray,
        results: Arrays,
        lenient: bool,
        only: int | None = None,
        directions: list[NDArray] | None = None,
    ) -> dict[int, list[Residuals]]:
        """Project on the random directions, or on `directions`. Returns what passed, by input."""
        passed = {}
        for position, result in zip(self.setting.wrt, results, strict=True):
            if result.size and only in (None, position):
                passed[position] = self._judge(position, seed, result, lenient, directions)
        return passed

    def drifts(self, seed: NDArray, results: Arrays) -> dict[int, tuple[float, float]]:
        """Along a gradient's own direction, a wrong scale adds up where random errors do not."""
        drifts = {}
        for position, result in zip(self.setting.wrt, results, strict=True):
            gradient = finite_or_zero(widen(result).ravel())
            gradient *= np.abs(gradient) > format_of(result.dtype).smallest_normal
            if gradient.any() and (drift := self._drift(position, seed, gradient)):
                drifts[position] = drift
        return drifts

    def blind_spots(self, seed: NDArray) -> Iterator[tuple[int, bool]]:
        """Inputs for which a gradient of zeros would pass, and whether the reference is flat."""
        for position, first in self.slopes.items():
            zeros = np.zeros(first.direction.size)
            found = self._project(position, seed, zeros, False, None)
            if self._outputs.size and all(each.share(pooled=True) <= 1 for each in found):
                yield position, is_flat(self.point, first)

    def model(self, position: int) -> GradientModel:
        if position not in self._models:
            setting = self.setting
            self._models[position] = GradientModel.of(
                self.point,
                self.slopes[position],
                self.groups[position],
                setting.case.inputs[position].dtype,
                setting.precision,
                self._growth(position),
                self._floor(position),
                setting.case.tolerance,
            )
        return self._models[position]

    @property
    def slopes(self) -> dict[int, Slope]:
        return {slope.position: slope for slope in self.point.slopes}

    def _judge(
        self,
        position: int,
        seed: NDArray,
        result: NDArray,
        lenient: bool,
        directions: list[NDArray] | None,
    ) -> list[Residuals]:
        gradient = widen(result).ravel()
        while True:
            usable, used = self._finite_part(position, seed, gradient, lenient)
            if not self.is_resolved or (self._given and used[self.point.singular].any()):
                return []  # an output with no derivative may reach any group; see off_kinks
            found = self._project(position, used, usable, lenient, directions)
            worst = max(found, key=lambda each: each.share(pooled=not lenient))
            if worst.share(pooled=not lenient) <= 1:
                return found
            if not self._refine():
                name, model = self.setting.name(position), self.model(position)
                raise gradient_failure(name, self.point, model, worst, used, usable)

    def _refine(self) -> bool:
        """Complete the model by one step. False if it is complete."""
        steps = self.condition, self._regroup, self._find_near_kinks
        if self._refined == len(steps):
            return False
        steps[self._refined]()
        self._refined += 1
        self._models.clear()
        return True

    def _project(
        self,
        position: int,
        seed: NDArray,
        gradient: NDArray,
        lenient: bool,
        directions: list[NDArray] | None,
    ) -> list[Residuals]:
        point, model = self.point, self.model(position)
        if directions is None:
            slopes = [slope for slope in point.slopes if slope.position == position]
        else:
            slopes = [point.along(position, point.evened(position, v)) for v in directions]
            for slope in slopes:
                point.mark_near_kinks(slope)
        return [model.residuals(slope, seed, gradient, lenient) for slope in slopes]

    def _finite_part(
        self, position: int, seed: NDArray, gradient: NDArray, lenient: bool
    ) -> tuple[NDArray, NDArray]:
        """The gradient and the seed without the groups that may be non-finite. No other may be."""
        spoilt = ~np.isfinite(gradient)
        if not spoilt.any():
            return gradient, seed
        point, groups = self.point, self.groups[position]
        gradient = np.where(point.weights(position) == 0, 0, gradient)  # at an infinite input
        spoilt = ~np.isfinite(gradient)
        undefined = groups.sum_outputs(self._undefined(lenient) * 1.0) > 0
        unexplained = spoilt & ~undefined[groups.of_input]
        others = [x for i, x in enumerate(point.inputs) if i != position]
        if unexplained.any() and all(np.isfinite(x).all() for x in others):
            self._require_overflow(position, seed, gradient, unexplained)
        dropped = groups.sum_inputs(spoilt * 1.0) > 0
        return (
            np.where(dropped[groups.of_input], 0, gradient),
            np.where(dropped[groups.of_output], 0, seed),
        )

    def _undefined(self, lenient: bool) -> NDArray:
        """Outputs whose gradient need not be finite. On a probe that includes corners, as of a
        norm at zero, but not a smooth minimum, which looks like one for lack of any slope."""
        undefined = self.point.singular
        for i, slope in self.slopes.items() if lenient else ():
            usual = (self._given or self).slopes[i].steepness * rms(slope.direction)
            undefined |= slope.kink & (slope.gap > KINK * usual)
        return undefined

    def _require_overflow(
        self, position: int, seed: NDArray, gradient: NDArray, spoilt: NDArray
    ) -> None:
        """Fail, unless the true value of a non-finite element is too large for the dtype."""
        flat, weights = int(spoilt.argmax()), self.point.weights(position)
        slope = self.point.along(position, weights * (np.arange(weights.size) == flat))
        column, x = slope.value / weights[flat], self.inputs[position]
        size = max(peak(column) * max(peak(seed), 1), abs(float(seed @ column)))
        compute_dtype = self.setting.case.contract.compute_dtype or x.dtype
        largest = min(format_of(x.dtype).largest, format_of(compute_dtype).largest)
        if size * OVERFLOW_HEADROOM < largest and not slope.singular.any():
            name = self.setting.name(position)
            raise non_finite_failure(name, x, gradient, spoilt, float(seed @ column))

    def _regroup(self) -> None:
        """What separated on the given inputs need not on these."""
        for i, slope in self.slopes.items() if self._given else ():
            shapes, axes = self.setting.output_shapes, self.groups[i].axes
            self.groups[i] = find_groups(self.point, slope, shapes, self._rng, axes)

    def _find_near_kinks(self) -> None:
        point, roundoff = self.point, self.setting.precision.coarsest
        point.find_near_kinks(roundoff)
        if point.should_keep_ties():
            point.explore(self._positions, keep_ties=True)
            point.find_near_kinks(roundoff)

    def _growth(self, position: int) -> float:
        """A backward kernel sums grad_out, and repeats the sums of the forward one."""
        groups, precision = self.groups[position], self.setting.precision
        recomputed = growth_of(groups.inputs_each, self.point.inputs[position], precision)
        # It may also recompute exp(score - saved maximum), whose error grows with the score even
        # where the reference has saturated.
        scores = math.prod(max(1, factor) for factor in self._enlargement) - 1
        exponents = SCORE_SIZE * scores * precision.arithmetic / precision.summation
        return float(max(recomputed, groups.outputs_each**0.5) + exponents)

    def _floor(self, position: int) -> float:
        """A probe's allowance is no lower than the one that the given inputs earn.

        Where the function saturates, as attention does, the reference no longer shows the terms
        that the kernel cancels. They are then taken to grow with the other inputs. Where it is as
        steep as before on a much larger input, as a norm is, they shrink with the gradient.
        """
        given = self._given
        if given is None:
            return 0.0
        model = given.model(position)
        earned = model.relative * (model.steepness.sum() / (model.span.sum() or np.inf)) ** 0.5
        growth = dict(enumerate(self._enlargement))
        own = growth.pop(position)
        now, before = (quantile(np.abs(each.slopes[position].value)) for each in (self, given))
        if before / FLOOR_REACH < now < before * FLOOR_REACH:
            return float(earned * FLOOR_REACH / max(own, FLOOR_REACH))
        return float(earned * math.prod(max(1, factor) for factor in growth.values()))

    @cached_property
    def _sizes(self) -> list[float]:
        return [rms(finite_or_zero(widen(x))) if is_floating(x.dtype) else 0.0 for x in self.inputs]

    @cached_property
    def _enlargement(self) -> list[float]:
        """By input: its size over that of the given one."""
        pairs = zip(self._sizes, (self._given or self)._sizes, strict=True)
        return [new / old if old else 1.0 for new, old in pairs]

    def _drift(self, position: int, seed: NDArray, gradient: NDArray) -> tuple[float, float] | None:
        direction = np.clip(gradient / rms(gradient), -1, 1) * self.point.weights(position)
        slope = self.point.along(position, self.point.evened(position, direction))
        residuals = self.model(position).residuals(slope, seed, gradient)
        usable = np.isfinite(residuals.leeway)
        found, expected = residuals.found[usable].sum(), residuals.expected[usable].sum()
        if not found > 0:
            return None
        # Kinks too slight to be told from the reference's noise may all lean the same way.
        unknown = float(np.abs(seed) @ (slope.fuzz + slope.gap)) / found
        return 1 - expected / found, self._persistent(position, seed, gradient) + unknown

    def _persistent(self, position: int, seed: NDArray, gradient: NDArray) -> float:
        """The relative error that every draw may share."""
        precision, given = self.setting.precision, self._given or self
        roundoff = max(precision.intermediate, format_of(self.model(position).dtype).roundoff)
        arithmetic = COHERENT_DEVIATIONS * DEVIATION * precision.accumulated(self._growth(position))
        # The direction follows the gradient, errors and all, which biases it to second order.
        noise = given.model(position).element_variance(seed).mean() / rms(gradient) ** 2
        return float(PERSISTENT_BIAS * roundoff + arithmetic + 4 * noise)
