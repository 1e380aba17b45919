"""Cuts a failing call down to a small one that fails too."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from optest import engine
from optest.model.case import Case, Search
from optest.model.verdict import Fault
from optest.probes.variation.calls import accepts, shapes_of
from optest.probes.variation.dimensions import Dimension, dimensions, resized, size_of
from optest.running.runner import Runner

SECONDS = 2.0  # no new attempt starts after this; a person is waiting for the failure


def shrunk(fault: Fault) -> Fault:
    """The same fault on the smallest call found."""
    case, smallest = fault.reproducer, fault
    if not case.search.every_shape or (case.gradient and case.gradient.grad_out is not None):
        return fault

    def fails(smaller: Case) -> bool:
        nonlocal smallest
        try:
            attempt = dataclasses.replace(smaller, search=Search())
            faults = engine.run(attempt, runner, only=fault.rerun).faults
        except (TypeError, ValueError):  # cropping made a call that the reference refuses
            return False
        if faults and _is_alike(faults[0], fault):
            smallest = dataclasses.replace(faults[0], case=smaller)
        return smallest.case is smaller

    with Runner(case.kernel_function) as runner, warnings.catch_warnings(action="ignore"):
        shrink(case, fails)
    return smallest


def _is_alike(found: Fault, fault: Fault) -> bool:
    """A crash or a wrong shape in place of wrong values would be another fault."""
    ours, theirs = found.failure, fault.failure
    same_kind = type(ours) is type(theirs) and (ours.mismatch is None) == (theirs.mismatch is None)
    return same_kind and found.probe == fault.rerun


def shrink(case: Case, fails: Callable[[Case], bool], seconds: float = SECONDS) -> Case:
    """The last case on which `fails` was true. Values are cropped, never changed."""
    deadline = time.monotonic() + seconds
    with np.errstate(all="ignore"):
        free = dimensions(case)
        before = None
        while case is not before:  # a smaller filter may allow a smaller image, so go round again
            before = case
            # The longest first, since that makes every later attempt cheaper.
            for dimension in sorted(free, key=partial(size_of, shapes_of(case)), reverse=True):
                in_time = takewhile(lambda _: time.monotonic() < deadline, _crops(case, dimension))
                case = next(filter(fails, in_time), case)
    return case


def _crops(case: Case, dimension: Dimension) -> Iterator[Case]:
    """Each end of the dimension, from short to long."""
    shapes = shapes_of(case)
    size = size_of(shapes, dimension)
    # One above a power of two keeps a tail; the longer ones close in on a threshold.
    above_powers = (2**power + 1 for power in range(size.bit_length()))
    lengths = {1, *above_powers, size // 2, size * 3 // 4, size - 1}
    for length in sorted(n for n in lengths if 0 < n < size):
        if accepts(case, resized(shapes, dimension, length)):
            for start in 0, size - length:
                yield _cropped(case, dimension, slice(start, start + length))


def _cropped(case: Case, dimension: Dimension, kept: slice) -> Case:
    arguments = []
    for at, argument in enumerate(case.arguments):
        x = argument.values
        index: Any = (kept if (at, axis) in dimension else slice(None) for axis in range(x.ndim))
        # It keeps its strides, which may be why it fails.
        arguments.append(dataclasses.replace(argument, values=x[(*index, ...)].copy()))
    return dataclasses.replace(case, arguments=tuple(arguments))
