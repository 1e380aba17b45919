"""Finds the slices of an input that reach only their own slices of the outputs.

The rows of a softmax are such groups, as are the samples of a convolution and the elements of an
activation. Each gets a projection of its own from one pair of reference calls and one backward
call, and the noise of a projection falls as the square root of its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optest.model.rounding import NDArray
from optest_kernels.core.dtypes import Shape

from .setting import split
from .slopes import STEP, Point, Slope


@dataclass(frozen=True)
class Groups:
    shape: Shape  # of the input
    output_shapes: tuple[Shape, ...]
    axes: tuple[int, ...] = ()  # of the input; one group for each index along them
    output_axes: tuple[tuple[int | None, ...], ...] = ()  # by axis and output; None: not reached

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def inputs_each(self) -> int:
        return math.prod(self.shape) // self.count

    @property
    def outputs_each(self) -> int:
        return sum(map(math.prod, self.output_shapes)) // self.count

    @property
    def fan_in(self) -> float:
        """Inputs for each output, where there are more of them."""
        return max(1, self.inputs_each / max(self.outputs_each, 1))

    @property
    def of_input(self) -> NDArray:
        """The group of each element."""
        return self._number(self.shape, self.axes)

    @property
    def of_output(self) -> NDArray:
        return np.concatenate([self._number(shape, self._axes_in(k)) for k, shape in self._outputs])

    @property
    def input_ranks(self) -> NDArray:
        """The place of each element within its group."""
        return _rank(self.shape, self.axes)

    @property
    def output_ranks(self) -> NDArray:
        ranks = [_rank(shape, self._axes_in(k)) for k, shape in self._outputs]
        starts = np.cumsum([0] + [rank.max(initial=-1) + 1 for rank in ranks])
        return np.concatenate([rank + start for rank, start in zip(ranks, starts, strict=False)])

    def sum_inputs(self, values: NDArray) -> NDArray:
        return _sum_of_products((values,), self.shape, self.axes)

    def dot_inputs(self, a: NDArray, b: NDArray) -> NDArray:
        return _sum_of_products((a, b), self.shape, self.axes)

    def sum_outputs(self, values: NDArray) -> NDArray:
        return self._over_outputs(values)

    def dot_outputs(self, a: NDArray, b: NDArray) -> NDArray:
        return self._over_outputs(a, b)

    def describe(self, group: int) -> str:
        """The index expression of one group, as [3, :]."""
        lengths = [self.shape[axis] for axis in self.axes]
        fixed = dict(zip(self.axes, np.unravel_index(group, lengths), strict=True))
        return f"[{', '.join(str(fixed.get(axis, ':')) for axis in range(len(self.shape)))}]"

    @property
    def _outputs(self) -> list[tuple[int, Shape]]:
        return list(enumerate(self.output_shapes))

    def _over_outputs(self, *factors: NDArray) -> NDArray:
        """An output that no slice along an axis reaches counts towards the first of them."""
        parts = [split(factor, self.output_shapes) for factor in factors]
        total = np.zeros([self.shape[axis] for axis in self.axes])
        for k, shape in self._outputs:
            axes = self._axes_in(k)
            sums = _sum_of_products(
                [x[k] for x in parts], shape, [a for a in axes if a is not None]
            )
            region = total[(*(0 if axis is None else slice(None) for axis in axes), ...)]
            region += sums.reshape(region.shape)
        return total.ravel()

    def _axes_in(self, output: int) -> tuple[int | None, ...]:
        return tuple(matches[output] for matches in self.output_axes)

    def _number(self, shape: Shape, axes: Sequence[int | None]) -> NDArray:
        numbers = np.zeros(shape, np.intp)
        for own, axis in zip(self.axes, axes, strict=True):
            numbers *= self.shape[own]
            if axis is not None:
                numbers += _spread(np.arange(shape[axis]), axis, len(shape))
        return numbers.ravel()


def find_groups(
    point: Point,
    slope: Slope,
    output_shapes: tuple[Shape, ...],
    rng: np.random.Generator,
    candidates: Sequence[int] | None = None,
) -> Groups:
    """An axis separates if weighting the direction along it weights the slopes just the same."""
    shape = point.inputs[slope.position].shape
    found: dict[int, tuple[int | None, ...]] = {}
    forward = slope.forward
    # A forward difference is linear in the direction, but for curvature and rounding.
    tolerance = 4 * np.abs(forward - slope.value) + 2 * point.fuzz_of(slope, STEP)
    for axis in range(len(shape)) if candidates is None else candidates:
        if shape[axis] < 2 or not any(shape[axis] in each for each in output_shapes):
            continue
        weights = rng.permutation(np.linspace(0.5, 1, shape[axis]))
        direction = slope.direction.reshape(shape) * _spread(weights, axis, len(shape))
        weighted = point.difference(slope.position, direction.ravel())
        if slope.singular is not None:
            weighted[slope.singular] = forward[slope.singular] = 0
        parts = (split(x, output_shapes) for x in (weighted, forward, tolerance))
        try:
            matches = tuple(
                _matching_axis(weights, part, axis, [taken[k] for taken in found.values()])
                for k, part in enumerate(zip(*parts, strict=True))
            )
        except _Coupled:
            continue
        found[axis] = matches
    return Groups(shape, output_shapes, tuple(found), tuple(found.values()))


def _sum_of_products(factors: Sequence[NDArray], shape: Shape, kept: Sequence[int]) -> NDArray:
    """Flat, over every axis but those `kept`, and with no temporary as large as a factor."""
    axes = list(range(len(shape)))
    operands = [each for factor in factors for each in (factor.reshape(shape), axes)]
    return np.ravel(np.einsum(*operands, list(kept)))


class _Coupled(Exception):
    """An output mixes the input's slices along an axis."""


def _matching_axis(
    weights: NDArray, slopes: Sequence[NDArray], preferred: int, taken: Sequence[int | None]
) -> int | None:
    weighted, plain, tolerance = slopes
    for axis in sorted(range(plain.ndim), key=lambda axis: axis != preferred):
        if plain.shape[axis] == weights.size and axis not in taken:
            error = np.abs(weighted - plain * _spread(weights, axis, plain.ndim))
            if (error <= tolerance).all():
                return axis
    if plain.any() or weighted.any():
        raise _Coupled
    return None


def _spread(vector: NDArray, axis: int, rank: int) -> NDArray:
    return vector.reshape([-1 if each == axis else 1 for each in range(rank)])


def _rank(shape: Shape, fixed: Sequence[int | None]) -> NDArray:
    within = [1 if axis in fixed else length for axis, length in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(within)).reshape(within), shape).ravel()
