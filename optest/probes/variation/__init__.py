"""Calls that differ from the given one in their shapes, their scalars or their indices."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType

from optest.model.case import Case

from .calls import Variation
from .operator_shapes import operator_shapes

__all__ = ["VARIATIONS", "Variation"]


def _shapes(case: Case) -> Iterator[Variation]:
    if case.search.every_shape:
        yield from operator_shapes(case)


VARIATIONS: Mapping[str, Callable[[Case], Iterator[Variation]]] = MappingProxyType(
    {"shapes": _shapes}
)
