"""Finds which axes of an operator's inputs can change size, and which must change together."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from optest.frontends.operators.call import OperatorCall, as_tuple
from optest.model.rounding import widen
from optest_kernels.core.dtypes import Array, Shape, is_floating

Axis: TypeAlias = tuple[int, int]  # an input's position, and an axis of that input
Dimension: TypeAlias = frozenset[Axis]  # axes that share one size, such as a matmul's K

_MOST_GROUPINGS = 64  # tried per axis; batch norm's five operands need 31


def dimensions(trial: OperatorCall) -> list[Dimension]:
    """In the order of the first input's axes, then the others'. Fixed axes are left out."""
    shapes = shapes_of(trial)
    free = [(at, axis) for at, shape in enumerate(shapes) for axis in range(len(shape))]
    found = []
    while free:
        leader, *free = free
        size = shapes[leader[0]][leader[1]]
        equal = [(at, axis) for at, axis in free if shapes[at][axis] == size]
        for group in itertools.islice(_groupings(leader, equal, shapes), _MOST_GROUPINGS):
            # Doubling keeps a size divisible by whatever divided it.
            if accepts(trial, resized(shapes, group, max(2 * size, 2))):
                found.append(group)
                free = [axis for axis in free if axis not in group]
                break
    return found


def shapes_of(trial: OperatorCall) -> list[Shape]:
    return [x.shape for x in trial.arrays]


def size_of(shapes: Sequence[Shape], dimension: Dimension) -> int:
    at, axis = min(dimension)
    return shapes[at][axis]


def resized(shapes: Sequence[Shape], dimension: Dimension, size: int) -> list[Shape]:
    return [
        tuple(size if (at, axis) in dimension else n for axis, n in enumerate(shape))
        for at, shape in enumerate(shapes)
    ]


def accepts(trial: OperatorCall, shapes: Sequence[Shape]) -> bool:
    """Whether the operator takes inputs of these shapes: its plan says, or else its reference."""
    stand_ins = trial.with_arrays(
        [
            np.broadcast_to(x.dtype.type(is_floating(x.dtype)), shape)  # 1.0, or the index 0
            for x, shape in zip(trial.arrays, shapes, strict=True)
        ]
    )
    return _is_planned(stand_ins) if trial.op.plan else _reference(stand_ins) is not None


def answers(trial: OperatorCall) -> tuple[Array, ...] | None:
    """The reference's outputs, or None if the operator refuses these inputs."""
    return _reference(trial) if _is_planned(trial, with_values=True) else None


def describe_shapes(trial: OperatorCall) -> str:
    slots = zip(trial.op.inputs, trial.inputs, strict=True)
    return ", ".join(f"{slot} {x.shape}" for slot, x in slots if x is not None)


def _groupings(leader: Axis, equal: list[Axis], shapes: Sequence[Shape]) -> Iterator[Dimension]:
    def from_the_end(axis: Axis) -> int:
        return len(shapes[axis[0]]) - axis[1]

    # First the axes that broadcasting lines up: a reference would let one of them change alone,
    # and then ask the kernel for a broadcast that it never promised.
    yield frozenset([leader, *(x for x in equal if from_the_end(x) == from_the_end(leader))])
    for count in range(len(equal) + 1):
        for others in itertools.combinations(equal, count):
            yield frozenset([leader, *others])


def _is_planned(trial: OperatorCall, *, with_values: bool = False) -> bool:
    try:
        plan = trial.call.plan
        if with_values and trial.op.check_values:
            trial.op.check_values(plan, *trial.inputs)
    except (TypeError, ValueError):
        return False
    return True


def _reference(trial: OperatorCall) -> tuple[Array, ...] | None:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return tuple(map(np.asarray, as_tuple(trial.reference(*map(widen, trial.arrays)))))
    except Exception:  # a user's reference may refuse in any way it likes
        return None
