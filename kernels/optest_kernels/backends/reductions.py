"""How a reduction walks a dense array: the geometry that means, sums and their gradients share."""

import math
from collections.abc import Collection
from typing import NamedTuple

from ..core.dtypes import Shape


class Run(NamedTuple):
    """Neighbouring axes that are all kept or all reduced, merged into one."""

    size: int
    stride: int  # in elements


def runs_of(shape: Shape, axes: Collection[int]) -> tuple[Run, ...]:
    """The given axes of a dense array, outermost first, without those of size 1."""
    runs: list[Run] = []
    for axis in sorted(axes):
        size, stride = shape[axis], math.prod(shape[axis + 1 :])
        if runs and runs[-1].stride == size * stride:
            size *= runs.pop().size
        if size != 1:
            runs.append(Run(size, stride))
    return tuple(runs)


def other_axes(shape: Shape, axes: Collection[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(len(shape)) if axis not in axes)
