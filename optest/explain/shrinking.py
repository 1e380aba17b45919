"""Cuts a failing call down to a small one that fails too."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

from optest.frontends.operators.call import OperatorCall
from optest.probes.dimensions import Dimension, accepts, dimensions, resized, shapes_of, size_of

SECONDS = 2.0  # no new attempt starts after this; a person is waiting for the failure


def shrink(
    trial: OperatorCall, fails: Callable[[OperatorCall], bool], seconds: float = SECONDS
) -> OperatorCall:
    """The last trial on which `fails` was true. Values are cropped, never changed."""
    deadline = time.monotonic() + seconds
    free = dimensions(trial)
    before = None
    while trial is not before:  # a smaller filter may allow a smaller image, so go round again
        before = trial
        # The longest first, since that makes every later attempt cheaper.
        for dimension in sorted(free, key=partial(size_of, shapes_of(trial)), reverse=True):
            in_time = takewhile(lambda _: time.monotonic() < deadline, _crops(trial, dimension))
            trial = next(filter(fails, in_time), trial)
    return trial


def _crops(trial: OperatorCall, dimension: Dimension) -> Iterator[OperatorCall]:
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


def _cropped(trial: OperatorCall, dimension: Dimension, kept: slice) -> OperatorCall:
    arrays = []
    for at, x in enumerate(trial.arrays):
        index = (kept if (at, axis) in dimension else slice(None) for axis in range(x.ndim))
        view = x[(*index, ...)]
        # A dense input stays dense; any other keeps its strides, which may be why it fails.
        arrays.append(view.copy() if x.flags.c_contiguous else view)
    return trial.with_arrays(arrays)
