"""Measures how the reference responds when its inputs are slightly off."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from optest.model.rounding import NDArray, widen
from optest_kernels.core.dtypes import FLOAT64, Shape, is_floating

from .oracle import Arrays, Oracle
from .statistics import finite_or_zero, rms, sample, thinned

Field: TypeAlias = Callable[[Shape], NDArray]  # draws a factor for each element of an input

NUDGE = 2.0**-20  # relative: linear for any reference, and far above float64's own noise
FAN_OUT_NUDGE = 2.0**-10  # of an input's typical size: one such term still shows in a long sum
# A kernel that rounds an intermediate a few times may land this many roundoffs away.
JUMP_REACH = 3.0
# One pair of moves misses a three-way tie with probability 1/3. Sixteen make a miss negligible.
JUMP_PAIRS = 16
EVERY_ELEMENT = slice(None)


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Chosen elements of one output of the reference, as a function of nearby inputs.

    Every result is a flat float64 array with an entry for each chosen element.
    """

    oracle: Oracle
    inputs: Arrays  # in the kernel's dtypes
    outputs: Arrays  # the reference's, on those inputs
    position: int  # among the outputs
    rng: np.random.Generator
    chosen: NDArray | slice = field(default_factory=lambda: EVERY_ELEMENT)  # flat indices

    @property
    def shape(self) -> Shape:
        """Of the whole output."""
        return tuple(self.outputs[self.position].shape)

    @cached_property
    def value(self) -> NDArray:
        return self.choose(self.outputs[self.position]).astype(FLOAT64, copy=False)

    @cached_property
    def floating(self) -> list[int]:
        return rounded_positions(self.inputs)

    def whole(self) -> "Sensitivity":
        return replace(self, chosen=EVERY_ELEMENT)

    def choose(self, output: NDArray) -> NDArray:
        return output.reshape(-1)[self.chosen]

    def at(self, changed: Mapping[int, NDArray]) -> NDArray:
        """The value once some inputs are replaced. It is NaN where the reference has none."""
        inputs = [np.asarray(changed.get(i, x)) for i, x in enumerate(self.inputs)]
        return self.choose(self.oracle.near(inputs, self.outputs)[self.position])

    def change(self, changed: Mapping[int, NDArray]) -> NDArray:
        return finite_or_zero(self.at(changed) - self.value)

    def scaled(self, position: int, factor: NDArray | float) -> NDArray:
        """An input times `factor`, in float64. Infinities are masks, and stay as they are."""
        x = widen(self.inputs[position])
        keeps_infinities = isinstance(factor, np.ndarray) or factor > 0  # arrays are all near 1
        return np.asarray(np.multiply(x, factor, out=x, where=keeps_infinities or np.isfinite(x)))

    def response(self, positions: Iterable[int], draw: Field) -> NDArray:
        """The size of the change, per unit of a relative error in these inputs."""
        nudged = {i: self.scaled(i, 1 + NUDGE * draw(self.inputs[i].shape)) for i in positions}
        return np.asarray(np.abs(self.change(nudged)) / NUDGE)

    def independent(self, shape: Shape) -> NDArray:
        """Errors of unit variance."""
        return self.rng.uniform(-(3**0.5), 3**0.5, shape)

    def roundings(self, shape: Shape) -> NDArray:
        """Errors of up to about 1. Those of single elements average out in a sum, so each slice
        also gets one of its own, as if the sum over it were rounded."""
        axes = np.indices(shape, sparse=True) if len(shape) > 1 else ()
        slices = [self.rng.uniform(-1, 1, index.shape) for index in axes]
        return np.asarray(sum(slices, self.rng.uniform(-1, 1, shape)) / (1 + len(slices) / 4))

    def coherent(self, shape: Shape) -> NDArray:
        """One error for all. The response is the size of the terms that this input feeds."""
        return np.ones(())

    def cut(self, shape: Shape) -> NDArray:
        """+1 before a random cut and -1 after it, on every axis. A sum responds to this with the
        size of its partial sums."""
        signs = np.ones(shape)
        for axis, length in enumerate(shape):
            np.moveaxis(signs, axis, 0)[int(length * self.rng.uniform(0.2, 0.8)) :] *= -1
        return signs

    def fan_out(self, position: int) -> NDArray:
        """How one element of an input, picked at random, moves the whole output."""
        x = widen(self.inputs[position])
        step = FAN_OUT_NUDGE * (rms(finite_or_zero(thinned(x))) or 1)
        x.flat[self.rng.integers(x.size)] += step
        return np.abs(self.whole().change({position: x})).reshape(self.shape)

    def jumps(self, roundoff: float, noise: NDArray | float) -> Iterator[NDArray]:
        """How far the value jumps within reach of the kernel's rounding: ever better estimates.

        Opposite moves change a smooth value by opposite amounts. Whatever is left is a step, as
        of floor().
        """
        found = np.zeros(self.value.shape)
        for _ in range(JUMP_PAIRS if self.floating else 0):
            moves = {
                i: JUMP_REACH * roundoff * self.roundings(self.inputs[i].shape)
                for i in self.floating
            }
            up, down = (
                self.change({i: self.scaled(i, 1 + sign * move) for i, move in moves.items()})
                for sign in (1, -1)
            )
            stepped = np.abs(up + down) > noise
            found = np.maximum(found, stepped * np.maximum(np.abs(up), np.abs(down)))
            yield found


def rounded_positions(inputs: Arrays) -> list[int]:
    """Positions of the inputs that are moved. A mask of zeros and ones is not, beside other
    floats: nothing rounds it, and (1 - mask) * -1e9 would make every element look uncertain."""
    found = [i for i, x in enumerate(inputs) if is_floating(x.dtype) and x.size]
    return [i for i in found if not _is_zeros_and_ones(inputs[i])] or found


def _is_zeros_and_ones(x: NDArray) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in (sample(x), x)) and bool(x.any())
