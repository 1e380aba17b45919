"""Tests a gradient through <gradient, v> = <grad_out, J v>, in every group at once."""

from dataclasses import dataclass

import numpy as np

from optest.judging.comparison import rms_limit
from optest.judging.noise import DEVIATION, ELEMENT_LIMIT, PROBE_LENIENCY, PROBE_LIMIT, Precision
from optest.judging.statistics import finite_or_zero, peak, quantile, rms
from optest.model.case import HandSet
from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import DType

from .groups import Groups
from .slopes import Point, Slope

FLAT = 16.0  # slopes within this many times their own fuzz are taken for zero
SHARED_FUZZ = 2.0  # about 3 deviations of a serial float64 sum of 4,096 terms
NEGLIGIBLE = 2.0**-12  # of another slope; the noise of an ill-conditioned reference stays below
OUTLIER = 4.0  # times the ninth decile
ILL_CONDITIONED = 4.0  # relative change of a slope per relative change of the input
GATE_GAINS = (1.0, 4.0), (0.0, 4.5)  # from |x| = 1 to 4, where a 16-bit gate rounds to its limit
SAVED_OUTPUT_CAP = 2.0  # times the steepest slope, or the typical conditioning


@dataclass(frozen=True)
class Residuals:
    """By group: the two sides of the identity, and by how much they may differ."""

    slope: Slope
    found: NDArray
    expected: NDArray
    deviation: NDArray
    leeway: NDArray  # granted outright: the range of subgradients, or a hand-set tolerance

    @property
    def scores(self) -> NDArray:
        """The unexplained error, in deviations."""
        excess = np.maximum(np.abs(self.found - self.expected) - self.leeway, 0)
        return finite_or_zero(excess / (self.deviation + np.finfo(float).tiny))

    @property
    def limits(self) -> NDArray:
        return np.asarray(self.leeway + ELEMENT_LIMIT * self.deviation)

    def share(self, pooled: bool) -> float:
        scores = self.scores
        spread = rms(scores) / rms_limit(scores.size) if pooled else 0.0
        return max(peak(scores) / ELEMENT_LIMIT, spread)


@dataclass(frozen=True)
class GradientModel:
    """The noise that the contract grants to the gradient of one input, at one point."""

    groups: Groups
    dtype: DType
    relative: float  # the deviation of one term, as a share of its size
    steepness: NDArray  # by output: the squared size of its terms along a random direction
    instability: NDArray  # by output: the variance that ill-conditioning adds
    span: NDArray  # by group: the squared length of that direction
    floor: float  # the least deviation of an element, for a grad_out of unit size
    underflow: float
    serial_drift: float  # the worst relative error of a serial sum over one group of grad_out
    tolerance: HandSet | None

    @classmethod
    def of(
        cls,
        point: Point,
        slope: Slope,
        groups: Groups,
        dtype: DType,
        precision: Precision,
        growth: float,
        floor: float,
        tolerance: HandSet | None,
    ) -> "GradientModel":
        arithmetic = DEVIATION * precision.accumulated(growth)
        relative = float(np.hypot(DEVIATION * precision.intermediate, arithmetic))
        curve = point.curves.get(slope.position)
        pooled = _away_from_poles(slope, curve, groups)
        untied = point.untied.get(slope.position, np.zeros(pooled.shape))
        typical = max(_typical(slope, pooled), rms(untied[pooled]))
        steepness = np.maximum(slope.value**2, typical**2)
        instability = np.zeros(steepness.shape)
        if curve is not None:
            instability += _cancellation(point, slope, groups, relative, arithmetic) ** 2
            instability += relative**2 * np.maximum(curve, quantile(curve)) ** 2
            instability += relative**2 * _saved_output(point, slope, curve, pooled) ** 2
            if groups.inputs_each == 1 and not _is_linear(point, slope):
                gate = DEVIATION * precision.intermediate * typical * _gated(point, slope, groups)
                instability += gate**2
        span = groups.sum_inputs(slope.direction**2)
        # An intermediate such as grad_out / size may underflow, and then be multiplied by an input.
        size = rms(finite_or_zero(point.inputs[slope.position]))
        underflow = max(format_of(dtype).smallest, precision.underflow) * max(
            1, size / ELEMENT_LIMIT / 2
        )
        drift = precision.summation * groups.outputs_each / 2
        arrays = steepness, instability, span
        return cls(groups, dtype, relative, *arrays, floor, underflow, drift, tolerance)

    def element_variance(self, seed: NDArray) -> NDArray:
        """By group: the variance of a typical element of the gradient."""
        terms = self.relative**2 * self.steepness + self.instability
        return finite_or_zero(self.groups.sum_outputs(seed**2 * terms) / self.span)

    def residuals(
        self, slope: Slope, seed: NDArray, gradient: NDArray, lenient: bool = False
    ) -> Residuals:
        """`seed` and `gradient` are flat and widened."""
        inputs, outputs = self.groups.sum_inputs, self.groups.sum_outputs
        terms, power = gradient * slope.direction, seed**2
        variance = outputs(power * slope.variance)
        leeway = np.zeros(variance.shape)
        if slope.kink.any():
            leeway = outputs(np.abs(seed) * slope.gap * slope.kink)
            leeway[outputs(power * slope.singular) > 0] = np.inf
        if lenient:  # a long sum in the reference errs alike in every output that it divides
            leeway += SHARED_FUZZ * outputs(np.abs(seed) * slope.fuzz)
        if self.tolerance:
            typical = np.maximum(np.abs(gradient), np.abs(gradient).mean())
            granted = self.tolerance.atol + self.tolerance.relative * typical
            leeway += inputs(granted * np.abs(slope.direction))
        else:
            variance += self._rounding(slope, power, inputs(terms**2), lenient)
        deviation = np.sqrt(variance) * (PROBE_LENIENCY if lenient else 1)
        return Residuals(slope, inputs(terms), outputs(seed * slope.value), deviation, leeway)

    def _rounding(self, slope: Slope, power: NDArray, own: NDArray, lenient: bool) -> NDArray:
        """By group: the variance due to the kernel. `power` is the square of grad_out, and `own`
        the sum of the squared terms of <gradient, v>."""
        outputs, least = self.groups.sum_outputs, self.underflow
        span = self.groups.sum_inputs(slope.direction**2)
        share = finite_or_zero(span / self.span)  # a direction may cover few of the elements
        variance = own * format_of(self.dtype).roundoff ** 2 / 3  # of rounding the gradient itself
        variance += self.relative**2 * np.maximum(own, share * outputs(power * self.steepness))
        variance += share * outputs(power * self.instability)
        if lenient:  # flushing to zero is tolerated, and so is the drift of a constant grad_out
            least = max(least, format_of(self.dtype).smallest_normal / PROBE_LIMIT)
            variance += own * (self.serial_drift / PROBE_LIMIT) ** 2
        floor = self.floor**2 * power.sum() / max(power.size, 1)
        return np.asarray(variance + span * (least**2 + floor))


def _away_from_poles(slope: Slope, curve: NDArray | None, groups: Groups) -> NDArray:
    """The outputs that speak for the others' noise.

    A function of one element that saturates is steepest where it is nearly straight. One that is
    steepest where it is ill-conditioned, as tan() is, has a pole there.
    """
    size = np.abs(slope.value)
    if curve is None or groups.inputs_each != 1:
        return np.ones(size.shape, bool)
    is_steep = size > max(quantile(size), rms(slope.direction))
    return np.asarray(~(is_steep & (curve > ILL_CONDITIONED * size)))


def _typical(slope: Slope, pooled: NDArray) -> float:
    """The root mean square, since a saturated softmax cancels terms far above its median slope.

    A pole, as of 1 / x, would so hide every other element. Saturating functions cancel terms of
    about 1, so only slopes steeper than that are taken for outliers.
    """
    sizes = np.abs(slope.value[pooled])
    return min(rms(sizes), max(OUTLIER * quantile(sizes, 0.9), rms(slope.direction)))


def _gated(point: Point, slope: Slope, groups: Groups) -> NDArray:
    """By output: how much x * gate(x) magnifies the rounding of a gate that has nearly saturated,
    as GELU's tanh has from 2 on. The slope is small there, and no error in x shows it."""
    sizes = groups.sum_inputs(np.abs(finite_or_zero(point.inputs[slope.position])).ravel())
    return np.asarray(np.interp(sizes[groups.of_output], *GATE_GAINS))


def _is_linear(point: Point, slope: Slope) -> bool:
    return rms(point.curves[slope.position]) <= NEGLIGIBLE * rms(slope.value)


def _input_scale(point: Point, slope: Slope) -> float:
    """The size of the direction, relative to that of the input."""
    size = rms(finite_or_zero(point.inputs[slope.position]))
    return rms(slope.direction) / size if size else 1.0


def is_flat(point: Point, slope: Slope) -> bool:
    """Whether the slope is only the reference's own rounding."""
    largest = max(rms(other.value) for other in point.slopes)
    steepest = max(other.steepness for other in point.slopes)
    dwarfed = rms(slope.value) < NEGLIGIBLE * largest and slope.steepness < NEGLIGIBLE * steepest
    return dwarfed or rms(slope.value) <= FLAT * rms(slope.fuzz)


def _cancellation(
    point: Point, slope: Slope, groups: Groups, relative: float, arithmetic: float
) -> float:
    """The deviation left by terms that cancel, and that the slope therefore does not show.

    They are taken to be as large as the slope that outputs of this size would ordinarily have. A
    gradient that vanishes, as of a bias before a norm, sums the terms of the other gradients.
    """
    size = rms(finite_or_zero(point.outputs))
    ordinary = size * _input_scale(point, slope) / max(groups.inputs_each, 1) ** 0.5
    if is_flat(point, slope):
        terms = max(
            (rms(other.value) + rms(point.curves[other.position])) / (rms(other.direction) or 1)
            for other in point.slopes
        )
        return float(relative * max(ordinary, terms * rms(slope.direction)))
    return 0.0 if _is_linear(point, slope) else float(arithmetic * ordinary)


def _saved_output(point: Point, slope: Slope, curve: NDArray, pooled: NDArray) -> NDArray:
    """How far a slope moves per relative error in the output, from which kernels often take it."""
    curve, value = curve[pooled], slope.value[pooled]
    bending = rms(curve) / (rms(value) or np.inf) * _input_scale(point, slope)
    moved = np.abs(finite_or_zero(point.outputs)) * bending
    return np.minimum(moved, SAVED_OUTPUT_CAP * max(peak(value), rms(curve)))
