"""Works out what an integer array points into, and draws other valid values for it.

Indices, lengths and offsets are only valid within some axis of another array. The reference shows
which: past that axis's size it raises, or its answer stops changing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import combinations
from typing import TypeAlias

import numpy as np

from optest.judging.oracle import Arrays, replaced
from optest.model import guesses
from optest.model.arguments import Argument, Role
from optest.model.case import Case
from optest.model.rounding import NDArray, value_range
from optest_kernels.core.dtypes import Shape

from .calls import answers, same, shapes_of

Axis: TypeAlias = tuple[int, int]  # an input's position, and an axis of that input
Extent: TypeAlias = tuple[Axis, ...]  # axes whose sizes are multiplied, as pages and slots are

_MOST_LIMITS = 12  # that are tried, smallest first
_TOP_SHARE = 0.75  # of draws that hold the highest index, which chance hardly hits on a long axis
_CUSTOMARY_SENTINELS = (-1, -100)  # an empty slot, and torch's ignore_index


class Kind(Enum):
    INDICES = auto()  # or lengths, each of which is bounded by itself
    OFFSETS = auto()  # they rise, and end at the limit
    SEGMENTS = auto()  # lengths that add up to the limit


@dataclass(frozen=True)
class Positions:
    kind: Kind
    extents: tuple[Extent, ...]  # the limit is the least of their sizes
    cap: int | None = None  # and at most this
    inclusive: bool = False  # the limit itself is valid, as a length
    is_sure: bool = True  # False: a cautious guess, which the reference did not confirm
    sentinels: tuple[int, ...] = ()  # valid values outside the range
    wraps: bool = False  # some of the given ones count from the end

    def limit(self, shapes: Sequence[Shape]) -> int:
        sizes = [size_of_extent(shapes, extent) for extent in self.extents]
        return min(sizes if self.cap is None else [*sizes, self.cap])

    def highest(self, argument: Argument, shapes: Sequence[Shape]) -> int:
        top = self.limit(shapes) - (self.kind is Kind.INDICES and not self.inclusive)
        ends = [top, value_range(argument.dtype)[1], *(argument.domain or ())[1:]]
        return int(min(ends))

    def is_unique(self, argument: Argument) -> bool:
        """Lengths and starts may repeat. Indices do only if the given ones do."""
        if argument.role is Role.INDICES:
            return argument.indices.unique
        is_length = self.inclusive and self.is_sure
        return not (is_length or guesses.repeats_within_rows(argument.values))

    def longest(self, values: NDArray) -> int | None:
        """The greatest length, which a kernel may also be told as a scalar. None for indices."""
        if self.kind is Kind.INDICES and not self.inclusive:
            return None
        return int((np.diff(values) if self.kind is Kind.OFFSETS else values).max(initial=0))

    def holds(self, argument: Argument, values: NDArray, shapes: Sequence[Shape]) -> bool:
        """Whether a part of the argument's values is still valid at these shapes."""
        top = self.highest(argument, shapes)
        if self.kind is Kind.INDICES:
            return bool(((values <= top) | (values == argument.indices.ignore)).all())
        if self.kind is Kind.SEGMENTS:
            return int(values.sum()) == top
        return values.size > 1 and values[0] == argument.values[0] and int(values[-1]) == top

    def drawn(
        self, argument: Argument, shape: Shape, shapes: Sequence[Shape], rng: np.random.Generator
    ) -> NDArray | None:
        """Valid values of this shape that keep the given ones' habits. None if there are none."""
        given, count, top = argument.values, math.prod(shape), self.highest(argument, shapes)
        if self.kind is not Kind.INDICES:
            return self._drawn_segments(given, count, top, rng)
        low = min(lowest(argument), top)
        if top < 0 or (self.is_unique(argument) and unique_run(argument, shape) > top - low + 1):
            return None
        if self.is_unique(argument):
            run = max(unique_run(argument, shape), 1)
            runs = [low + rng.choice(top - low + 1, run, False) for _ in range(count // run)]
            values = np.array(runs, np.int64).reshape(shape)
        else:
            values = np.asarray(rng.integers(low, top + 1, shape))
        if count and self.is_sure and rng.random() < _TOP_SHARE and not (values == top).any():
            values.flat[rng.integers(count)] = top
        if values.ndim == 1 and count and guesses.is_sorted_by_design(given):
            values.sort()
            values[0] = 0 if given[0] == 0 else values[0]
        if (negative := given[given < 0]).size:  # sentinels, as often as in the given ones
            chosen = rng.random(shape) < negative.size / given.size
            others = values - (top + 1) if self.wraps else rng.choice(negative, shape)
            values = np.where(chosen, others, values)
        return values.astype(given.dtype)

    def _drawn_segments(
        self, given: NDArray, count: int, total: int, rng: np.random.Generator
    ) -> NDArray | None:
        is_offsets = self.kind is Kind.OFFSETS
        lengths, first = (np.diff(given), int(given[0])) if is_offsets else (given, 0)
        segments, least = count - is_offsets, int(lengths.min(initial=1) > 0)
        if segments < 1 or (spare := total - first - least * segments) < 0:
            return None
        cuts = np.sort(rng.integers(0, spare + 1, segments - 1))
        return self.from_lengths(given, least + np.diff([0, *cuts, spare]))

    def from_lengths(self, given: NDArray, lengths: Sequence[int] | NDArray) -> NDArray:
        if self.kind is Kind.SEGMENTS:
            return np.array(lengths, given.dtype)
        return np.cumsum([int(given[0]), *lengths]).astype(given.dtype)


def size_of_extent(shapes: Sequence[Shape], extent: Extent) -> int:
    return math.prod(shapes[at][axis] for at, axis in extent)


def lowest(argument: Argument) -> int:
    """The least value for a draw. Zero may be special, as a length, so the given ones decide."""
    declared = math.ceil(max(argument.domain[0], 0)) if argument.domain else 0
    return max(declared, int(argument.role is not Role.INDICES and argument.values.min() > 0))


def unique_run(argument: Argument, shape: Shape) -> int:
    """Over how many elements no index may repeat: all, or those of a row."""
    used = argument.values[argument.values >= 0]
    return math.prod(shape if np.unique(used).size == used.size else shape[-1:])


def positions_in(case: Case, *, guess: bool, ask: bool = True) -> dict[int, Positions]:
    """By argument. `guess` takes in undeclared arrays; `ask` may call the reference."""
    found: dict[int, Positions] = {}
    for at, argument in enumerate(case.arguments):
        is_declared = argument.role in (Role.INDICES, Role.OFFSETS)
        may_be = guess and argument.role is Role.DATA and argument.dtype.kind in "iu"
        if argument.values.size and (is_declared or may_be):
            positions = _as_segments(case, at) or _as_indices(case, at, ask)
            found |= {at: positions} if positions else {}
    return found


def _extents(case: Case, at: int) -> Iterator[Extent]:
    for other, shape in enumerate(shapes_of(case)):
        axes = [(other, axis) for axis in range(len(shape)) if other != at]
        yield from ((axis,) for axis in axes)
        for start, stop in combinations(range(len(axes)), 2):
            if min(shape[start], shape[stop]) > 1:
                yield tuple(axes[start : stop + 1])


def _sized(case: Case, at: int, size: int) -> tuple[Extent, ...]:
    """The single axes of this size, or else the products."""
    shapes = shapes_of(case)
    found = [extent for extent in _extents(case, at) if size_of_extent(shapes, extent) == size]
    return tuple([extent for extent in found if len(extent) == 1] or found)


def _as_segments(case: Case, at: int) -> Positions | None:
    argument = case.arguments[at]
    values = argument.values
    if argument.role is Role.OFFSETS:
        extents = _sized(case, at, int(values[-1]))
        return Positions(Kind.OFFSETS, extents, None if extents else int(values[-1]))
    if argument.role is Role.INDICES or values.ndim != 1 or values.size < 2 or values.min() < 0:
        return None
    is_offsets = guesses.is_rising(values) and values[0] == 0
    kind, total = (Kind.OFFSETS, values[-1]) if is_offsets else (Kind.SEGMENTS, values.sum())
    axes = tuple(extent for extent in _sized(case, at, int(total)) if len(extent) == 1)
    return Positions(kind, axes) if axes else None


def _as_indices(case: Case, at: int, ask: bool) -> Positions | None:
    argument, shapes = case.arguments[at], shapes_of(case)
    rules, values = argument.indices, argument.values
    most = int(values.max(initial=0, where=values != rules.ignore))

    @cache
    def answer(value: int) -> Arrays | None:
        low, high = value_range(values.dtype)
        if not low <= value <= high:
            return None
        return answers(case.with_inputs(replaced(case.inputs, at, np.full_like(values, value))))

    sizes = {size_of_extent(shapes, extent) for extent in _extents(case, at)}
    sizes |= {each.value for each in case.scalars if type(each.value) is int}
    limits = [rules.limit] if rules.limit else sorted(n for n in sizes if n >= max(most, 1))
    limit = next((n for n in limits[:_MOST_LIMITS] if ask and _ends_at(n, answer)), None)
    ignored: tuple[int, ...] = () if rules.ignore is None else (rules.ignore,)
    if limit is not None:
        extents = _sized(case, at, limit)
        refuses_more = answer(limit) is not None and answer(limit + 1) is None
        # A label past the end matches nothing, as a negative one does. A length there takes all.
        is_length = answer(limit + 1) is not None and not same(answer(-1), answer(limit))
        inclusive = not rules.limit and (most == limit or refuses_more or is_length)
        positions = Positions(Kind.INDICES, extents, None if extents else limit, inclusive)
        if argument.role is not Role.INDICES:
            if (least := int(values.min())) < 0 and _wraps(least, limit, answer):
                return replace(positions, inclusive=False, wraps=True)
            ignored = _sentinels(case, at, limit, answer)
        return replace(positions, sentinels=ignored)
    if rules.limit:
        return Positions(
            Kind.INDICES, _sized(case, at, rules.limit), rules.limit, sentinels=ignored
        )
    if argument.role is not Role.INDICES and not guesses.may_be_positions(values):
        return None
    # Whichever axis they point into, they stay valid if they stay within every one that could be.
    extents = tuple(e for e in _extents(case, at) if size_of_extent(shapes, e) >= max(most, 1))
    inclusive = any(size_of_extent(shapes, extent) == most for extent in extents)
    cap = None if extents and not ask else most + (not inclusive)
    return Positions(Kind.INDICES, extents, cap, inclusive, is_sure=False, sentinels=ignored)


def _ends_at(limit: int, answer: Callable[[int], Arrays | None]) -> bool:
    inside, beyond = answer(limit - 1), answer(limit + 1)
    if inside is None:
        return False
    if beyond is None:  # but a neighbouring size may be the true limit
        return answer(limit) is None or not same(inside, answer(limit))
    stopped = same(beyond, answer(limit)) and same(beyond, answer(2 * limit + 3))
    return stopped and not same(inside, beyond)


def _wraps(negative: int, limit: int, answer: Callable[[int], Arrays | None]) -> bool:
    """Whether the reference counts a negative index from the end, and does not merely clamp it."""
    from_the_end = all(same(answer(n), answer(n + limit)) for n in (negative, -1, -limit))
    return from_the_end and not same(answer(-1), answer(0))


def _sentinels(
    case: Case, at: int, limit: int, answer: Callable[[int], Arrays | None]
) -> tuple[int, ...]:
    """The negative values to which the reference gives a meaning of their own."""
    values = case.inputs[at]
    named = [each.value for each in case.scalars if type(each.value) is int and each.value < 0]
    given = np.unique(values[values < 0])[:2].tolist()

    def is_meant(value: int) -> bool:
        # NumPy counts a negative index from the end, and a negative length selects as little as
        # zero does, whether or not the reference's author thought of it.
        accidents = (answer(value % limit), answer(max(limit + value, 0)), answer(0))
        return answer(value) is not None and not any(same(answer(value), x) for x in accidents)

    return tuple(dict.fromkeys([*given, *filter(is_meant, (*_CUSTOMARY_SENTINELS, *named))]))
