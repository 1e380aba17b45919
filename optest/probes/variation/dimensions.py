"""Finds which axes of the inputs can change size, and which must change together."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from optest.model.arguments import Role
from optest.model.case import Case
from optest_kernels.core.dtypes import Shape

from .calls import accepts, shapes_of

Axis: TypeAlias = tuple[int, int]  # an input's position, and an axis of that input
Dimension: TypeAlias = frozenset[Axis]  # axes that share one size, such as a matmul's K

_MOST_GROUPINGS = 64  # tried per axis; batch norm's five operands need 31


def dimensions(case: Case) -> list[Dimension]:
    """In the order of the first input's axes, then the others'. Fixed axes are left out."""
    shapes = shapes_of(case)
    free = [
        (at, axis)
        for at, shape in enumerate(shapes)
        for axis in range(len(shape))
        if case.arguments[at].role is not Role.FIXED
    ]
    found = []
    while free:
        leader, *free = free
        size = shapes[leader[0]][leader[1]]
        equal = [(at, axis) for at, axis in free if shapes[at][axis] == size]
        for group in itertools.islice(_groupings(leader, equal, shapes), _MOST_GROUPINGS):
            # Doubling keeps a size divisible by whatever divided it.
            if accepts(case, resized(shapes, group, max(2 * size, 2))):
                found.append(group)
                free = [axis for axis in free if axis not in group]
                break
    return found


def size_of(shapes: Sequence[Shape], dimension: Dimension) -> int:
    at, axis = min(dimension)
    return shapes[at][axis]


def resized(shapes: Sequence[Shape], dimension: Dimension, size: int) -> list[Shape]:
    return [
        tuple(size if (at, axis) in dimension else n for axis, n in enumerate(shape))
        for at, shape in enumerate(shapes)
    ]


def _groupings(leader: Axis, equal: list[Axis], shapes: Sequence[Shape]) -> Iterator[Dimension]:
    def from_the_end(axis: Axis) -> int:
        return len(shapes[axis[0]]) - axis[1]

    # First the axes that broadcasting lines up: a reference would let one of them change alone,
    # and then ask the kernel for a broadcast that it never promised.
    yield frozenset([leader, *(x for x in equal if from_the_end(x) == from_the_end(leader))])
    for count in range(len(equal) + 1):
        for others in itertools.combinations(equal, count):
            yield frozenset([leader, *others])
