"""Other sizes and ranks, for `vary`. Small calls come before large ones, and again after them."""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest.model.case import Case, Depth
from optest_kernels.core.dtypes import Shape

from .calls import OutputRange, Variation, Variations, answers, elements, shapes_of, varied
from .dimensions import Geometry
from .resizing import Dimension, integers_in, resized, size_of
from .sizes import Sizes

# Vector and block widths are powers of two, so a size beside one stands beside many. 48 is a
# multiple of the widest vector, but no power of two.
_SHORT = (1, 2, 3, 7, 17, 48, 65, 127, 256, 321)
# Well past a block of 1,024 threads, so that a lost tail shows in a sum; past
# where a 16-bit sum stalls; past a 16-bit index or grid.
_SHORTER_THAN_A_WARP = 5
_FEW_PROBES = ("negative", "hundreds", "ties", "nan")
_LONG = (1409, 4097, 65601)
_ALL_AT_ONCE = (1, 33, 130)  # for every dimension together
_AWKWARD_ELEMENTS = 2**13  # or twice the given ones; beyond it the other dimensions stay as given
_FEW_SIZES = 32  # a list of allowed sizes up to this long is tried whole
_LONGEST_AWKWARD = 64
_USUAL_ELEMENTS = 2**12  # of all inputs; other dimensions are shortened beyond this
_ALL_AT_ONCE_ELEMENTS = 2**16  # the outer dimensions stay as given beyond this
_MOST_ELEMENTS = 2**19  # of all inputs, and of all outputs
_STEEPEST = 3.0  # the power with which a cost may grow, as a factorisation's does
_SLOWEST_REFERENCE = 0.05  # seconds for one call; a size that would take longer is not tried


class ShapeSearch:
    def __init__(
        self, geometry: Geometry, output_range: OutputRange, rng: np.random.Generator
    ) -> None:
        self._geometry, self._output_range, self._rng = geometry, output_range, rng
        self._case, self._sizes = geometry.resizer.case, Sizes(geometry)
        self._given = shapes_of(self._case)
        self._seen = [self._given]
        self._is_declared = bool(self._case.search.axis_names or self._case.search.sizes)
        self._seconds = 0.0  # that the reference took on the latest call
        self._costs: defaultdict[Dimension, list[tuple[int, float]]] = defaultdict(list)

    def variations(self) -> Variations:
        dimensions = self._geometry.dimensions
        for size in _SHORT:
            for dimension in dimensions:
                yield from self._try_size(dimension, size)
        for dimension in dimensions:
            listed = self._case.search.sizes.get(self._geometry.name(dimension), ())
            for size in listed if len(listed[: _FEW_SIZES + 1]) <= _FEW_SIZES else ():
                yield from self._try_size(dimension, size)
        for size in _ALL_AT_ONCE:
            shapes = self._given
            for dimension in reversed(dimensions):
                if (
                    elements(larger := self._sizes.at(shapes, dimension, size))
                    <= _ALL_AT_ONCE_ELEMENTS
                ):
                    shapes = larger if self._is_real_size(larger, dimension) else shapes
            yield from self._try(shapes)
        if awkward := self.awkward():  # a tail has its own code, which needs every probe too
            yield self._variation(varied(awkward, Depth.FULL))
        if short := self._short():  # and so has a row that is shorter than one vector
            yield replace(self._variation(varied(short, Depth.FULL)), probes=_FEW_PROBES)
        for other in () if self._is_declared else self._other_ranks():
            yield self._variation(other)
        for dimension in dimensions:
            yield from self._try_long(dimension)
        if len(self._seen) > 1:
            yield Variation(varied(self._case), "the first shapes again, after larger ones", True)

    def awkward(self, *, falling: bool = False) -> Case | None:
        """The call with each dimension at an odd size near the given one.

        Each gains more than the one before it, or less if `falling`, so that equal sizes part.
        """
        shapes, dimensions = self._given, self._geometry.dimensions
        for rank, dimension in enumerate(dimensions[:: -1 if falling else 1]):
            even = min(size_of(shapes, dimension), _LONGEST_AWKWARD) // 2 * 2
            other = self._sizes.at(shapes, dimension, max(even + 2 * rank + 1, 3))
            is_cheap = elements(other) <= max(2 * elements(self._given), _AWKWARD_ELEMENTS)
            shapes = other if is_cheap and self._geometry.resizer.accepts(other) else shapes
        return self._drawn(shapes) if shapes != self._given else None

    def _short(self) -> Case | None:
        shapes = self._given
        for dimension in self._geometry.dimensions:
            other = self._sizes.at(shapes, dimension, _SHORTER_THAN_A_WARP)
            is_shorter = elements(other) < elements(shapes)
            shapes = other if is_shorter and self._geometry.resizer.accepts(other) else shapes
        return self._drawn(shapes) if shapes != self._given else None

    def longer(self) -> list[Case]:
        """For each dimension, the call with that alone a little longer."""
        given = self._given
        shapes = (
            self._sizes.at(given, x, size_of(given, x) + 3) for x in self._geometry.dimensions
        )
        return [case for case in map(self._drawn, shapes) if case]

    def _try_size(self, dimension: Dimension, size: int) -> Generator[Variation, bool, bool]:
        """With the other dimensions short if need be. A kernel may refuse that, since it often
        has a fixed last axis, so it is then asked again with more of them as given."""
        shapes = self._sizes.at(self._given, dimension, size)
        others = [each for each in self._geometry.dimensions if each != dimension]
        outer = [x for x in others if all(axis + 1 < len(shapes[at]) for at, axis in x)]
        others.sort(key=lambda each: each not in outer)
        for thinned in (
            self._sizes.thinned(shapes, x, _USUAL_ELEMENTS) for x in (others, outer, [])
        ):
            if self._is_real_size(thinned, dimension) and (
                yield from self._try(thinned, size >= _LONG[1])
            ):
                self._costs[dimension].append((size, self._seconds))
                return True
        return False

    def _try_long(self, dimension: Dimension) -> Variations:
        for size in _LONG:
            is_quick = _extrapolated(self._costs[dimension], size) <= _SLOWEST_REFERENCE
            if not (is_quick and (yield from self._try_size(dimension, size))):
                return

    def _is_real_size(self, shapes: Sequence[Shape], dimension: Dimension) -> bool:
        return self._geometry.resizer.is_real_size(dimension, size_of(shapes, dimension), shapes)

    def _try(
        self, shapes: list[Shape], same_sign: bool = False
    ) -> Generator[Variation, bool, bool]:
        """Returns whether the kernel took the call."""
        if shapes in self._seen or elements(shapes) > _MOST_ELEMENTS:
            return False
        self._seen.append(shapes)
        # Backward, only grad_out gets one sign. Inputs of one sign make a gradient cancel, and
        # then magnify the rounding of whatever a right kernel saved in 16 bits.
        case = self._drawn(shapes, same_sign and self._case.gradient is None)
        if case is None and same_sign:  # sums of one sign may not fit the dtype
            case, same_sign = self._drawn(shapes), False
        if case is None:
            return False
        return (yield self._variation(varied(case, positive_grad_out=same_sign)))

    def _drawn(self, shapes: Sequence[Shape], same_sign: bool = False) -> Case | None:
        start = time.process_time()
        drawn = self._geometry.resizer.drawn(shapes, self._rng, same_sign=same_sign)
        self._seconds = max(time.process_time() - start, 1e-6)
        if drawn is None or not self._output_range.holds(drawn[1]):
            return None
        return drawn[0] if 0 < elements([y.shape for y in drawn[1]]) <= _MOST_ELEMENTS else None

    def _variation(self, case: Case) -> Variation:
        changed = integers_in(case).items() - integers_in(self._case).items()
        scalars = "".join(
            f", {name}={case.scalar_values[name]}" for name in sorted({k[0] for k, _ in changed})
        )
        return Variation(case, case.describe_shapes() + scalars, self._is_declared)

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
        for size, axes in (6, (2, 3)), (1, ()), (3, (1, 3)):
            flat = self._drawn(resized(self._given, leading, size))
            if flat is not None and (other := _reshaped(flat, arrays, axes)):
                yield varied(other)
        # Where the leading axis is no batch, as the rows of a matrix are not, all arrays get one.
        stacked = self._case.with_inputs([np.stack([x, x]) for x in self._case.inputs])
        movable = {at for x in self._geometry.dimensions for at, _ in x}
        if (
            not sizes
            and len(movable) == len(self._given) > len(arrays)
            and _holds_values(stacked, self._case, 2)
        ):
            drawn = self._drawn(self._given) or self._case
            pairs = zip(self._case.inputs, drawn.inputs, strict=True)
            yield varied(self._case.with_inputs([np.stack(pair) for pair in pairs]))


def _extrapolated(costs: Sequence[tuple[int, float]], size: int) -> float:
    """Seconds at this size, from those at the last two. Attention's grow with its square."""
    if len(costs) < 2:
        return 0.0
    (shorter, quicker), (longer, slower) = costs[-2:]
    power = max(math.log(slower / quicker) / math.log(longer / shorter), 1.0)
    return float(slower * (size / longer) ** min(power, _STEEPEST))


def _reshaped(case: Case, arrays: set[int], leading: Shape) -> Case | None:
    inputs = [
        x.reshape((*leading, *x.shape[1:])) if at in arrays else x
        for at, x in enumerate(case.inputs)
    ]
    other = case.with_inputs(inputs)
    return other if max(x.ndim for x in inputs) and _holds_values(other, case, 1) else None


def _holds_values(case: Case, original: Case, copies: int) -> bool:
    """Whether the call is valid, and its answer is so many copies of the original's."""
    outputs, expected = answers(case), answers(original)
    if outputs is None or expected is None or len(outputs) != len(expected):
        return False
    return all(
        y.size == copies * r.size and np.allclose(y.ravel(), np.tile(r.ravel(), copies))
        for y, r in zip(outputs, expected, strict=True)
    )
