"""Calls that differ from the given one in their shapes, their scalars or their indices.

The reference decides which calls are valid. Guesses only choose which of those to try.

positions, dimensions, links, sizes    what the arguments mean, and how they depend on each other
resizing, stock, reduction, copies     a call at other shapes
shapes, operator_shapes                the shapes that are tried with `vary`, and for every operator
scalars, regrouping, indices           the other values that are tried
mixing, effort, pace                   calls that change all of those at once; how many, how long
"""

from collections.abc import Collection
from functools import cached_property

from optest.model.case import Case

from .calls import OutputRange, Variation, Variations
from .dimensions import Geometry, geometry_of
from .effort import Effort
from .indices import index_variations, limit_variations, mask_variations
from .mixing import Mixer
from .operator_shapes import operator_shapes
from .positions import Positions, positions_in
from .reduction import reduced
from .regrouping import regrouped
from .resizing import integers_in
from .scalars import ScalarSearch
from .shapes import ShapeSearch

__all__ = ["VARIATIONS", "Effort", "OutputRange", "Variation", "Variations", "Varier", "reduced"]

VARIATIONS = ("shapes", "scalars", "indices")


class Varier:
    """Makes the variations of one call."""

    def __init__(
        self, case: Case, output_range: OutputRange, effort: Effort, wanted: Collection[str]
    ) -> None:
        self._case, self._output_range, self._effort = case, output_range, effort
        self._guessed = case.search.vary.intersection(wanted)

    def variations(self, name: str) -> Variations:
        return {"shapes": self._shapes, "scalars": self._scalars, "indices": self._indices}[name]()

    def last_variations(self) -> Variations:
        """Those that go by what the others have shown, and by the effort that is left."""
        shapes = self._shape_search if "shapes" in self._guessed else None
        choices = self._scalar_search.choices if "scalars" in self._guessed else []
        if shapes or choices:
            mixer = Mixer(self._geometry, self._output_range, shapes, choices, self._guessed)
            yield from shapes.huge(self._effort.left_after(mixer.fewest)) if shapes else ()
            yield from mixer.variations(self._effort)

    @cached_property
    def _positions(self) -> dict[int, Positions]:
        return positions_in(self._case, guess=bool(self._case.search.vary))

    @cached_property
    def _geometry(self) -> Geometry:
        return geometry_of(self._case, self._positions)

    @cached_property
    def _shape_search(self) -> ShapeSearch:
        rng = self._case.rng_for("shapes")
        return ShapeSearch(self._geometry, self._output_range, self._effort, rng)

    @cached_property
    def _scalar_search(self) -> ScalarSearch:
        case, sizes = self._case, set()
        if "scalars" in self._guessed and case.scalars:
            limits = {each.cap for each in self._positions.values() if each.is_sure}
            sizes = {name for name, n in integers_in(case).items() if n in limits}
            sizes |= self._geometry.resizer.followers.keys()
        return ScalarSearch(case, self._output_range, sizes)

    def _shapes(self) -> Variations:
        case, search = self._case, self._case.search
        if search.every_shape and not search.declares_shapes:
            yield from operator_shapes(case, self._output_range, case.rng_for("shapes"))
        if "shapes" in search.vary:
            yield from self._shape_search.variations()

    def _scalars(self) -> Variations:
        rng = self._case.rng_for("scalars")
        yield from self._scalar_search.variations(rng)
        if {"shapes", "scalars"} <= self._guessed and self._case.scalars:
            if self._scalar_search.choices and (awkward := self._shape_search.awkward()):
                yield from self._scalar_search.variations_of(awkward[0])
            yield from regrouped(
                self._geometry, self._output_range, self._scalar_search.choices, rng
            )

    def _indices(self) -> Variations:
        case, rng = self._case, self._case.rng_for("indices")
        yield from index_variations(case, self._output_range, self._positions, rng)
        if "indices" in case.search.vary:
            yield from mask_variations(case, self._output_range)
        if {"indices", "scalars"} <= case.search.vary:
            yield from limit_variations(case, self._output_range, self._positions, rng)
