"""A small picture of which elements are wrong."""

import numpy as np

from optest_kernels.core.dtypes import Array

from .location import indices_hit

_ROWS, _COLUMNS = 12, 64  # fits a terminal beside pytest's margin
_MARKS = np.array([".", "x", "#"])


def text_map(wrong: Array) -> list[str]:
    """Two axes of `wrong`; a cell stands for a block of them and for all of the other axes."""
    if wrong.size == 1:
        return []
    shown = _telling_axes(wrong)
    others = tuple(set(range(wrong.ndim)) - set(shown))
    some, every = np.atleast_2d(wrong.any(others), wrong.all(others))
    height, width = (-(-n // most) for n, most in zip(some.shape, (_ROWS, _COLUMNS), strict=True))
    for axis, step in (1, width), (0, height):
        starts = np.arange(0, some.shape[axis], step)
        some = np.logical_or.reduceat(some, starts, axis)
        every = np.logical_and.reduceat(every, starts, axis)
    axes = f"axis {shown[0]} down, " * (len(shown) - 1) + f"axis {shown[-1]} across"
    cell = f", {height}x{width} a cell" if height * width > 1 else ""
    rows = ["".join(row) for row in _MARKS[some.astype(int) + every]]
    margin = len(str(height * (len(rows) - 1)))
    return [
        f"Map ({axes}{cell}; # all wrong, x some, . none):",
        *(f"  {height * number:>{margin}} {row}" for number, row in enumerate(rows)),
    ]


def _telling_axes(wrong: Array) -> list[int]:
    """The two axes along which the errors are most confined; failing that, the last two."""
    axes = [axis for axis in reversed(range(wrong.ndim)) if wrong.shape[axis] > 1]
    axes.sort(key=lambda axis: len(indices_hit(wrong, axis)) / wrong.shape[axis])
    return sorted(axes[:2])
