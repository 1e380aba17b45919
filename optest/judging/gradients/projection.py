"""Tests a gradient through <gradient, v> = <grad_out, J v>, in every group at once."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from optest.judging.comparison import rms_limit
from optest.judging.noise import DEVIATION, ELEMENT_LIMIT, PROBE_LENIENCY, PROBE_LIMIT, growth_of
from optest.judging.statistics import finite_or_zero, peak, rms, sample
from optest.model.rounding import NDArray, format_of, widen
from optest_kernels.core.dtypes import MINIFLOATS, DType

from .groups import Groups
from .slopes import Point, Slope

SCATTER_MARGIN = 2.0  # on the largest change of a projection that `scatter` makes


@dataclass(frozen=True)
class Residuals:
    """By group: the two sides of the identity, and by how much they may differ."""

    found: NDArray
    expected: NDArray
    deviation: NDArray
    leeway: NDArray  # granted outright: the range of subgradients, or a hand-set tolerance
    squares: NDArray  # the sum of the squared terms of `found`

    @cached_property
    def scores(self) -> NDArray:
        """The unexplained error, in deviations."""
        return self._in_deviations(self.found - self.expected)

    @property
    def limits(self) -> NDArray:
        return np.asarray(self.leeway + ELEMENT_LIMIT * self.deviation)

    def share(self, pooled: bool) -> float:
        """Of the bound. `pooled` also tests the root mean square over the groups."""
        return _share(self.scores, pooled)

    def rejects_zeros(self, pooled: bool) -> bool:
        return _share(self._in_deviations(self.expected), pooled) > 1

    def _in_deviations(self, error: NDArray) -> NDArray:
        excess = np.maximum(np.abs(error) - self.leeway, 0)
        return np.asarray(np.fmax(excess / (self.deviation + np.finfo(float).tiny), 0))


def _moments(groups: Groups, terms: NDArray) -> tuple[NDArray, NDArray]:
    return groups.sum_inputs(terms), groups.dot_inputs(terms, terms)


def _share(scores: NDArray, pooled: bool) -> float:
    spread = rms(scores) / rms_limit(scores.size) if pooled else 0.0
    return max(peak(scores) / ELEMENT_LIMIT, spread)


@dataclass
class Projection:
    """A slope, and the noise that the contract grants to a gradient's projection on it.

    At first that is only the rounding of the terms that the slope shows. Refinements, which cost
    reference calls, add to it while a gradient fails. Variances are for a grad_out of 1.
    """

    point: Point
    slope: Slope
    groups: Groups
    refinements: int = 0  # applied so far
    variance: NDArray | float = 0.0  # by output
    element_variance: float = 0.0  # of every output, per unit of the direction's squared length
    magnification: float = 0.0  # of the arithmetic's error, by an exponent that is recomputed
    may_flush: bool = False  # a subnormal gradient may be stored as zero
    # By output: other slopes that are just as right, less this one.
    scatter: list[NDArray] = field(default_factory=list)

    @property
    def dtype(self) -> DType:
        return np.dtype(self.point.setting.case.inputs[self.slope.position].dtype)

    @cached_property
    def relative(self) -> float:
        """The deviation of one term, as a share of its size."""
        intermediate = DEVIATION * self.point.setting.precision.intermediate
        return float(np.hypot(intermediate, self.arithmetic))

    @cached_property
    def arithmetic(self) -> float:
        """The part of `relative` that is due to sums: of grad_out, and of the forward's again."""
        precision, groups = self.point.setting.precision, self.groups
        x = self.point.inputs[self.slope.position]
        growth = growth_of(groups.inputs_each, widen(sample(x)), precision)
        truncated = float(precision.truncated(max(groups.inputs_each, groups.outputs_each)))
        return DEVIATION * (
            precision.accumulated(max(growth, groups.outputs_each**0.5)) + truncated
        )

    @cached_property
    def span(self) -> NDArray:
        """By group: the squared length of the direction."""
        return self.groups.dot_inputs(self.slope.direction, self.slope.direction)

    def regroup(self, groups: Groups) -> None:
        if groups != self.groups:
            # What was granted to each output stays, though its group now holds more inputs.
            self.element_variance *= self.groups.inputs_each / groups.inputs_each
            self.groups = groups
            for stale in "relative", "arithmetic", "span":
                vars(self).pop(stale, None)

    def grant(self, deviation: NDArray) -> None:
        """Add a source of error, by output."""
        self.variance = self.variance + finite_or_zero(deviation) ** 2

    def grant_evenly(self, deviation: float, along: Slope) -> None:
        """Add a source of error that every output has `along` a direction that moves every input.

        A direction that moves fewer of them gets a share.
        """
        length = rms(along.direction) ** 2 * self.groups.inputs_each
        self.element_variance += deviation**2 / length if length else 0.0

    def residuals(self, grad_out: NDArray, gradient: NDArray, lenient: bool) -> Residuals:
        """Both arrays are flat, and `grad_out` is float64."""
        slope, groups, fuzz = self.slope, self.groups, self.slope.fuzz
        found, squares = _moments(groups, gradient * slope.direction)
        expected, tolerance = (
            groups.dot_outputs(grad_out, slope.value),
            self.point.setting.case.tolerance,
        )
        if lenient and not tolerance:  # most right gradients pass on their own size alone
            deviation = PROBE_LENIENCY * self.relative * np.sqrt(squares)
            plain = Residuals(found, expected, deviation, np.zeros(groups.count), squares)
            if plain.share(pooled=False) <= 1:
                return plain
        scratch = np.empty(grad_out.shape)
        power = groups.dot_outputs(grad_out, grad_out)

        def weighted(by_output: NDArray) -> NDArray:
            np.multiply(grad_out, by_output, out=scratch)
            return groups.dot_outputs(scratch, scratch)

        steepness = weighted(slope.value)
        variance = fuzz.per_output**2 * weighted(self.point.rounded_outputs)
        variance += fuzz.per_slope**2 * steepness + fuzz.least**2 * power
        if slope.error is not None:
            variance += weighted(slope.error)
        leeway = self._leeway(grad_out)
        if tolerance:
            sizes = np.abs(widen(gradient))
            granted = tolerance.atol + tolerance.relative * np.maximum(sizes, sizes.mean())
            leeway += groups.dot_inputs(granted, np.abs(slope.direction))
        else:
            terms = self.relative**2 * np.maximum(squares, steepness)
            terms = np.maximum(terms, self.element_variance * self.span * power)
            variance += terms * (1 + (self.magnification * self.arithmetic / self.relative) ** 2)
            variance += self._storage(squares, lenient)
            if self._may_be_flushed(lenient):
                zeros = slope.direction * (gradient == 0)
                normal = format_of(self.dtype).smallest_normal / (PROBE_LENIENCY if lenient else 1)
                variance += normal**2 / 3 * groups.dot_inputs(zeros, zeros)
            if isinstance(self.variance, np.ndarray):
                variance += groups.dot_outputs(grad_out**2, self.variance)
        deviation = np.sqrt(variance) * (PROBE_LENIENCY if lenient else 1)
        return Residuals(found, expected, deviation, leeway, squares)

    def _may_be_flushed(self, lenient: bool) -> bool:
        if self.dtype in MINIFLOATS:  # their subnormals are in everyday use
            return self.point.setting.case.contract.subnormals == "flush"
        return bool(self.may_flush or (lenient and self.refinements))

    def _leeway(self, grad_out: NDArray) -> NDArray:
        slope, groups = self.slope, self.groups
        leeway = np.zeros(groups.count)
        for scatter in self.scatter:
            shift = SCATTER_MARGIN * np.abs(groups.dot_outputs(grad_out, scatter))
            leeway = np.maximum(leeway, shift)
        if slope.leeway is not None:
            leeway += groups.dot_outputs(np.abs(grad_out), slope.leeway)
        if slope.singular is not None:
            leeway[groups.sum_outputs(np.abs(grad_out) * slope.singular) > 0] = np.inf
        return leeway

    def _storage(self, squares: NDArray, lenient: bool) -> NDArray:
        """By group: the variance of rounding the gradient to its dtype, and of underflow."""
        precision, position = self.point.setting.precision, self.slope.position
        stored = format_of(self.dtype)
        relative = stored.roundoff**2 / 3
        # An intermediate such as grad_out / size may underflow, and then be multiplied by an input.
        factor = max(1, self.point.directions[position].size / ELEMENT_LIMIT / 2)
        least = max(stored.smallest, precision.underflow) * factor
        if self.dtype in MINIFLOATS:  # no intermediate is stored in one, so only rounding is left
            least = stored.smallest / 2
        if lenient:  # flushing to zero is tolerated, and so is the drift of a constant grad_out
            least = max(least, stored.smallest_normal / PROBE_LIMIT)
            relative += (precision.summation * self.groups.outputs_each / 2 / PROBE_LIMIT) ** 2
            # A probe's terms may share a sign, and a tensor core then loses a little of each.
            terms = min(self.groups.outputs_each, precision.longest)
            relative += (precision.truncation * terms / 2 / PROBE_LENIENCY) ** 2
        return np.asarray(relative * squares + least**2 * self.span)
