"""Finds axes that can only change together although their sizes differ."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice

from optest_kernels.core.dtypes import Shape

from .calls import shapes_of
from .positions import Axis
from .resizing import Dimension, Linked, Resizer, is_resizable, resized

_MOST_TRIES = 24  # for each axis that may be a base


def linked(
    resizer: Resizer, dimensions: Sequence[Dimension], integers: Collection[int]
) -> list[Dimension]:
    """Among the axes that are in none of the `dimensions`."""
    case, shapes = resizer.case, shapes_of(resizer.case)
    taken = {axis for dimension in dimensions for axis in dimension}
    left = [
        (at, axis)
        for at, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if is_resizable(case.arguments[at]) and (at, axis) not in taken and size > 1
    ]
    found: list[Dimension] = []
    for base in sorted(left, key=lambda axis: shapes[axis[0]][axis[1]]):
        size = shapes[base[0]][base[1]]
        for dimension in islice(_candidates(base, left, shapes), _MOST_TRIES * (base in left)):
            # The kernel may take an integer for any of these sizes, and it would not follow.
            is_told = any(shapes[at][axis] in integers for at, axis in dimension)
            if not is_told and resizer.accepts(resized(shapes, dimension, 2 * size)):
                left = [axis for axis in left if axis not in dimension]
                found.append(dimension)
                break
    return found


def _candidates(base: Axis, axes: Sequence[Axis], shapes: Sequence[Shape]) -> Iterator[Linked]:
    """The base with other axes that are a multiple of it, or one longer. The most come first."""
    size = shapes[base[0]][base[1]]
    rules = {axis: divmod(shapes[axis[0]][axis[1]], size) for axis in axes if axis != base}
    rules = {axis: rule for axis, rule in rules.items() if rule == (1, 1) or not rule[1]}
    counts = range(1, len(rules))
    for count in dict.fromkeys([len(rules), *counts]):
        for others in combinations(rules, count):
            if any(rules[axis] != (1, 0) for axis in others):
                dimension = Linked([base, *others])
                dimension.base, dimension.rules = base, {base: (1, 0), **rules}
                yield dimension
