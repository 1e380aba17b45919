"""Directional derivatives of the reference by finite differences, kept for every output element."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optest.judging.oracle import Arrays, is_wide, replaced
from optest.judging.statistics import finite_or_zero, peak, quantile, rms, sample
from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import FLOAT64, is_floating

from .directions import Directions, typical, without_outliers
from .setting import Setting, split

STEP = 2.0**-22  # leaves both curvature and float64's rounding near float32's roundoff
FINE_STEP = 2.0**-17  # with a second stencil to cancel curvature, for float64 kernels
REFERENCE_ROUNDOFF = format_of(FLOAT64).roundoff
REFERENCE_ROUNDINGS = 16  # granted to the reference itself
QUARTILES = 4.0  # lower quartiles in a typical size: that of normal values is 0.32 deviations
KINK = 2.0**-10  # relative disagreement of the one-sided slopes that no curvature explains
KINK_FUZZ = 256.0  # an ill-conditioned reference is this much noisier than its outputs suggest
JUMP = 2.0**-12  # of an output's size: a change this large over one step is a discontinuity
NOISE_ONLY = 16.0  # slopes within this many times their own noise are taken for zero
DROWNED = 2.0**-16  # of a slope: noise above this exceeds what a float32 kernel is allowed


@dataclass(frozen=True)
class Fuzz:
    """The deviation that the reference's own rounding gives to a slope, as three terms."""

    per_output: float  # times the output
    per_slope: float  # times the slope: the moved input is rounded too
    least: float  # an output near zero may be a difference of typical ones

    def of(self, outputs: NDArray, slopes: NDArray) -> NDArray:
        rounded = self.per_output * np.abs(outputs)
        return np.asarray(rounded + self.per_slope * np.abs(slopes) + self.least)


@dataclass
class Slope:
    """The derivative of every output along one direction in one input. All arrays are flat.

    It starts as one forward difference, which most right gradients match. The arrays that may be
    None need a difference to the other side as well.
    """

    position: int
    direction: NDArray
    value: NDArray
    fuzz: Fuzz
    bend: NDArray | None = None  # twice the forward difference's excess over `value`
    error: NDArray | None = None  # the deviation of `value` due to curvature; its sign is arbitrary
    leeway: NDArray | None = None  # at a kink, any slope this near `value` is right; elsewhere 0
    singular: NDArray | None = None  # bool: there is no finite derivative

    @property
    def forward(self) -> NDArray:
        return self.value if self.bend is None else np.asarray(self.value + self.bend / 2)

    @property
    def kink(self) -> NDArray:
        kink = np.zeros(self.value.shape, bool) if self.leeway is None else self.leeway > 0
        return kink if self.singular is None else np.asarray(kink | self.singular)

    @property
    def corner(self) -> NDArray:
        """The kinks that lie at the point itself, not merely within a rounding of it."""
        if self.leeway is None or self.bend is None:
            return np.zeros(self.value.shape, bool)
        return np.asarray((self.leeway > 0) & (np.abs(self.bend) > self.leeway / 4))

    def forget_other_side(self) -> None:
        """Go back to the forward difference, which takes less memory, unless there are kinks."""
        if self.leeway is None and self.singular is None:
            self.value, self.bend, self.error = self.forward, None, None

    def mark_kinks(self, leeway: NDArray, singular: NDArray) -> None:
        if leeway.any():
            self.leeway = leeway if self.leeway is None else np.maximum(self.leeway, leeway)
        if singular.any():
            self.singular = singular if self.singular is None else self.singular | singular


class Point:
    """The reference around one set of inputs."""

    def __init__(
        self, setting: Setting, inputs: Arrays, outputs: NDArray, given: "Point | None" = None
    ) -> None:
        """`given` is the point of the given inputs, if these are a probe's."""
        self.setting, self.inputs, self.outputs, self.given = setting, inputs, outputs, given
        # Set where the inputs are so large that one rounding of the kernel's spans a whole
        # feature of the function. The kernel cannot tell ties apart there, so none is judged.
        self.coarse = False

    @cached_property
    def directions(self) -> dict[int, Directions]:
        floating = [i for i, x in enumerate(self.inputs) if is_floating(x.dtype) and x.size]
        return {i: Directions(self.inputs[i], i in self.setting.symmetric) for i in floating}

    @cached_property
    def typical_output(self) -> float:
        return QUARTILES * typical(without_outliers(self.outputs)[0])

    @cached_property
    def rounded_outputs(self) -> NDArray:
        """The outputs, with zero for those whose rounding cannot affect a difference."""
        return self.outputs if _all_finite(self.outputs) else finite_or_zero(self.outputs)

    def at(self, inputs: Sequence[NDArray]) -> "Point":
        return Point(self.setting, tuple(inputs), self.setting.reference(inputs))

    def autograd(self, grad_out: NDArray) -> dict[int, NDArray]:
        """By input: the flat gradient that the reference's own autograd gives, if it has one."""
        case = self.setting.case
        if case.gradient is None or case.gradient.autograd is None:
            return {}
        parts = split(grad_out, self.setting.output_shapes)
        grad_outs = [x for x, y in zip(parts, self.setting.outputs, strict=True) if is_wide(y)]
        found = case.gradient.autograd(grad_outs, *self.inputs, **case.scalar_values) or ()
        return {i: x.ravel() for i, x in zip(self.setting.wrt, found, strict=False)}

    def without(self, position: int) -> "Point":
        """The point at which this input is zero, but for its masks."""
        return self.at(replaced(self.inputs, position, self.directions[position].scaled(0)))

    def difference(self, position: int, direction: NDArray, step: float = STEP) -> NDArray:
        x = self.inputs[position]
        moved = np.asarray(direction * step).reshape(x.shape)
        moved += x
        inputs = replaced(self.inputs, position, moved)
        change = self.setting.reference(inputs, spare=position) - self.outputs
        change *= 1 / step
        return np.asarray(change)

    def slope(self, position: int, direction: NDArray) -> Slope:
        value = self.difference(position, direction)
        slope = Slope(position, direction, value, self._fuzz(position, value, STEP))
        if not _all_finite(value):
            self.complete(slope)
        return slope

    def two_sided(self, position: int, direction: NDArray) -> Slope:
        slope = self.slope(position, direction)
        self.complete(slope)
        return slope

    def complete(self, slope: Slope, precisely: bool = False) -> None:
        """Add the difference to the other side, which shows curvature, kinks and jumps.

        `precisely` spends four more calls, to resolve the last bits of a float64 gradient.
        """
        if slope.bend is not None:
            return
        position, direction, forward = slope.position, slope.direction, slope.value
        value, bend = self.stencil(position, direction, STEP, forward)
        error = bend
        if precisely:
            # The bend of a smooth function is in proportion to the step; that of a kink is not.
            value, whole = self.stencil(position, direction, FINE_STEP)
            nearer, half = self.stencil(position, direction, FINE_STEP / 2)
            error = 2 * np.abs(whole - 2 * half) + 2 * np.abs(value - nearer)
            bend = 2 * (forward - value)
        singular = np.asarray(False)
        if not _all_finite(value):
            singular = ~np.isfinite(value)
            value, bend, error = (finite_or_zero(x) * ~singular for x in (value, bend, error))
        slope.value, slope.bend, slope.error = value, bend, error
        slope.fuzz = self._fuzz(position, value, FINE_STEP if precisely else STEP)
        slope.mark_kinks(np.asarray(0.0), singular)
        self._find_kinks(slope, error)

    def stencil(
        self, position: int, direction: NDArray, step: float, forward: NDArray | None = None
    ) -> tuple[NDArray, NDArray]:
        """A slope of second-order accuracy, and how far the one-sided slopes lie from it.

        Unlike a central difference, unequal steps tell a jump such as sign(0) from a slope.
        """
        forward = self.difference(position, direction, step) if forward is None else forward
        bend = self.difference(position, direction, -2 * step)
        bend -= forward
        bend *= -2 / 3
        value = bend * -0.5
        value += forward
        return value, bend

    def fuzz_of(self, slope: Slope, step: float | None = None) -> NDArray:
        """By output: the deviation due to the reference's rounding, at the slope's own step."""
        fuzz = slope.fuzz if step is None else self._fuzz(slope.position, slope.value, step)
        return fuzz.of(self.rounded_outputs, slope.value)

    def sampled_fuzz(self, slope: Slope) -> NDArray:
        return slope.fuzz.of(sample(self.rounded_outputs), sample(slope.value))

    def is_noise(self, slope: Slope) -> bool:
        """Whether the slope is only the reference's own rounding."""
        value, noise = sample(slope.value), self.sampled_fuzz(slope)
        if slope.error is not None:
            noise = np.maximum(noise, np.abs(sample(slope.error)))
        return rms(value / (noise + np.finfo(float).tiny)) <= NOISE_ONLY

    def slope_at(self, other: "Point", position: int, direction: NDArray) -> NDArray:
        """The central difference at another point, with NaN where it jumps or has no value."""
        slope = other.difference(position, direction)
        slope += other.difference(position, direction, -STEP)
        slope /= 2
        size = np.maximum(np.abs(self.rounded_outputs), max(self.typical_output, rms(direction)))
        slope[np.abs(slope) > JUMP / STEP * size] = np.nan
        return slope

    def jumps(self, value: NDArray) -> NDArray:
        size = np.maximum(np.abs(self.rounded_outputs), self.typical_output)
        return np.asarray(np.abs(value) * STEP > JUMP * size)

    def find_drowned(self, slopes: Sequence[Slope]) -> NDArray | None:
        """The outputs so large, as a mask's fill is, that their rounding drowns their slope.

        Those that a whole direction leaves unchanged are constants, and their slope is exact.
        """
        cut = without_outliers(self.outputs)[1]
        if peak(self.rounded_outputs) <= cut:
            return None
        size = np.abs(self.rounded_outputs)
        drowned = constant = size > cut
        for slope in slopes:
            drowned = drowned & (self.fuzz_of(slope) > DROWNED * np.abs(slope.value))
        for slope in slopes if drowned.any() else ():
            would_show = REFERENCE_ROUNDOFF * size < KINK * typical(slope.value)
            constant &= would_show & (self.difference(slope.position, slope.direction, 1.0) == 0)
        self.rounded_outputs = self.rounded_outputs * ~(drowned & constant)
        drowned = drowned & ~constant
        return drowned if drowned.any() else None

    def _find_kinks(self, slope: Slope, error: NDArray) -> None:
        sizes = np.abs(sample(slope.value))
        least = min(rms(sizes), 2 * quantile(sizes))
        if peak(error) <= KINK * least + KINK_FUZZ * slope.fuzz.least:
            return
        gap = np.abs(error)
        kink = gap > KINK * np.maximum(np.abs(slope.value), least) + KINK_FUZZ * self.fuzz_of(slope)
        if kink.any():
            singular = kink & (
                self.coarse | (self.jumps(slope.value) & (gap > KINK**0.5 * np.abs(slope.value)))
            )
            slope.value, slope.error = slope.value * ~singular, error * ~kink
            slope.mark_kinks(gap * (kink & ~singular), singular)

    def _fuzz(self, position: int, value: NDArray, step: float) -> Fuzz:
        directions, unit = self.directions[position], REFERENCE_ROUNDOFF / step
        per_output = unit * REFERENCE_ROUNDINGS
        per_slope = unit * directions.size / directions.weight
        least = per_output * self.typical_output
        if self.given and directions.size < self.given.directions[position].size:
            # The reference may cancel terms that do not shrink with its input, as exp(x) - 1 does.
            least = max(least, per_output * self.given.typical_output)
        least += per_slope * QUARTILES * typical(value)
        return Fuzz(per_output, per_slope, least)


def _all_finite(values: NDArray) -> bool:
    return bool(np.isfinite(values.sum()))
