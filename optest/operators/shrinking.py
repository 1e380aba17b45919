"""Cuts a failing call down to a small one that fails too."""

import time
from collections.abc import Callable, Iterator

from .dimensions import Dimension, accepts, dimensions, resized, shapes_of, size_of
from .trial import Trial

SECONDS = 2.0  # no new attempt starts after this; a person is waiting for the failure


def shrink(trial: Trial, fails: Callable[[Trial], bool], seconds: float = SECONDS) -> Trial:
    """The last trial on which `fails` was true. Values are cropped, never changed."""
    deadline = time.monotonic() + seconds
    free = dimensions(trial)
    stuck: set[Dimension] = set()
    while remaining := [each for each in free if each not in stuck]:
        # The longest first, since that makes every later attempt cheaper.
        dimension = max(remaining, key=lambda each: size_of(shapes_of(trial), each))
        for smaller in _crops(trial, dimension):
            if time.monotonic() > deadline:
                return trial
            if fails(smaller):
                trial = smaller
                break
        else:
            stuck.add(dimension)
    return trial


def _crops(trial: Trial, dimension: Dimension) -> Iterator[Trial]:
    """Each end of the dimension, from short to long."""
    shapes = shapes_of(trial)
    size = size_of(shapes, dimension)
    # One above a power of two keeps a tail; the longer ones close in on a threshold.
    above_powers = (2**power + 1 for power in range(size.bit_length()))
    lengths = {1, *above_powers, size // 2, size * 3 // 4, size - 1}
    for length in sorted(n for n in lengths if 0 < n < size):
        if accepts(trial, resized(shapes, dimension, length)):
            for start in 0, size - length:
                yield _cropped(trial, dimension, slice(start, start + length))


def _cropped(trial: Trial, dimension: Dimension, kept: slice) -> Trial:
    arrays = []
    for at, x in enumerate(trial.arrays):
        index = (kept if (at, axis) in dimension else slice(None) for axis in range(x.ndim))
        view = x[(*index, ...)]
        # A dense input stays dense; any other keeps its strides, which may be why it fails.
        arrays.append(view.copy() if x.flags.c_contiguous else view)
    return trial.with_arrays(arrays)
