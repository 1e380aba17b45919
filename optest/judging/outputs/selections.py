"""Integers that a reference derives from floats: indices, counts, codes and comparisons.

They are exact but for near ties among the floats behind them. Which answers a tie allows is found
by moving the inputs as far as the kernel's rounding could, and seeing what the reference says.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optest.judging.comparison import JUMP_MARGIN
from optest.judging.oracle import is_wide
from optest.judging.sensitivity import JUMP_PAIRS, JUMP_REACH, NUDGE, Sensitivity
from optest.judging.statistics import finite_or_zero
from optest.model.rounding import NDArray, format_of, widen
from optest_kernels.core.dtypes import DType, is_floating

DRAWS = 64  # they miss one member of a five-way tie less than once in a million times
CROWDED = 5  # different answers at one place; so many may not all show in the draws
REACH_STEP = 4.0  # ratio between the reaches that are tried
FLAT = 0.25  # a value is saturated if inputs must move by this share of themselves to change it
RESPONSE_SAMPLES = 4
# Factors at which float64 ties values as a narrower format does at 1: by rounding and underflow.
SATURATING = (2.0**-42, 2.0**6)


def integer_jumps(reference: Sensitivity, roundoff: float, keep_ties: bool) -> Iterator[NDArray]:
    """How far each integer jumps within reach of the kernel's rounding: ever better estimates."""
    found = np.zeros(reference.value.shape)
    for _ in range(JUMP_PAIRS if reference.floating else 0):
        moves = _moves(reference, JUMP_REACH * roundoff, keep_ties)
        for sign in 1, -1:
            found = np.maximum(found, np.abs(reference.change(_moved(reference, moves, sign))))
        yield found


def _moves(reference: Sensitivity, reach: float, keep_ties: bool = False) -> dict[int, NDArray]:
    moves, frequency = {}, reference.rng.uniform(1e3, 1e4)
    for i in reference.floating:
        x = finite_or_zero(widen(reference.inputs[i]))
        if keep_ties:  # a function of the value, so that equal values move together
            moves[i] = reach * x * np.sin(frequency * sum(np.frexp(x)))
        else:  # no relative error parts tied zeros, so they move as the smallest value does
            size = np.where(x, x, np.abs(x[x != 0]).min(initial=1))
            moves[i] = reach * size * reference.roundings(x.shape)
    return moves


def _moved(reference: Sensitivity, moves: dict[int, NDArray], sign: int = 1) -> dict[int, NDArray]:
    return {i: widen(reference.inputs[i]) + sign * move for i, move in moves.items()}


def _repeated(indices: NDArray, axis: int) -> NDArray:
    """Where an index has already occurred along the axis."""
    order = np.argsort(indices, axis, kind="stable")
    again = np.diff(np.take_along_axis(indices, order, axis), axis=axis, prepend=-1) == 0
    repeated = np.empty(indices.shape, bool)
    np.put_along_axis(repeated, order, again, axis)
    return repeated


def _sources(reference: Sensitivity) -> list[tuple[NDArray, int]]:
    """Each input, with an axis, whose shape suggests that the indices count along that axis."""
    shape, found = reference.shape, []
    for x in (reference.inputs[i] for i in reference.floating):
        for axis in reversed(range(x.ndim)):
            others = x.shape[:axis] + x.shape[axis + 1 :]
            if others == (shape[:axis] + shape[axis + 1 :] if len(shape) == x.ndim else shape):
                found.append((x, axis))
    return found


def _extent(reference: Sensitivity) -> int:
    """An upper bound on the number of elements to choose from."""
    lengths = [x.shape[axis] for x, axis in _sources(reference)]
    if max(lengths, default=0) > reference.outputs[reference.position].max():
        return int(max(lengths))
    return int(np.iinfo(np.intp).max)


def _is_index(reference: Sensitivity, picks: NDArray) -> NDArray:
    return np.asarray((picks >= 0) & (picks < _extent(reference)))


def _picked(reference: Sensitivity, indices: NDArray) -> Iterator[NDArray]:
    """The elements that rows of `indices` name, under each reading that the shapes allow."""
    for x, axis in _sources(reference):
        if indices.min() >= 0 and indices.max() < x.shape[axis]:
            chosen = np.asarray(reference.chosen)
            # Flat, since NumPy 2.4 unravels a long column wrongly.
            place = [
                at.reshape(chosen.shape)
                for at in np.unravel_index(chosen.ravel(), reference.shape or 1)
            ]
            after = axis + (len(reference.shape) == x.ndim or x.ndim == 1)
            yield widen(x[(*place[:axis], indices, *place[after:])])


@dataclass(frozen=True, eq=False)
class Selection:
    """One integer output, and what its answer on the given inputs shows it to be."""

    given: Sensitivity  # of the whole output
    dtypes: tuple[DType, ...]  # of all the kernel's outputs
    roundoff: float  # of the values that the kernel compares

    @cached_property
    def selects(self) -> bool:
        """Whether it holds indices of elements, among which ties may be broken in any way."""
        answer = self.given.outputs[self.given.position]
        if answer.dtype.kind not in "iu" or not self.given.floating or not answer.size:
            return False
        if self._distinct_axes or self._partner is not None:
            return True
        # Among equal values argmax() takes an end, by rule. A k-th value lands in between.
        if not (self._is_reduced and _sources(self.given)):
            return False
        return bool(((self._when_tied > 0) & (self._when_tied < _extent(self.given) - 1)).all())

    @property
    def has_tie_rule(self) -> bool:
        """Comparisons and a lone argmax() must treat exact ties as their reference does."""
        return self.given.outputs[self.given.position].dtype.kind == "b" or self._is_reduced

    def repeats(self, actual: NDArray, expected: NDArray) -> NDArray:
        """Where an index occurs again along an axis on which the reference's never do."""
        found = np.zeros(actual.shape, bool)
        for axis in self._distinct_axes if actual.ndim == len(self.given.shape) else ():
            if not _repeated(expected, axis).any():
                found |= _repeated(actual, axis)
        return found

    def unexplained(self, reference: Sensitivity, actual: NDArray, lenient: bool) -> NDArray:
        """Where no tie accounts for an index that differs from the reference's."""
        expected = reference.outputs[reference.position]
        differing = np.flatnonzero(actual != expected)
        reference = replace(reference, chosen=differing)
        picks, reach = reference.choose(actual), self._reaches(reference, lenient)
        wrong = ~(_is_index(reference, picks) & (reach >= FLAT))
        while (pending := wrong & (reach > 0)).any():
            # The shortest reach first: what that explains, any longer one does too.
            shortest = reach[pending].min()
            among = replace(reference, chosen=differing[pending])
            wrong[pending] = ~self._is_tied(among, actual, min(shortest, FLAT))
            reach[reach <= shortest] = 0
        found = np.zeros(actual.shape, bool)
        found.reshape(-1)[differing] = wrong
        return found

    def _reaches(self, reference: Sensitivity, lenient: bool) -> NDArray:
        """How far the inputs may move, relatively, before the compared value changes by more
        than the kernel can resolve. That is far where it saturates or underflows."""
        least = JUMP_REACH * self.roundoff
        reach = np.full(reference.value.shape, least)
        if self._partner is not None and reference.outputs[self._partner].shape == reference.shape:
            values = replace(reference, position=self._partner)
            draws = (_moved(values, _moves(values, NUDGE)) for _ in range(RESPONSE_SAMPLES))
            response = np.max([np.abs(values.change(moved)) for moved in draws], axis=0) / NUDGE
            underflow = format_of(self.dtypes[self._partner]).smallest_normal
            needed = (least * np.abs(values.value) + underflow) / response / 2
            steps = np.ceil(np.log(np.nan_to_num(needed / least, nan=np.inf)) / np.log(REACH_STEP))
            reach = np.minimum(least * REACH_STEP ** np.maximum(steps, 0), FLAT)
        else:  # the values are not returned, but they saturate in the reference too, if later
            for factor in SATURATING:
                scaled = {i: reference.scaled(i, factor) for i in reference.floating}
                if reference.whole().change(scaled).any():
                    reach[:] = FLAT if lenient else least * REACH_STEP
        return reach

    def _is_tied(self, reference: Sensitivity, actual: NDArray, reach: float) -> NDArray:
        """Whether the reference itself can be brought to pick each index. In a crowded tie the
        draws may miss it, so there it is enough to be among the tied elements."""
        picks, answers = reference.choose(actual), [reference.value]
        tied = np.zeros(picks.shape, bool)
        while len(answers) <= DRAWS and not tied.all():
            answers.append(reference.at(_moved(reference, _moves(reference, reach))))
            tied |= answers[-1] == picks
            if len(answers) % (2 * CROWDED) == 0 and not tied.all():
                tied |= self._in_crowd(reference, np.array(answers), picks, reach)
        return tied

    def _in_crowd(
        self, reference: Sensitivity, answers: NDArray, picks: NDArray, reach: float
    ) -> NDArray:
        answers = np.where(np.isnan(answers), reference.value, answers)
        crowded = np.count_nonzero(np.diff(np.sort(answers, 0), axis=0), axis=0) + 1 >= CROWDED
        crowded &= _is_index(reference, picks)
        for elements in _picked(reference, np.vstack([answers, picks * crowded]).astype(np.intp)):
            sizes = np.maximum(np.abs(elements), np.abs(elements[0]))
            equal = np.abs(elements - elements[0]) <= 2 * reach * sizes
            if equal[:-1].all():  # this input's own ties account for every answer
                return np.asarray(crowded & equal[-1])
        span = np.abs(answers - reference.value).max(0)
        return np.asarray(crowded & (np.abs(picks - reference.value) <= JUMP_MARGIN * span))

    @cached_property
    def _when_tied(self) -> NDArray:
        """The answer when all the values are equal."""
        ones = {i: np.ones(self.given.inputs[i].shape) for i in self.given.floating}
        return self.given.at(ones).reshape(self.given.shape)

    @cached_property
    def _distinct_axes(self) -> list[int]:
        """Rows may pick different indices by chance, but not when they are all the same."""
        answers = self.given.value.reshape(self.given.shape), self._when_tied
        return [
            axis
            for axis, length in enumerate(self.given.shape)
            if length > 1 and all((x >= 0).all() and not _repeated(x, axis).any() for x in answers)
        ]

    @cached_property
    def _partner(self) -> int | None:
        """The output that holds the selected values."""
        given = self.given
        fewer = any(given.inputs[i].size > given.value.size for i in given.floating)
        for k, output in enumerate(given.outputs if fewer or self._distinct_axes else ()):
            if is_wide(output) and is_floating(self.dtypes[k]) and output.shape == given.shape:
                return k
        return None

    @property
    def _is_reduced(self) -> bool:
        ranks = [self.given.inputs[i].squeeze().ndim for i in self.given.floating]
        return self.given.outputs[self.given.position].squeeze().ndim < max(ranks, default=0)
