"""Directional derivatives of the reference by finite differences, kept for every output element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from optest.judging.oracle import Arrays, is_wide, replaced
from optest.judging.sensitivity import NUDGE
from optest.judging.statistics import finite_or_zero, quantile, rms, signed_weights
from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import FLOAT64

FlatReference: TypeAlias = Callable[[Sequence[NDArray]], NDArray]

STEP = 2.0**-22  # leaves both curvature and float64's rounding near float32's roundoff
FINE_STEP = 2.0**-17  # with a second stencil to cancel curvature, for float64 kernels
REFERENCE_ROUNDINGS = 16  # granted to the reference itself
LEAST_WEIGHT = 2.0**-8  # of an element's own size, so that the step changes it at all
KINK = 2.0**-10  # relative disagreement of the one-sided slopes that no curvature explains
KINK_FUZZ = 256.0  # an ill-conditioned reference is this much noisier than its outputs suggest
JUMP = 2.0**-8  # of the outputs' size: a change this large over one step is a discontinuity
DRIFT_KINK = 2.0**-4  # a slope that changes by this much over one NUDGE has crossed a kink
KINK_REACH = 4.0  # roundoffs by which a kernel's intermediates may land beyond a kink
KINK_PAIRS = 4  # of opposite moves; one pair misses a kink within reach about one time in five


@dataclass
class Slope:
    """The derivative of every output along one direction in one input. All arrays are flat."""

    position: int
    direction: NDArray
    value: NDArray
    forward: NDArray  # the one-sided slope
    gap: NDArray  # how far a one-sided slope lies from `value`
    fuzz: NDArray  # the deviation due to the reference's own rounding
    kink: NDArray  # bool: any value within `gap` is right
    singular: NDArray  # bool: there is no finite derivative

    @property
    def corner(self) -> NDArray:
        """The kinks that lie at the point itself, not merely within a rounding of it."""
        return np.asarray(self.kink & (np.abs(self.forward - self.value) > self.gap / 8))

    @property
    def variance(self) -> NDArray:
        """Of `value`, where there is no kink. One too slight to tell from a curve is in `gap`."""
        return np.asarray(self.fuzz**2 + (self.gap * ~self.kink) ** 2)

    @property
    def steepness(self) -> float:
        """A typical slope, per unit of the input."""
        return rms(self.value) / (rms(self.direction) or np.inf)


class Point:
    """The reference around one set of widened inputs."""

    def __init__(
        self,
        reference: FlatReference,
        inputs: Arrays,
        outputs: NDArray,
        rng: np.random.Generator,
        precise: bool = False,
        coarse: bool = False,
        usual_output: float = 0.0,
    ) -> None:
        """`precise` spends more calls, for a float64 kernel. `coarse` says that the inputs are so
        large that a kernel which rounds its output cannot resolve their ties: none is judged.
        The reference may cancel terms as large as its `usual_output`, as exp(x) - 1 does."""
        self._reference, self.inputs, self.outputs = reference, inputs, outputs
        self._rng, self._precise, self._coarse = rng, precise, coarse
        self._usual_output = usual_output
        self.slopes: list[Slope] = []
        self.curves: dict[int, NDArray] = {}  # by input: change of slope per relative input error
        self.untied: dict[int, NDArray] = {}  # by input: a slope that does not keep ties
        self.keeps_ties = False
        self._reach = 0.0  # of the search for near kinks
        self._sides: list[tuple[Point, Point]] = []  # its opposite moves
        self._weights: dict[int, NDArray] = {}
        self._classes: dict[int, NDArray] = {}

    @cached_property
    def output_size(self) -> NDArray:
        size = np.abs(finite_or_zero(self.outputs))
        return np.maximum(size, rms(size))

    @property
    def kink(self) -> NDArray:
        return reduce(np.logical_or, (s.kink for s in self.slopes), ~np.isfinite(self.outputs))

    @property
    def singular(self) -> NDArray:
        return reduce(np.logical_or, (s.singular for s in self.slopes), ~np.isfinite(self.outputs))

    def explore(self, positions: Sequence[int], keep_ties: bool) -> None:
        """Take the slope along a random direction for each entry of `positions`.

        A direction that moves equal values equally keeps their ties. Then every convention for
        breaking them gives the same slope, and only a gradient counted twice does not.
        """
        self.keeps_ties = keep_ties and not self._coarse
        self.slopes = [self.along(i, self._random_direction(i), precisely=True) for i in positions]
        if self.should_keep_ties():
            self.explore(positions, keep_ties=True)

    def should_keep_ties(self) -> bool:
        if self.keeps_ties or self._coarse or not self.kink.any():
            return False
        classes = (self._tie_classes(slope.position) for slope in self.slopes)
        return any(each.max() + 1 < each.size for each in classes)

    def weights(self, position: int) -> NDArray:
        """The size of a direction's elements: that of the smaller values, or of their spread."""
        if position not in self._weights:
            x = self.inputs[position].ravel()
            finite = x[np.isfinite(x)]
            sizes = np.abs(finite), np.abs(finite - quantile(finite))
            typical = min((quantile(s[s > 0], 0.25) for s in sizes if s.any()), default=1.0)
            weights = np.maximum(typical, LEAST_WEIGHT * np.abs(x))
            self._weights[position] = np.where(np.isfinite(x), weights, 0.0)
        return self._weights[position]

    def evened(self, position: int, direction: NDArray) -> NDArray:
        """`direction`, averaged over equal values if ties are being kept."""
        if not self.keeps_ties:
            return direction
        classes = self._tie_classes(position)
        return np.asarray((np.bincount(classes, direction) / np.bincount(classes))[classes])

    def one_sided(
        self, position: int, direction: NDArray, step: float = STEP, at: "Point | None" = None
    ) -> NDArray:
        at = at or self
        x = at.inputs[position]
        moved = np.asarray(x + step * direction.reshape(x.shape))
        return np.asarray(
            (self._reference(replaced(at.inputs, position, moved)) - at.outputs) / step
        )

    def along(self, position: int, direction: NDArray, precisely: bool = False) -> Slope:
        precisely &= self._precise
        step = FINE_STEP if precisely else STEP
        forward, value, bend = self._stencil(position, direction, STEP)
        if precisely:
            # The bend of a smooth function is in proportion to the step; that of a kink is not.
            _, value, whole = self._stencil(position, direction, step)
            _, nearer, half = self._stencil(position, direction, step / 2)
            bend = 2 * np.abs(whole - 2 * half) + 2 * np.abs(value - nearer)
        gap = np.abs(bend)
        singular = ~np.isfinite(value)
        forward, value, gap = map(finite_or_zero, (forward, value, gap))
        fuzz, size = self._fuzz(position, value, step), np.abs(value)
        kink = gap > KINK * np.maximum(size, min(rms(size), 2 * quantile(size))) + KINK_FUZZ * fuzz
        if kink.any():
            singular |= kink & (self._coarse | self._jumps(value))
            value, gap = np.where(singular, 0, value), np.where(singular, 0, gap)
        return Slope(position, direction, value, forward, gap, fuzz, kink | singular, singular)

    def shifted(self, positions: Sequence[int]) -> tuple[NDArray, NDArray]:
        """The slope, and how far its one-sided estimates differ, when these inputs shift alike.

        Two of them may agree by chance where the reference is noisy, but hardly four.
        """
        step = STEP * max(rms(self.weights(position)) for position in positions)

        def slope(shift: float) -> NDArray:
            moved = [x + shift if i in positions else x for i, x in enumerate(self.inputs)]
            return np.asarray(
                (self._reference(list(map(np.asarray, moved))) - self.outputs) / shift
            )

        slopes = np.array([slope(steps * step) for steps in (1, -1, 3, -3)])
        return slopes[:2].mean(0), np.ptp(slopes, 0)

    def one_sided_error(self, slope: Slope) -> NDArray:
        """A bound on how far `one_sided` is from being linear in a direction like this one."""
        curvature = np.abs(slope.forward - slope.value)
        return np.asarray(4 * curvature + 2 * self._fuzz(slope.position, slope.value, STEP))

    def measure_conditioning(self) -> None:
        """How each slope changes when all inputs are slightly off: a mixed second difference.

        The second difference along the direction itself would come free, but for variances and
        losses it overstates this by the square root of the size.
        """
        nearby = self._moved(self._relative_moves(NUDGE))
        for slope in {slope.position: slope for slope in self.slopes}.values():
            drift = np.abs(self._drift(slope, nearby))
            fuzz = self._fuzz(slope.position, slope.value, STEP)
            size = np.maximum(np.abs(slope.value), rms(slope.value))
            crossed = ~slope.kink & (drift > DRIFT_KINK * size + KINK_FUZZ * fuzz)
            self._widen(slope, crossed, drift)
            excess = np.maximum(drift - fuzz, 0)
            self.curves[slope.position] = np.where(slope.kink, 0, excess / NUDGE)
            if self.keeps_ties:  # moving all equal values together may show none of the terms
                weights = self.weights(slope.position)
                direction = weights * signed_weights(self._rng, weights.shape)
                untied = finite_or_zero(self.one_sided(slope.position, direction))
                self.untied[slope.position] = np.where(self._jumps(untied), 0, untied)

    def find_near_kinks(self, roundoff: float) -> None:
        """Mark the outputs with a kink that the kernel's own rounding could have crossed.

        Opposite moves change a smooth slope by opposite amounts; a kink is what is left over.
        """
        self._reach = reach = max(KINK_REACH * roundoff, NUDGE)
        independent = [self._relative_moves(reach, zeros=16 * STEP) for _ in range(KINK_PAIRS)]
        self._sides = [
            (self._moved(moves), self._moved([-move for move in moves]))
            for moves in (*independent, *self._scalings(reach))
        ]
        for slope in self.slopes:
            curves = self.mark_near_kinks(slope)[:KINK_PAIRS]
            self.curves[slope.position] = np.max([self.curves[slope.position], *curves], 0)

    def mark_near_kinks(self, slope: Slope) -> list[NDArray]:
        """Apply the search, if there was one, to a slope. Returns its curvature in each move."""
        curves, fuzz = [], self._fuzz(slope.position, slope.value, STEP)
        for sides in self._sides:
            up, down = (self._drift(slope, side) for side in sides)
            drift = np.maximum(np.abs(up), np.abs(down))
            smooth = drift / 4 + self._reach * rms(slope.value) / 2 + 4 * fuzz
            crossed = np.abs(up + down) > smooth
            self._widen(slope, crossed, drift)
            curves.append(np.where(crossed, 0, np.abs(up - down) / (4 * self._reach)))
        return curves

    def _stencil(self, position: int, direction: NDArray, step: float) -> Arrays:
        """Unequal steps keep the second-order accuracy of a central difference, and unlike it
        they tell a jump such as sign(0) from a slope."""
        forward = self.one_sided(position, direction, step)
        backward = self.one_sided(position, direction, -2 * step)
        return forward, (2 * forward + backward) / 3, (forward - backward) * (2 / 3)

    def _jumps(self, slope: NDArray) -> NDArray:
        return np.asarray(np.abs(slope) * STEP > JUMP * self.output_size)

    def _fuzz(self, position: int, value: NDArray, step: float) -> NDArray:
        weights = self.weights(position)
        offset = rms(finite_or_zero(self.inputs[position])) / (rms(weights) or 1)
        size = REFERENCE_ROUNDINGS * np.maximum(self.output_size, self._usual_output)
        size += offset * rms(finite_or_zero(value))
        return np.asarray(size * format_of(FLOAT64).roundoff / step)

    def _drift(self, slope: Slope, at: "Point") -> NDArray:
        moved = self.one_sided(slope.position, slope.direction, at=at)
        return finite_or_zero(moved - slope.forward)

    def _widen(self, slope: Slope, kink: NDArray, drift: NDArray) -> None:
        slope.gap = np.where(kink, np.maximum(slope.gap, drift), slope.gap)
        slope.kink = slope.kink | kink
        slope.singular = slope.singular | (kink & self._coarse)

    def _relative_moves(self, size: float, zeros: float = 0.0) -> list[NDArray]:
        moves = [np.zeros(x.shape) for x in self.inputs]
        for i, x in enumerate(self.inputs):
            if is_wide(x):  # zeros tie with each other, and no relative error would part them
                least = zeros * self.weights(i).reshape(x.shape)
                reach = np.where(x == 0, least, size * finite_or_zero(x))
                moves[i] = reach * signed_weights(self._rng, x.shape)
        return moves

    def _scalings(self, size: float) -> list[list[NDArray]]:
        """One input at a time, as a whole. Independent moves would not shift a long sum as far as
        its own rounding does, as where a hinge compares two distances."""
        wide = [i for i, x in enumerate(self.inputs) if is_wide(x)]
        return [
            [size * (i == chosen) * finite_or_zero(x) for i, x in enumerate(self.inputs)]
            for chosen in wide
        ]

    def _moved(self, moves: Sequence[NDArray]) -> "Point":
        pairs = zip(self.inputs, moves, strict=True)
        inputs = tuple(np.asarray(x + move) if is_wide(x) else x for x, move in pairs)
        return Point(self._reference, inputs, self._reference(inputs), self._rng)

    def _random_direction(self, position: int) -> NDArray:
        weights = self.weights(position)
        signs = signed_weights(self._rng, weights.shape)
        return np.asarray(
            weights * (signs[self._tie_classes(position)] if self.keeps_ties else signs)
        )

    def _tie_classes(self, position: int) -> NDArray:
        if position not in self._classes:
            values = self.inputs[position].ravel()
            self._classes[position] = np.unique(values, return_inverse=True)[1]
        return self._classes[position]
