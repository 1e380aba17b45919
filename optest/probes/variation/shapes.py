"""Other sizes and ranks, for `vary`. Small calls come before large ones, and again after them."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from optest.judging.oracle import Arrays
from optest.model.case import Case, Depth
from optest_kernels.core.dtypes import Shape

from .calls import (
    MOST_ELEMENTS,
    Drawn,
    OutputRange,
    Variation,
    Variations,
    answers,
    elements,
    shapes_of,
    varied,
)
from .copies import PERIOD, Copies
from .dimensions import Geometry
from .effort import Effort
from .pace import Pace, seconds_since
from .resizing import Dimension, integers_in, resized, size_of
from .sizes import Sizes

# Vector and block widths are powers of two, so a size beside one stands beside many. 96 is a
# multiple of the widest vector, but no power of two. The mixed calls try the sizes in between.
_SHORT = (1, 3, 17, 96, 256, 321)
# Well past a block of 1,024 threads, so that a lost tail shows in a sum; past where a 16-bit sum
# stalls; past a 16-bit index or grid.
_LONG = (1409, 4097, 65601)
# Elements of one array: past where float32 counts exactly, and past what the usual grids cover.
_HUGE = (2**24, 2**22, 2**20)
_HUGE_SHARE = 1.25  # of the plain probes' work, that the one huge call may take
_COPIED = {False: 0.2, True: 0.4}  # the work of an element of a copy; True is backward
_SHORTER_THAN_A_WARP = 5
_FOR_LONG_ROWS = ("negative", "ties", "nan", "infinities", "selections")
_SPECIAL = ("nan", "infinity")  # their calls are many, so a varied call gets a sample
_FOR_SHORT_ROWS = ("negative", "hundreds")
# The probes that show how an array's last elements, and the padding after them, are treated.
_FOR_TAILS = (
    *("unaligned", "poison", "negative", "positive", "ties", "small", "hundreds", "large"),
    *("very_negative", "offset", "spike", "dip", "integers"),
)
_ALL_AT_ONCE = (1, 33, 130)  # for every dimension together
_AWKWARD_ELEMENTS = 2**13  # or twice the given ones; beyond it the other dimensions stay as given
_FEW_SIZES = 32  # a list of allowed sizes up to this long is tried whole
_LONGEST_AWKWARD = 64
_USUAL_ELEMENTS = 2**12  # of all inputs; other dimensions are shortened beyond this
_ALL_AT_ONCE_ELEMENTS = 2**16  # the outer dimensions stay as given beyond this
_SLOWEST_HUGE_CALL = 0.5  # seconds; one that would take the kernel longer is not made


class ShapeSearch:
    def __init__(
        self,
        geometry: Geometry,
        output_range: OutputRange,
        effort: Effort,
        rng: np.random.Generator,
    ) -> None:
        self._geometry, self._output_range, self._rng = geometry, output_range, rng
        self._case, self.sizes, self._effort = geometry.resizer.case, Sizes(geometry), effort
        self._given = shapes_of(self._case)
        self._seen = [self._given]
        self._is_declared = self._case.search.declares_shapes
        self._copied = _COPIED[self._case.gradient is not None]
        self._seconds = 0.0  # that the reference took on the latest call
        self._made: Variation | None = None  # the latest call
        self._paces: defaultdict[Dimension, Pace] = defaultdict(lambda: Pace(effort))
        self._batches: dict[Dimension, float] = {}  # with the kernel's seconds for each element
        # What the calls so far have shown, for the mixed calls to go by.
        self.taken: defaultdict[Dimension, set[int]] = defaultdict(set)  # sizes, by the kernel
        self.refused: set[Dimension] = set()  # at some size but 0, by the kernel
        self.are_independent = True  # the reference took every size of each, whatever the others'

    def variations(self) -> Variations:
        dimensions = self._geometry.dimensions
        for size in _SHORT:
            for dimension in dimensions:
                if not (yield from self._try_size(dimension, size)):
                    self.are_independent &= size == size_of(self._given, dimension)
        for dimension in dimensions:
            listed = self._case.search.sizes.get(self._geometry.name(dimension), ())
            for size in listed if len(listed[: _FEW_SIZES + 1]) <= _FEW_SIZES else ():
                yield from self._try_size(dimension, size)
            if dimension in self.refused:  # it may take multiples of its given size
                yield from self._try_size(dimension, 2 * size_of(self._given, dimension))
        yield from self._together()
        for other in () if self._is_declared else self._other_ranks():
            yield self._variation(other)
        yield from self._empty()
        for dimension in dimensions:
            yield from self._try_long(dimension)
        if len(self._seen) > 1:
            yield Variation(varied(self._case), "the first shapes again, after larger ones", True)

    def huge(self, spare: float) -> Variations:
        """One call, as large as `spare` work pays for, along its first batch axis."""
        for dimension, seconds in list(self._batches.items())[:1]:
            copies = self._copies(self._given, dimension) if spare > 0 else None
            for size in _HUGE if copies else ():
                assert copies is not None
                count = size // max(copies.sizes) + 2 | 1
                total = count * sum(copies.sizes)
                is_cheap = self._copied * total <= min(spare, _HUGE_SHARE * self._effort.plain)
                if is_cheap and seconds * total <= _SLOWEST_HUGE_CALL:
                    self._effort.spent += self._copied * total
                    yield copies.variation(count)
                    return

    def _together(self) -> Variations:
        dimensions = self._geometry.dimensions
        for size in _ALL_AT_ONCE:
            shapes = self._given
            for dimension in reversed(dimensions):
                larger = self.sizes.at(shapes, dimension, size)
                if elements(larger) <= _ALL_AT_ONCE_ELEMENTS:
                    shapes = larger if self._is_real_size(larger, dimension) else shapes
            yield from self._try(shapes)
        for first, second in list(combinations(dimensions, 2))[-1:]:  # as many elements as given
            swapped = self.sizes.at(self._given, first, size_of(self._given, second))
            swapped = self.sizes.at(swapped, second, size_of(self._given, first))
            if self._is_real_size(swapped, first) and self._is_real_size(swapped, second):
                yield from self._try(swapped)
        # A tail has its own code, which needs the probes too. So has a row shorter than a vector.
        for drawn, probes in (self.awkward(), _FOR_TAILS), (self._short(), _FOR_SHORT_ROWS):
            for depth, names in ((Depth.FULL, probes), (Depth.VARIED, _SPECIAL)) if drawn else ():
                assert drawn is not None
                yield replace(self._variation(varied(drawn[0], depth), drawn[1]), probes=names)

    def _empty(self) -> Variations:
        """Where the answer is not empty too, as that of a product over no terms is not."""
        for dimension in self._geometry.dimensions:
            drawn = self._drawn(self.sizes.at(self._given, dimension, 0))
            if drawn and not size_of(shapes_of(drawn[0]), dimension):
                variation = self._variation(varied(drawn[0]), drawn[1])
                if (yield replace(variation, is_declared=False)):
                    self.taken[dimension].add(0)

    def awkward(self) -> Drawn | None:
        """The call with each dimension at an odd size near the given one.

        Each gains more than the one before it, so that equal sizes part.
        """
        steps = []
        for rank, dimension in enumerate(self._geometry.dimensions):
            even = min(size_of(self._given, dimension), _LONGEST_AWKWARD) // 2 * 2
            steps.append((dimension, max(even + 2 * rank + 1, 3)))
        return self._stepped(steps, max(2 * elements(self._given), _AWKWARD_ELEMENTS))

    def _short(self) -> Drawn | None:
        longer = (
            x for x in self._geometry.dimensions if size_of(self._given, x) > _SHORTER_THAN_A_WARP
        )
        return self._stepped([(x, _SHORTER_THAN_A_WARP) for x in longer], elements(self._given))

    def _stepped(self, steps: Sequence[tuple[Dimension, int]], most: int) -> Drawn | None:
        """With each of these sizes that is valid, and that keeps within so many elements."""
        shapes = self._given
        for dimension, size in steps:
            other = self.sizes.at(shapes, dimension, size)
            if elements(other) <= most and (
                self.are_independent or self._geometry.resizer.accepts(other)
            ):
                shapes = other
        return self._drawn(shapes) if shapes != self._given else None

    def _thinned(self, dimension: Dimension, size: int) -> list[list[Shape]]:
        """With the other dimensions short if need be. A kernel may refuse that, since it often
        has a fixed last axis, so there follow shapes with more of them as given."""
        shapes = self.sizes.at(self._given, dimension, size)
        others = [each for each in self._geometry.dimensions if each != dimension]
        outer = [x for x in others if all(axis + 1 < len(shapes[at]) for at, axis in x)]
        others.sort(key=lambda each: each not in outer)
        found = [self.sizes.thinned(shapes, x, _USUAL_ELEMENTS) for x in (others, outer, [])]
        if size == _LONG[-1]:  # the shorter calls have shown that the rows keep apart
            single = found[0]
            for other in (x for x in outer if 1 in self.taken[x]):
                single = self.sizes.at(single, other, 1)
            found.insert(0, single)
        return [each for at, each in enumerate(found) if each not in found[:at]]

    def _try_size(self, dimension: Dimension, size: int) -> Generator[Variation, bool, bool]:
        is_refused = False
        for shapes in self._thinned(dimension, size):
            is_real = self._is_real_size(shapes, dimension)
            is_taken = (yield from self._try(shapes, size)) if is_real else None
            if is_taken:
                assert self._made is not None
                self._paces[dimension].add(size, self._made, self._seconds)
                self.taken[dimension].add(size)
                return True
            is_refused |= is_taken is not None
        self.refused |= {dimension} if is_refused and size < _LONG[0] else set()
        return False

    def _try_long(self, dimension: Dimension) -> Variations:
        for size in _LONG:
            if size == _LONG[-1] and (yield from self._try_copies(dimension)):
                return
            pace, is_longest = self._paces[dimension], size == _LONG[-1]
            if not pace.allows(size, is_longest=is_longest):
                yield from pace.timed_again()
            if not pace.allows(size, is_longest=is_longest):
                self._effort.too_slow.append(f"{self._geometry.name(dimension)} from {size}")
                return
            if not (yield from self._try_size(dimension, size)):
                return

    def _try_copies(self, dimension: Dimension) -> Generator[Variation, bool, bool]:
        """The longest size of a batch axis. False if copies cannot stand in for that call."""
        latest = self._seen[-1]
        thinnest = self._thinned(dimension, _LONG[-1])[0]
        if not (copies := self._copies(latest if self.refused else thinnest, dimension)):
            return False
        count = -(-_LONG[-1] // size_of(shapes_of(copies.small), dimension))
        total = count * sum(copies.sizes)
        if total <= _HUGE[-1]:
            self._batches[dimension] = self._paces[dimension].kernel_seconds_per_element()
            gradient = self._case.gradient
            if gradient and set(gradient.wrt) - {at for at, _ in dimension}:
                return False  # a weight's gradient sums over the batch, so it has no copies
            self._effort.spent += self._copied * total
            yield copies.variation(count)
        return None not in copies.axes  # nor has a total over the batch

    def _copies(self, shapes: Sequence[Shape], dimension: Dimension) -> Copies | None:
        if self._geometry.name(dimension) in self._case.search.sizes:
            return None
        drawn = self._drawn(self.sizes.at(shapes, dimension, PERIOD))
        return drawn and Copies.of(self._geometry.resizer, self._output_range, dimension, drawn)

    def _is_real_size(self, shapes: Sequence[Shape], dimension: Dimension) -> bool:
        return self._geometry.resizer.is_real_size(dimension, size_of(shapes, dimension), shapes)

    def _try(self, shapes: list[Shape], size: int = 0) -> Generator[Variation, bool, bool | None]:
        """Returns whether the kernel took the call, or None if it was not made. `size` is that of
        the dimension which is being tried."""
        if shapes in self._seen or elements(shapes) > MOST_ELEMENTS:
            return None
        self._seen.append(shapes)
        same_sign = size >= _LONG[1]
        # Backward, only grad_out gets one sign. Inputs of one sign make a gradient cancel, and
        # then magnify the rounding of whatever a right kernel saved in 16 bits.
        drawn = self._drawn(shapes, same_sign and self._case.gradient is None)
        if drawn is None and same_sign:  # sums of one sign may not fit the dtype
            drawn, same_sign = self._drawn(shapes), False
        if drawn is None:
            return None
        variation = self._variation(varied(drawn[0], positive_grad_out=same_sign), drawn[1])
        # A row of several blocks has code that merges them, with its own handling of ties and NaN.
        is_probed = size == _LONG[0] and self._case.gradient is None
        self._made = replace(variation, probes=_FOR_LONG_ROWS * is_probed)
        return (yield self._made)

    def _drawn(self, shapes: Sequence[Shape], same_sign: bool = False) -> Drawn | None:
        start = time.process_time()
        drawn = self._geometry.resizer.drawn(shapes, self._rng, same_sign=same_sign)
        self._seconds = seconds_since(start)
        return drawn if drawn and self._output_range.admits(drawn[1]) else None

    def _variation(self, case: Case, answer: Arrays | None = None) -> Variation:
        changed = integers_in(case).items() - integers_in(self._case).items()
        scalars = "".join(
            f", {name}={case.scalar_values[name]}" for name in sorted({k[0] for k, _ in changed})
        )
        return Variation(case, case.describe_shapes() + scalars, self._is_declared, answer)

    def _other_ranks(self) -> Iterator[Case]:
        """A leading axis split in two, added and removed, where the reference takes it as a batch:
        its answer then holds the same values in the same order."""
        leading = next((x for x in self._geometry.dimensions if min(x)[1] == 0), None)
        if leading is None or any(axis for _, axis in leading):
            return
        sizes = self._geometry.resizer.followers.values()
        if any(len(extent) == 1 and extent[0] in leading for extent in sizes):
            return  # a kernel that is told its rows takes one axis of them
        arrays = {at for at, _ in leading}
        for size, axes in (6, (2, 3)), (1, ()), (6, (3, 1, 2)):
            flat = self._drawn(resized(self._given, leading, size))
            if flat is not None and (other := _reshaped(*flat, arrays, axes)):
                yield varied(other)
        # Where the leading axis is no batch, as the rows of a matrix are not, all arrays get one.
        stacked = self._case.with_inputs([np.stack([x, x]) for x in self._case.inputs])
        movable = {at for x in self._geometry.dimensions for at, _ in x}
        if (
            not sizes
            and len(movable) == len(self._given) > len(arrays)
            and _holds_values(stacked, answers(self._case), 2)
        ):
            drawn = (self._drawn(self._given) or (self._case,))[0]
            pairs = zip(self._case.inputs, drawn.inputs, strict=True)
            yield varied(self._case.with_inputs([np.stack(pair) for pair in pairs]))


def _reshaped(case: Case, answer: Arrays, arrays: set[int], leading: Shape) -> Case | None:
    inputs = [
        x.reshape((*leading, *x.shape[1:])) if at in arrays else x
        for at, x in enumerate(case.inputs)
    ]
    other = case.with_inputs(inputs)
    return other if max(x.ndim for x in inputs) and _holds_values(other, answer, 1) else None


def _holds_values(case: Case, expected: Arrays | None, copies: int) -> bool:
    """Whether the call is valid, and its answer is so many copies of the expected one."""
    outputs = answers(case)
    if outputs is None or expected is None or len(outputs) != len(expected):
        return False
    return all(
        y.size == copies * r.size and np.allclose(y.ravel(), np.tile(r.ravel(), copies))
        for y, r in zip(outputs, expected, strict=True)
    )
