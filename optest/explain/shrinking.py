"""Cuts a failing call down to a small one that fails too, and finds which sizes matter."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from optest import engine
from optest.model.case import Case
from optest.model.verdict import Fault, Status
from optest.probes.variation import reduced
from optest.probes.variation.calls import shapes_of
from optest.probes.variation.dimensions import Geometry, geometry_of, operator_geometry
from optest.probes.variation.resizing import Dimension, size_of
from optest.probes.variation.sizes import nearest
from optest.running.isolation import ChildRunner, runner_for
from optest.running.runner import Runner

from .triggers import triggers

SECONDS = 2.0  # no new attempt starts after this; a person is waiting for the failure
_LONGEST_CALL = 10.0  # seconds; a kernel may well hang on a shape that it was not made for


def shrunk(fault: Fault) -> tuple[Fault, list[str]]:
    """The same fault on the smallest call found, and sentences on the sizes that bring it out."""
    case = fault.reproducer
    if fault.failure.status is Status.HUNG or (case.gradient and case.gradient.grad_out):
        return fault, []
    try:
        with _runner(case) as runner:
            return shrunk_with(fault, runner)
    except (OSError, ValueError):  # no child could be started, and the failure matters more
        return fault, []


def shrunk_with(fault: Fault, runner: Runner) -> tuple[Fault, list[str]]:
    """`shrunk`, for a kernel that has a runner already."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _Shrinking(fault, runner).result()


def _runner(case: Case) -> Runner:
    """A kernel that was only ever given one shape may crash on another, so it runs in a child."""
    if case.search.every_shape or "shapes" in case.search.vary:
        return runner_for(case)
    limited = dataclasses.replace(case, timeout=case.timeout or _LONGEST_CALL)
    return ChildRunner(limited, prefer_fork=True)


class _Shrinking:
    def __init__(self, fault: Fault, runner: Runner) -> None:
        self._fault = self._smallest = fault
        self._runner = runner

    def result(self) -> tuple[Fault, list[str]]:
        case = self._fault.reproducer
        is_cautious = case.search.every_shape and not case.search.vary
        geometry = (operator_geometry if is_cautious else geometry_of)(reduced(case) or case)
        small = shrink(geometry.on(case), self._still_fails, SECONDS)
        if self._fault.probe != "shapes" or case.probed:
            return self._smallest, []
        return self._smallest, triggers(geometry.on(small), self._fails, SECONDS)

    def _still_fails(self, case: Case) -> bool:
        found = self._fault_on(case)
        if isinstance(found, Fault) and _is_alike(found, self._fault):
            self._smallest = dataclasses.replace(found, case=case)
        return self._smallest.case is case

    def _fails(self, case: Case) -> bool | None:
        """None if the call says nothing, having been refused or failed in another way."""
        found = self._fault_on(case)
        if isinstance(found, Fault):
            return True if _is_alike(found, self._fault) else None
        return False if found is Status.PASSED else None

    def _fault_on(self, case: Case) -> Fault | Status:
        search = dataclasses.replace(case.search, budget=None, vary=case.search.vary - {"shapes"})
        try:
            attempt = dataclasses.replace(case, search=search)
            verdict = engine.run(attempt, self._runner, only=self._fault.rerun)
        except (TypeError, ValueError):  # the reference cannot judge so small a call
            return Status.LEFT_OUT
        return verdict.faults[0] if verdict.faults else verdict.outcomes[0].status


def _is_alike(found: Fault, fault: Fault) -> bool:
    """A crash, a wrong shape or poison read from beyond an array would be another fault."""

    def kind(each: Fault) -> tuple[object, ...]:
        mismatch = each.failure.mismatch
        is_finite = mismatch and bool(np.isfinite(mismatch.actual[mismatch.wrong]).all())
        return type(each.failure), type(each.failure.__cause__), is_finite, each.rerun

    return kind(found) == kind(fault)


def shrink(geometry: Geometry, fails: Callable[[Case], bool], seconds: float) -> Case:
    """The last case on which `fails` was true. Values are cropped, never changed."""
    deadline, case, before = time.monotonic() + seconds, geometry.resizer.case, None
    while case is not before:  # a smaller filter may allow a smaller image, so go round again
        before = case
        # The longest first, since that makes every later attempt cheaper.
        by_size = sorted(geometry.dimensions, key=partial(size_of, shapes_of(case)), reverse=True)
        for dimension in by_size:
            crops = _crops(geometry.on(case), dimension, deadline)
            case = next(filter(fails, crops), case)
    return case


def _crops(geometry: Geometry, dimension: Dimension, deadline: float) -> Iterator[Case]:
    """Each end of the dimension, from short to long."""
    case = geometry.resizer.case
    size = size_of(shapes_of(case), dimension)
    allowed = case.search.sizes.get(geometry.name(dimension))
    # One above a power of two keeps a tail; the longer ones close in on a threshold.
    above_powers = (2**power + 1 for power in range(size.bit_length()))
    lengths = {1, *above_powers, size // 2, size * 3 // 4, size - 1}
    for length in sorted({nearest(allowed, n) for n in lengths}):
        if 0 < length < size and geometry.resizer.is_real_size(dimension, length):
            for start in 0, size - length:
                if time.monotonic() > deadline:
                    return
                if crop := geometry.resizer.cropped(dimension, slice(start, start + length)):
                    yield crop
