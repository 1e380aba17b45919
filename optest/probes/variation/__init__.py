"""Calls that differ from the given one in their shapes, their scalars or their indices.

The reference decides which calls are valid. Guesses only choose which of those to try.

positions, dimensions, sizes    what the arguments mean, and how they depend on each other
resizing, reduction             a call at other shapes
shapes, operator_shapes         the shapes that are tried with `vary`, and for every operator
scalars, indices                the other values that are tried
"""

from functools import cached_property

import numpy as np

from optest.model.case import Case

from .calls import OutputRange, Variation, Variations
from .dimensions import Geometry, geometry_of
from .indices import index_variations, limit_variations, mask_variations
from .operator_shapes import operator_shapes
from .positions import positions_in
from .reduction import reduced
from .resizing import integers_in
from .scalars import scalar_variations
from .shapes import ShapeSearch

__all__ = ["VARIATIONS", "OutputRange", "Variation", "Variations", "Varier", "reduced"]

VARIATIONS = ("shapes", "scalars", "indices")


class Varier:
    """Makes the variations of one call."""

    def __init__(self, case: Case, output_range: OutputRange) -> None:
        self._case, self._output_range = case, output_range

    def variations(self, name: str) -> Variations:
        makers = {"shapes": self._shapes, "scalars": self._scalars, "indices": self._indices}
        return makers[name](self._case.rng_for(name))

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry_of(self._case)

    def _shapes(self, rng: np.random.Generator) -> Variations:
        search = self._case.search
        if search.every_shape and not (search.axis_names or search.sizes):
            yield from operator_shapes(self._case, self._output_range, rng)
        if "shapes" in search.vary:
            yield from ShapeSearch(self._geometry, self._output_range, rng).variations()

    def _scalars(self, rng: np.random.Generator) -> Variations:
        case, calls, longer, sizes = self._case, [self._case], [], set()
        if "scalars" in case.search.vary and case.scalars:
            resizer = self._geometry.resizer
            limits = {each.cap for each in resizer.positions.values() if each.is_sure}
            sizes = {*resizer.followers, *(k for k, n in integers_in(case).items() if n in limits)}
            if "shapes" in case.search.vary and "shapes" not in case.contract.skip_probes:
                search = ShapeSearch(self._geometry, self._output_range, rng)
                calls += filter(None, [search.awkward(), search.awkward(falling=True)])
                longer = search.longer()
        yield from scalar_variations(calls, longer, self._output_range, sizes, rng)

    def _indices(self, rng: np.random.Generator) -> Variations:
        positions = positions_in(self._case, guess="indices" in self._case.search.vary)
        yield from index_variations(self._case, self._output_range, positions, rng)
        if "indices" in self._case.search.vary:
            yield from mask_variations(self._case, self._output_range)
        if {"indices", "scalars"} <= self._case.search.vary:
            yield from limit_variations(self._case, self._output_range, positions, rng)
