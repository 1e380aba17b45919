"""Tables from which a kernel finds an element's offset, given its number along some axes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.dtypes import INT64, Array, Shape
from .. import cpu
from ..reductions import Run, other_axes, runs_of
from . import Buffer


class Walk(NamedTuple):
    """A reduction, as `groups` of `width` results that are neighbours in the input as well."""

    kept: Array  # locates a group
    reduced: Array  # locates a term within it
    groups: int
    width: int  # 1 if the innermost axis is reduced
    terms: int


@functools.lru_cache(maxsize=256)
def walk_of(shape: Shape, axes: tuple[int, ...]) -> Walk:
    kept, width = runs_of(shape, other_axes(shape, axes)), 1
    if kept and kept[-1].stride == 1:
        kept, width = kept[:-1], kept[-1].size
    reduced = runs_of(shape, axes)
    groups, terms = (math.prod(run.size for run in runs) for runs in (kept, reduced))
    return Walk(table(kept), table(reduced), groups, width, terms)


def table(runs: Sequence[Run]) -> Array:
    """The number of runs, then each size and stride from the innermost outwards."""
    runs = runs or [Run(1, 0)]
    return np.array([len(runs), *(number for run in reversed(runs) for number in run)], INT64)


@cpu.helper
def locate(runs: Buffer, number: int) -> tuple[int, int]:
    """The offset of an element, and how many remain from it to the end of the innermost run."""
    if runs[0] == 1:  # the usual case needs no division
        return number * runs[2], runs[1] - number
    offset, remaining = 0, runs[1] - number % runs[1]
    for run in range(runs[0]):
        number, index = divmod(number, runs[2 * run + 1])
        offset += index * runs[2 * run + 2]
    return offset, remaining
