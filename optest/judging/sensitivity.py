"""Measures how the reference responds when its inputs are slightly off."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from optest.model.rounding import NDArray
from optest_kernels.core.dtypes import Shape

from .noise import Precision, Scale, growth_of
from .oracle import Arrays, Oracle, is_wide, replaced
from .statistics import finite_or_zero, peak, rms

NUDGE = 2.0**-20  # relative: linear for any reference, and far above float64's own noise
SAMPLES = 6  # independent nudges; fewer leave some of many outputs with almost no response
FEW_SAMPLES = 16  # for fewer outputs than this, which have no neighbours to floor a low draw
CUTS = 2  # looks at the partial sums
SHIFT_INVARIANT = 2.0**-10  # of the response to independent nudges
FAN_OUT_TRIES = 2
FAN_OUT_NUDGE = 2.0**-10
# A kernel that rounds an intermediate a few times may land this many roundoffs away.
JUMP_REACH = 3.0
JUMP_PAIRS = 16  # the middle of a three-way tie stays put in one pair of three: 3**-16 is never


def rough_scale(output: NDArray) -> Scale:
    """A lower bound on the measured scale, for no reference calls."""
    own = np.abs(finite_or_zero(output))
    return Scale(own, own, rms(own))


class Sensitivity:
    """The reference around one set of widened inputs."""

    def __init__(
        self, oracle: Oracle, inputs: Arrays, outputs: Arrays, rng: np.random.Generator
    ) -> None:
        self._oracle, self._inputs, self._outputs, self._rng = oracle, inputs, outputs, rng
        self._floating = [i for i, x in enumerate(inputs) if is_wide(x) and x.size]

    def terms(self) -> list[dict[int, float]]:
        """By output and input: how many elements of the input feed one element of the output."""
        terms: list[dict[int, float]] = [{} for _ in self._outputs]
        for position, x in enumerate(self._inputs):
            tries = [self._fan_out(position) for _ in range(FAN_OUT_TRIES) if x.size]
            for found, output, *reached in zip(terms, self._outputs, *tries, strict=True):
                found[position] = max([1, *reached]) * x.size / max(output.size, 1)
        return terms

    def scales(self, terms: list[dict[int, float]], precisions: list[Precision]) -> list[Scale]:
        local = [np.zeros(r.shape) for r in self._outputs]
        partial = [np.zeros(r.shape) for r in self._outputs]
        few = min(r.size for r in self._outputs) < FEW_SAMPLES
        samples = FEW_SAMPLES if few else SAMPLES
        for _ in range(samples if self._floating else 0):
            response = self._response(self._floating, self._unit_noise)
            local = list(map(np.hypot, local, response))
        for cut in range(CUTS * len(self._floating)):
            # One input at a time, or the signs of a product's factors would cancel.
            response = self._response([self._floating[cut // CUTS]], self._cut)
            partial = list(map(np.maximum, partial, response))
        scales = []
        for k, output in enumerate(self._outputs):
            rough = rough_scale(output)
            own = np.maximum(rough.local, local[k] / samples**0.5)
            growth = self._growth(terms[k], precisions[k])
            scales.append(Scale(own, np.maximum(own, partial[k]), rough.size, growth))
        return scales

    def as_softmax(self, position: int, scale: Scale) -> Scale | None:
        """The scale of an output that is a probability, and ignores a shift of an input.

        Its kernel rounds x - max(x), which no error in x imitates, and the exponential makes that
        error a relative one. None for any other output.
        """
        output = self._outputs[position]
        is_probability = not ((output < 0) | (output > 1)).any()
        if not (is_probability and any(self._ignores_shifts(i, position) for i in self._floating)):
            return None
        exponent = np.log(peak(finite_or_zero(output)) / output)
        return replace(scale, local=np.maximum(scale.local, finite_or_zero(output * exponent)))

    def _ignores_shifts(self, i: int, position: int) -> bool:
        x = self._inputs[i]
        step = NUDGE * rms(finite_or_zero(x))
        whole, part = (
            self._change({i: step * field})[position]
            for field in (np.ones(x.shape), self._unit_noise(x.shape))
        )
        return rms(whole) < SHIFT_INVARIANT * rms(part)

    def jumps(self, position: int, roundoff: float, noise: NDArray | float) -> Iterator[NDArray]:
        """How far an output jumps within reach of the kernel's rounding: ever better estimates.

        Opposite moves change a smooth output by opposite amounts. Whatever is left is a step, as
        of floor(), or a tie, as of argmax().
        """
        output = self._outputs[position]
        found = np.zeros(output.shape)
        for _ in range(JUMP_PAIRS if self._floating else 0):
            moves = self._moves(JUMP_REACH * roundoff, output)
            up, down = (
                self._change({i: sign * move for i, move in moves.items()})[position]
                for sign in (1, -1)
            )
            stepped = np.abs(up + down) > noise if is_wide(output) else True
            found = np.maximum(found, stepped * np.maximum(np.abs(up), np.abs(down)))
            yield found

    def _moves(self, reach: float, output: NDArray) -> dict[int, NDArray]:
        inputs = {i: finite_or_zero(self._inputs[i]) for i in self._floating}
        rank = max(x.squeeze().ndim for x in inputs.values())
        if output.dtype.kind == "b" or (not is_wide(output) and output.squeeze().ndim < rank):
            # Comparisons and argmax() have a rule for exact ties, so equal values move together.
            frequency = self._rng.uniform(1e3, 1e4)
            return {i: reach * x * np.sin(frequency * sum(np.frexp(x))) for i, x in inputs.items()}
        if not is_wide(output):  # a sort has none, and no relative error parts tied zeros
            inputs = {
                i: np.where(x, x, np.abs(x[x != 0]).min(initial=1)) for i, x in inputs.items()
            }
        return {i: reach * x * self._rng.uniform(-1, 1, x.shape) for i, x in inputs.items()}

    def _change(self, moves: dict[int, NDArray]) -> Arrays:
        moved = [np.asarray(x + moves[i]) if i in moves else x for i, x in enumerate(self._inputs)]
        after = self._oracle.near(moved, self._outputs)
        return tuple(finite_or_zero(a - r) for a, r in zip(after, self._outputs, strict=True))

    def _response(self, positions: list[int], field: Callable[[Shape], NDArray]) -> Arrays:
        inputs = {i: finite_or_zero(self._inputs[i]) for i in positions}
        changes = self._change({i: NUDGE * x * field(x.shape) for i, x in inputs.items()})
        return tuple(np.abs(change) / NUDGE for change in changes)

    def _unit_noise(self, shape: Shape) -> NDArray:
        return self._rng.uniform(-(3**0.5), 3**0.5, shape)

    def _cut(self, shape: Shape) -> NDArray:
        """+1 before a random cut and -1 after it, on every axis."""
        field = np.ones(shape)
        for axis, length in enumerate(shape):
            np.moveaxis(field, axis, 0)[int(length * self._rng.uniform(0.2, 0.8)) :] *= -1
        return field

    def _fan_out(self, position: int) -> list[int]:
        """How many elements of each output one element of an input reaches."""
        x = self._inputs[position].copy()
        if not is_wide(x):
            return [1] * len(self._outputs)
        x.flat[self._rng.integers(x.size)] += FAN_OUT_NUDGE * (rms(finite_or_zero(x)) or 1)
        after = self._oracle.near(replaced(self._inputs, position, x), self._outputs)
        pairs = zip(after, self._outputs, strict=True)
        return [int(np.count_nonzero(np.abs(a - r) > 0)) for a, r in pairs]

    def _growth(self, terms: dict[int, float], precision: Precision) -> float:
        """Products are alike only if all their factors are, so the most varied input decides."""
        longest = max([1.0, *terms.values()])
        summed = [self._inputs[i] for i, count in terms.items() if count >= longest / 2]
        return min((growth_of(longest, x * 1.0, precision) for x in summed), default=1.0)
