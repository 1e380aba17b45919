"""Runs a Case, and returns the Verdict: the given inputs first, then each probe."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from optest_kernels.core.errors import UnsupportedError

from .judging.gradients import Backward
from .judging.oracle import Arrays
from .judging.outputs import Forward
from .judging.session import OutOfTime, Session
from .judging.stated import check_stated
from .model.case import Case, Depth
from .model.verdict import CheckFailure, Fault, KernelRaised, Outcome, Status, Verdict
from .probes import most_telling_first, probes_for, variations_for
from .probes.probe import Probe
from .probes.variation import Effort, OutputRange, Variation, Variations, Varier, reduced
from .running.runner import Runner

Progress: TypeAlias = Callable[[str, int, int], None]  # a probe's name, its number, their count

_GPUS = {"cuda", "cuda_emulated"}  # where a kernel may use tensor cores without saying so
_MOST_HANGS = 2  # each costs the whole timeout, so after these the remaining probes are left out
_WAYS_OUT = {
    "shapes": "If this shape is not valid, raise in the reference, raise"
    " optest_kernels.UnsupportedError in the kernel, or list the valid ones with shapes= and"
    " sizes=",
    "scalars": "If this value is not valid, list the valid ones with optest.OneOf",
    "indices": "If these values are not valid, say which are with optest.Indices or optest.Fixed",
}


def run(
    case: Case, runner: Runner, *, only: str | None = None, progress: Progress | None = None
) -> Verdict:
    """`only` names the one probe to run. Misuse, such as a reference that raises, is raised."""
    if _GPUS.intersection(case.device.split()):
        case = dataclasses.replace(case, contract=dataclasses.replace(case.contract, on_gpu=True))
    with np.errstate(all="ignore"):
        if case.stated is not None:
            return _run_stated(case, runner)
        return _Check(runner, case.search.budget, only, progress).verdict(case)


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


class _Check:
    """One run of the engine."""

    def __init__(
        self, runner: Runner, budget: float | None, only: str | None, progress: Progress | None
    ) -> None:
        self._runner, self._only, self._progress = runner, only, progress
        self._deadline = time.monotonic() + (budget or math.inf)
        self._effort = Effort()
        self._origin: Any = None  # the session whose call is being varied

    def verdict(self, case: Case) -> Verdict:
        may_shrink = (
            case.probed and "shapes" in case.search.vary and "shapes" in variations_for(case)
        )
        with warnings.catch_warnings(action="ignore"):
            small = reduced(case) if may_shrink else None
        # Large given inputs may use up a budget, so the quick probes then come before them.
        early = self._on_smaller(small, case) if small and case.search.budget else None
        start = time.monotonic()
        session = self._session(dataclasses.replace(case, depth=Depth.GIVEN) if small else case)
        try:
            share = session.check_given()
            session.check_given_strides()
        except CheckFailure as failure:
            return Verdict((_failed(failure, session),))
        except UnsupportedError as refusal:
            return Verdict((Outcome(None, Status.REFUSED),), refusal=refusal)
        compared = any(result.size for result in session.baseline)
        verdict = Verdict((Outcome(None, Status.PASSED),), share, compared)
        if not case.probed:
            return verdict
        if small is None:
            # A probe's call takes about as long as the given one did, and cannot be interrupted.
            self._deadline -= time.monotonic() - start
            return self._probed(session, verdict)
        del session  # its arrays are the large ones
        if probed := early if case.search.budget else self._on_smaller(small, case):
            outcomes = (*verdict.outcomes, *probed.outcomes)
            return dataclasses.replace(probed, outcomes=outcomes, share=share, compared=compared)
        search = dataclasses.replace(case.search, vary=case.search.vary - {"shapes"})
        whole = self.verdict(dataclasses.replace(case, search=search))
        refused = Outcome("shapes", Status.REFUSED, reached=False)
        return dataclasses.replace(whole, outcomes=(*whole.outcomes, refused))

    def _session(self, case: Case, answer: Arrays | None = None) -> Session[Any]:
        return (Backward if case.gradient else Forward)(case, self._runner, answer, self._origin)

    def _on_smaller(self, small: Case, case: Case) -> Verdict | None:
        """Probe a smaller call in place of a large one. None if the kernel does not take it."""
        variation = Variation(small, small.describe_shapes(), bool(case.search.axis_names))
        with warnings.catch_warnings(action="ignore"):
            outcome, session = self._tried("shapes", variation)
        if outcome and outcome.fault:
            return Verdict((outcome,))
        note = f"The probes ran on {variation.situation}"
        return None if session is None else self._probed(session, Verdict((), notes=(note,)))

    def _probed(self, session: Session[Any], verdict: Verdict) -> Verdict:
        with warnings.catch_warnings(action="ignore"):
            self._origin = session
            outcomes = tuple(self._search(session))
            self._origin = None
        passed = self._only is None and not any(each.fault for each in outcomes)
        session.probe, session.deadline = None, math.inf
        too_slow = ", ".join(self._effort.too_slow)
        return dataclasses.replace(
            verdict,
            notes=(*verdict.notes, *[f"Too slow to try: {too_slow}"] * bool(too_slow)),
            outcomes=(*verdict.outcomes, *outcomes),
            blind_spots=tuple(session.blind_spots()) if passed else (),
        )

    def _search(self, session: Session[Any]) -> Iterator[Outcome]:
        case = session.case
        probes = {each.name: each for each in probes_for(case, self._only)}
        names = [name for name in (*probes, *variations_for(case)) if self._only in (None, name)]
        names = most_telling_first(names) if case.search.budget else names
        varier = Varier(
            case, OutputRange(*session.output_range()), self._effort, variations_for(case)
        )
        session.deadline, hangs, failed, refused = self._deadline, 0, False, False
        for number, name in enumerate(names):
            if self._progress:
                self._progress(name, number, len(names))
            outcome: Outcome | None
            try:
                if hangs >= _MOST_HANGS or time.monotonic() > self._deadline:
                    raise OutOfTime
                if name in probes:
                    calls = session.calls
                    outcome = _run_probe(probes[name], session)
                    self._effort.add(session, session.calls - calls, probes[name].needs_vary)
                else:
                    outcome = self._run_variations(name, varier.variations(name))
            except OutOfTime:
                outcome = Outcome(name, Status.LEFT_OUT, reached=False)
            if outcome is not None:
                if outcome.fault and failed:  # only the first is shown in full, and this is large
                    outcome.fault.failure.mismatch = None
                hangs += outcome.status is Status.HUNG
                failed |= outcome.fault is not None
                refused |= outcome.status is Status.REFUSED
                yield outcome
        # Calls that change much at once say least about a fault, so they come last, if at all.
        if self._only is None and not failed:
            with suppress(OutOfTime):
                name = "shapes" if "shapes" in case.search.vary else "scalars"
                outcome = self._run_variations(name, varier.last_variations())
                if outcome and outcome.fault:
                    yield outcome
                elif outcome and outcome.status is Status.REFUSED and not refused:
                    # After any other refusal, this one most likely has the same cause.
                    yield Outcome(name, Status.REFUSED, reached=False)

    def _run_variations(self, name: str, variations: Variations) -> Outcome | None:
        calls = refusals = 0
        variation = next(variations, None)
        while variation is not None:
            outcome, is_taken = self._tried_and_probed(name, variation)
            if outcome and outcome.fault:
                return self._simplest(name, variation, outcome)
            calls, refusals = calls + is_taken, refusals + (outcome is not None)
            try:
                variation = variations.send(is_taken)
            except StopIteration:
                break
        return _passed(name, calls, refusals)

    def _tried_and_probed(self, name: str, variation: Variation) -> tuple[Outcome | None, bool]:
        """How the call failed or was refused, if it did, and whether the kernel took it."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        name = variation.name or name
        try:
            if variation.screen and variation.screen(self._runner):
                return None, True
        except UnsupportedError:
            return Outcome(name, Status.REFUSED), False
        outcome, session = self._tried(name, variation)
        if session is not None:
            self._effort.add_varied(session)
            outcome = self._probed_in_turn(name, variation, session)
            self._effort.add(session, session.calls - 1, True)
        return outcome, session is not None

    def _simplest(self, name: str, variation: Variation, outcome: Outcome) -> Outcome:
        """The failure, on a call with only those of the variation's changes that it needs."""
        with suppress(OutOfTime):
            for simpler in variation.simpler() if outcome.status is Status.FAILED else ():
                found, _ = self._tried_and_probed(name, simpler)
                if found and found.fault:
                    return self._simplest(name, simpler, found)
        return outcome

    def _tried(self, name: str, variation: Variation) -> tuple[Outcome | None, Session[Any] | None]:
        """Either how the call failed or was refused, or the session in which it passed."""
        session = None
        try:
            session = self._session(variation.case, variation.answer)
            session.probe, session.situation = name, variation.situation
            session.deadline = self._deadline if variation.case.as_probe else math.inf
            session.check_given()
        except CheckFailure as failure:
            if variation.is_declared or not isinstance(failure, KernelRaised):
                assert session is not None
                is_guess = failure.mismatch is None or variation.case.search.vary
                hints = [_WAYS_OUT[name]] if is_guess else []
                return _failed(failure, session, *hints), None
        except UnsupportedError:
            pass
        except (TypeError, ValueError):
            return None, None  # it would be misuse had the user given these inputs; we chose them
        else:
            return None, session
        return Outcome(name, Status.REFUSED), None

    def _probed_in_turn(
        self, name: str, variation: Variation, session: Session[Any]
    ) -> Outcome | None:
        """The first failure of any probe on a varied call."""
        session.deadline = self._deadline
        for probe in probes_for(variation.case) if variation.probes else ():
            outcome = _run_probe(probe, session) if probe.name in variation.probes else None
            if outcome and (fault := outcome.fault):
                if isinstance(fault.failure, KernelRaised) and not variation.is_declared:
                    continue
                situation = f"{variation.situation}, then {probe.name!r}: {fault.situation}"
                case = dataclasses.replace(fault.case, depth=Depth.FULL)  # a rerun needs the probe
                fault = dataclasses.replace(fault, case=case, probe=name, situation=situation)
                return Outcome(name, outcome.status, fault)
        return None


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
