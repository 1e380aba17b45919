"""Right values in the wrong places: shifted, reversed or transposed."""

import itertools
from collections.abc import Iterator

import numpy as np

from optest_kernels.core.dtypes import FLOAT64, Array

from .evidence import Evidence, Finding, distinct, nearly_all

_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
_FEWEST = 4  # distinct values that must reappear elsewhere; fewer do so by chance
_MUCH_CLOSER = 0.1  # of the error; neighbours in smooth data are close anyway
_MOSTLY = 0.5  # of the wrong elements must have a source inside the array
_MOST_AXES_PERMUTED = 5  # 120 orders
_STRIDES = "strides are ignored, or axes are taken in the wrong order"


def misplaced(e: Evidence) -> Finding | None:
    for finding, source in _movements(e.index, e.wrong.shape):
        # What was shifted in from outside the array can be anything.
        inside = np.all(
            [(at >= 0) & (at < n) for at, n in zip(source, e.wrong.shape, strict=True)], 0
        )
        if inside.mean() < _MOSTLY:
            continue
        origin = tuple(at[inside] for at in source)
        explained = _explained(e, inside, origin)
        varied = distinct(e.all_expected[origin][explained].astype(FLOAT64)) >= _FEWEST
        if nearly_all(explained) and varied and not _has_rival(e, inside, origin):
            return finding
    return None


def _explained(e: Evidence, inside: Array, origin: tuple[Array, ...]) -> Array:
    """Which of the wrong values are those that belong at `origin`."""
    gap = np.abs(e.actual[inside] - e.all_expected[origin].astype(FLOAT64))
    return gap <= _MUCH_CLOSER * np.abs(e.error[inside])


def _has_rival(e: Evidence, inside: Array, origin: tuple[Array, ...]) -> bool:
    """Whether the values one step further would do about as well, as where many rows are equal.

    That they reappear at `origin` then says nothing of how they moved.
    """
    for axis, size in enumerate(e.wrong.shape):
        moved = (origin[axis] != e.index[axis][inside]).any()
        beside = (*origin[:axis], (origin[axis] + 1) % size, *origin[axis + 1 :])
        if moved and size > 1 and _explained(e, inside, beside).mean() > _MOSTLY:
            return True
    return False


def _movements(
    index: tuple[Array, ...], shape: tuple[int, ...]
) -> Iterator[tuple[Finding, tuple[Array, ...]]]:
    """Each way to misplace values, with where the values at `index` would have come from."""
    for axis, size in enumerate(shape):
        before, at, after = index[:axis], index[axis], index[axis + 1 :]
        for shift in _SHIFTS:
            text = (
                f"shifted by {shift:+} along axis {axis}: index i holds the value for i{-shift:+}"
            )
            cause = f"an index, offset or padding is off by {abs(shift)}"
            yield Finding(text, cause), (*before, at - shift, *after)
        finding = Finding(f"reversed along axis {axis}", "an index runs the wrong way")
        yield finding, (*before, size - 1 - at, *after)
    if len(shape) > _MOST_AXES_PERMUTED:
        return
    flat = np.ravel_multi_index(index, shape)
    for order in itertools.islice(itertools.permutations(range(len(shape))), 1, None):
        permuted = tuple(shape[axis] for axis in order)
        finding = Finding(f"transposed: the right values, with axes in the order {order}", _STRIDES)
        # Written in that order and read as dense, or the other way round.
        stored = np.unravel_index(flat, permuted)
        yield finding, tuple(stored[axis] for axis in np.argsort(order))
        offsets = np.ravel_multi_index(tuple(index[axis] for axis in order), permuted)
        yield finding, np.unravel_index(offsets, shape)
