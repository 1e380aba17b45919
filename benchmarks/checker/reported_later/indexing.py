"""Gathers and sorting."""

import numpy as np

from benchmarks.checker.reported.report import (
    F32,
    integers,
    normal,
    report,
)

from .common import GITHUB, double, flat_read, need


def gather_elements(x, index, axis):
    need(-x.ndim <= axis < x.ndim and index.ndim == x.ndim, "bad axis or rank")
    others = [d for d in range(x.ndim) if d != axis % x.ndim]
    need(all(index.shape[d] == x.shape[d] for d in others), "index does not match x")
    return np.take_along_axis(*double(x), index, axis)


def gather(x, index, axis):
    need(-x.ndim <= axis < x.ndim, "bad axis")
    return np.take(*double(x), index, axis)


def sort(x, axis):
    return np.sort(*double(x), axis)


@report(
    GITHUB + "apache/tvm/issues/20217",
    F32,
    gather_elements,
    inputs=(normal(3, 8), integers(3, 4, below=8), 1),
    trigger=(normal(3, 4), integers(3, 4, low=-1, below=0), 1),
)
def gather_elements_raw_negative(bug, x, index, axis):
    """A negative index is used as an offset and reads what lies before its row."""
    coordinates = list(np.indices(index.shape))
    coordinates[axis] = index if bug else np.where(index < 0, index + x.shape[axis], index)
    offsets = 0
    for coordinate, size in zip(coordinates, x.shape, strict=True):
        offsets = offsets * size + coordinate
    return flat_read(x, offsets)


@report(
    GITHUB + "openvinotoolkit/openvino/pull/22039",
    F32,
    gather,
    inputs=(normal(4, 8, 6), 2, 1),
    trigger=(normal(4, 8, 6), -1, 1),
)
def gather_wraps_by_rank(bug, x, index, axis):
    """A negative scalar index has the rank added to it, not the length of the axis."""
    wrap = x.ndim if bug and np.ndim(index) == 0 else x.shape[axis]
    return np.take(x, np.where(index < 0, index + wrap, index), axis, mode="clip")


@report(
    GITHUB + "ml-explore/mlx/issues/882",
    F32,
    sort,
    inputs=(normal(4, 100), -1),
    trigger=(normal(32769), -1),
    note="Assumed: merging stops at runs of 32768 along the sorted axis.",
)
def sort_long_axis(bug, x, axis):
    """An axis of more than 32768 elements comes back only partly sorted."""
    if not bug:
        return np.sort(x, axis)
    runs = np.split(x, range(32768, x.shape[axis], 32768), axis)
    return np.concatenate([np.sort(run, axis) for run in runs], axis)
