"""The sizes that each dimension may take."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from optest_kernels.core.dtypes import Shape

from .calls import elements, shapes_of
from .dimensions import Geometry
from .resizing import Dimension, resized, size_of

_MOST_UNITS = 12  # divisors of the given size that are tried
_WORTHWHILE = 0.9  # of the elements, that may be left after a dimension is shortened
_SMALL = 8  # up to here a wanted size counts units, and beyond it elements


def nearest(allowed: Sequence[int] | None, size: int) -> int:
    """`allowed` is in ascending order; None allows any size."""
    if allowed is None:
        return size
    at = bisect.bisect(allowed, size)
    return min(allowed[max(at - 1, 0) : at + 1], key=lambda n: abs(n - size))


@dataclass(frozen=True, eq=False)
class Sizes:
    geometry: Geometry

    def near(self, dimension: Dimension, size: int) -> int:
        """The valid size that best stands for this one. An odd one stays an odd count of units."""
        allowed = self.geometry.resizer.case.search.sizes.get(self.geometry.name(dimension))
        if allowed is not None:
            return nearest(allowed, size)
        unit = self._units[dimension]
        return unit * (size if size <= _SMALL else max(size // unit, 1) | size % 2)

    def at(self, shapes: Sequence[Shape], dimension: Dimension, size: int) -> list[Shape]:
        return resized(shapes, dimension, self.near(dimension, size))

    def thinned(
        self, shapes: list[Shape], dimensions: Sequence[Dimension], target: int
    ) -> list[Shape]:
        """With these dimensions made short, one after the other, until few elements are left."""
        for dimension in dimensions:
            if elements(shapes) > target:
                least = min(self._least[dimension], size_of(shapes, dimension))
                thinner = resized(shapes, dimension, least)
                # To shorten what holds few elements, such as offsets, would only lose variety.
                shapes = thinner if elements(thinner) < _WORTHWHILE * elements(shapes) else shapes
        return shapes

    @cached_property
    def _units(self) -> dict[Dimension, int]:
        """What each must be a multiple of, as when channels come in groups."""
        resizer, units = self.geometry.resizer, {}
        shapes = shapes_of(resizer.case)
        for dimension in self.geometry.dimensions:
            given = size_of(shapes, dimension)
            divisors = [n for n in range(1, given + 1) if given % n == 0][:_MOST_UNITS]
            # Just above the given size, which is long enough for any window.
            trials = ((n, resized(shapes, dimension, n * ((given // n | 1) + 2))) for n in divisors)
            units[dimension] = next((n for n, each in trials if resizer.accepts(each)), 1)
        return units

    @cached_property
    def _least(self) -> dict[Dimension, int]:
        """A short size for each. It is not 1, which would turn an outer axis into an inner one."""
        resizer, least = self.geometry.resizer, {}
        shapes = shapes_of(resizer.case)
        for dimension in self.geometry.dimensions:
            given = size_of(shapes, dimension)
            short = (n for size in (2, 4, 8, 16) if (n := self.near(dimension, size)) < given)
            valid = (n for n in short if resizer.accepts(resized(shapes, dimension, n)))
            least[dimension] = next(valid, given)
            shapes = resized(shapes, dimension, least[dimension])
        return least
