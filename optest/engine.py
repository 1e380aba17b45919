"""Runs a Case, and returns the Verdict: the given inputs first, then each probe."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from optest_kernels.core.errors import UnsupportedError

from .judging.gradients import Backward
from .judging.outputs import Forward
from .judging.session import OutOfTime, Session
from .judging.stated import check_stated
from .model.case import Case
from .model.verdict import CheckFailure, Fault, KernelRaised, Outcome, Status, Verdict
from .probes import probes_for
from .probes.probe import Probe
from .probes.variation import VARIATIONS, Variation
from .running.runner import Runner

Progress: TypeAlias = Callable[[str, int, int], None]  # a probe's name, its number, their count

_MOST_HANGS = 2  # each costs the whole timeout, so after these the remaining probes are left out
_INVALID_SHAPE = (
    "If this shape is not valid, raise in the reference, raise optest_kernels.UnsupportedError in"
    " the kernel, or declare skip_probes=['shapes'] with a reason"
)


def run(
    case: Case, runner: Runner, *, only: str | None = None, progress: Progress | None = None
) -> Verdict:
    """`only` names the one probe to run. Misuse, such as a reference that raises, is raised."""
    deadline = time.monotonic() + (case.search.budget or math.inf)
    with np.errstate(all="ignore"):
        if case.stated is not None:
            return _run_stated(case, runner)
        session = _session(case, runner)
        try:
            share = session.check_given()
            session.check_shared_strides()
        except CheckFailure as failure:
            return Verdict((_failed(failure, session),))
        except UnsupportedError as refusal:
            return Verdict((Outcome(None, Status.REFUSED),), refusal=refusal)
        outcomes = [Outcome(None, Status.PASSED)]
        if case.probed:
            with warnings.catch_warnings(action="ignore"):
                outcomes += _search(session, deadline, only, progress)
        passed = case.probed and only is None and not any(each.fault for each in outcomes)
        session.probe, session.deadline = None, math.inf
        blind_spots = tuple(session.blind_spots()) if passed else ()
    compared = any(result.size for result in session.baseline)
    return Verdict(tuple(outcomes), share, compared, blind_spots)


def _session(case: Case, runner: Runner) -> Session[Any]:
    return Backward(case, runner) if case.gradient else Forward(case, runner)


def _run_stated(case: Case, runner: Runner) -> Verdict:
    try:
        share = check_stated(case, runner)
    except CheckFailure as failure:
        arguments = tuple((each.name, each.values) for each in case.arguments)
        fault = Fault(failure.with_traceback(None), case, None, "", arguments)
        return Verdict((Outcome(None, failure.status, fault),))
    except UnsupportedError as refusal:
        return Verdict((Outcome(None, Status.REFUSED),), refusal=refusal)
    return Verdict((Outcome(None, Status.PASSED),), share)


def _search(
    session: Session[Any], deadline: float, only: str | None, progress: Progress | None
) -> Iterator[Outcome]:
    case = session.case
    probes = {each.name: each for each in probes_for(case)}
    # A hand-set tolerance or grad_out was made for the given call alone.
    hand_set = case.tolerance or (case.gradient and case.gradient.grad_out is not None)
    variations = [] if hand_set else [n for n in VARIATIONS if n not in case.contract.skip_probes]
    names = [name for name in (*probes, *variations) if only in (None, name)]
    session.deadline, hangs, failed = deadline, 0, False
    for number, name in enumerate(names):
        if progress:
            progress(name, number, len(names))
        outcome: Outcome | None
        try:
            if hangs >= _MOST_HANGS or time.monotonic() > deadline:
                raise OutOfTime
            if name in probes:
                outcome = _run_probe(probes[name], session)
            else:
                outcome = _run_variations(name, VARIATIONS[name](case), session)
        except OutOfTime:
            outcome = Outcome(name, Status.LEFT_OUT, reached=False)
        if outcome is not None:
            if outcome.fault and failed:  # only the first is shown in full, and these are large
                outcome.fault.failure.mismatch = None
            hangs, failed = hangs + (outcome.status is Status.HUNG), failed or bool(outcome.fault)
            yield outcome


def _run_probe(probe: Probe, session: Session[Any]) -> Outcome | None:
    """None if the probe found no call to make."""
    session.probe = probe.name
    session.reseed(probe.name)
    calls, refusals = session.calls, session.refusals
    try:
        probe.run(session)
    except UnsupportedError:
        pass
    except CheckFailure as failure:
        hints = filter(None, [f"This probe exposes {probe.exposes}", probe.way_out])
        return _failed(failure, session, *hints, rerun=probe.name)
    return _passed(probe.name, session.calls - calls, session.refusals - refusals)


def _run_variations(
    name: str, variations: Iterator[Variation], given: Session[Any]
) -> Outcome | None:
    calls = refusals = 0
    for variation in variations:
        session = _session(variation.case, given.runner)
        session.probe, session.situation = name, variation.situation
        session.deadline = given.deadline
        try:
            session.check_given()
        except UnsupportedError:
            refusals += 1
        except CheckFailure as failure:
            if isinstance(failure, KernelRaised) and not variation.binding:
                refusals += 1
                continue
            misshapen = name == "shapes" and failure.mismatch is None
            return _failed(failure, session, *[_INVALID_SHAPE] * misshapen)
        else:
            calls += 1
    return _passed(name, calls, refusals)


def _passed(name: str, calls: int, refusals: int) -> Outcome | None:
    status = Status.REFUSED if refusals else Status.PASSED
    return Outcome(name, status, reached=calls > 0) if calls or refusals else None


def _failed(
    failure: CheckFailure, session: Session[Any], *hints: str, rerun: str | None = None
) -> Outcome:
    failure.__traceback__ = None  # the checker's own frames say nothing about the kernel
    if session.oracle.seems_narrow():
        hints += (
            "Check the reference first: it seems to compute in float32, as after .float(), and"
            " must stay in float64",
        )
    names = (operand.name for operand in session.operands)
    arguments = tuple(zip(names, session.arguments, strict=True))
    fault = Fault(failure, session.case, session.probe, session.situation, arguments, hints, rerun)
    return Outcome(session.probe, failure.status, fault)
