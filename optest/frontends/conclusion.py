"""Runs a Case for a front end: enters it in the ledger, and raises if the kernel is wrong."""

import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from optest import engine, ledger, rerun
from optest.explain import keeping
from optest.explain.arithmetic import with_arithmetic_named
from optest.explain.message import failed_check
from optest.explain.saved_case import SavedCase
from optest.explain.shrinking import shrunk
from optest.model.case import Case
from optest.model.result import Result
from optest.model.verdict import KernelRaised, Status, VacuousCheckWarning, Verdict
from optest.probes.variation import VARIATIONS
from optest.running.calling import OnlyTopLevelGradients
from optest.running.isolation import runner_for
from optest_kernels.core.errors import UnsupportedError

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks

RAISED_BY_KERNEL = "The kernel raised this on the given inputs."  # a note on the exception
_PATIENCE = 3.0  # seconds before a check shows its progress


@dataclass(frozen=True)
class Origin:
    """How a front end describes its case to the ledger, the user and the disk."""

    record: ledger.Record
    saved: Callable[[Case], SavedCase] | None = None  # None if it could not be replayed
    replay_options: Callable[[], list[str] | None] = list  # None if they cannot name the code
    notes: tuple[str, ...] = ()  # the last lines of a failure
    remarks: tuple[str, ...] = ()  # for a result as well as a failure


def conclude(case: Case, origin: Origin) -> Result:
    record = dataclasses.replace(
        origin.record,
        backward=case.gradient is not None,
        loosened=(*case.contract.loosened(), *origin.record.loosened),
        declared=case.contract.declared(),
    )
    with recorded(record) as results:
        with runner_for(case) as runner, _progress() as progress:
            verdict = engine.run(case, runner, progress=progress)
            verdict = with_arithmetic_named(verdict, runner)
        if verdict.refusal:
            raise verdict.refusal
        if verdict.faults:
            raise _error(case, verdict, origin)
        _warn_if_vacuous(case, verdict)
        results.append(_result(origin, verdict))
    return results[0]


@contextmanager
def recorded(record: ledger.Record) -> Iterator[list[Result]]:
    """Enter the check made inside in the ledger, with the result that it appends, if any."""
    results: list[Result] = []
    ledger.begin(record)
    try:
        yield results
    except (UnsupportedError, OnlyTopLevelGradients):
        raise  # there is no verdict
    except Exception as error:
        reason = getattr(error, "summary", None) or f"{error!r:.300}"
        ledger.record(dataclasses.replace(record, passed=False, reason=reason))
        raise
    for result in results:
        record = dataclasses.replace(
            record,
            share=float(result.share),
            refused=result.refused,
            compared=result.compared,
            left_out=result.left_out,
        )
    ledger.record(record)


def _result(origin: Origin, verdict: Verdict) -> Result:
    reached = tuple(each.probe for each in verdict.outcomes if each.probe and each.reached)
    return Result(
        verdict.share,
        reached,
        verdict.probes(Status.REFUSED),
        verdict.probes(Status.LEFT_OUT),
        tuple(name for name in reached if name in VARIATIONS),
        compared=verdict.compared,
        notes=(*verdict.notes, *origin.remarks),
    )


def _error(case: Case, verdict: Verdict, origin: Origin) -> BaseException:
    first = verdict.faults[0]
    notes = [f"Rerun: {rerun.command() or f'the same call, with seed={case.seed}'}"]
    if keeping.is_on() and origin.saved is not None:
        small, triggers = shrunk(first)
        notes[:0] = triggers
        if small is not first:
            notes.append(f"Shrunk to {small.case.describe_shapes()}: {small.failure.summary}")
        saved = dataclasses.replace(origin.saved(small.reproducer), summary=small.headline)
        notes.append(keeping.keep(saved, origin.replay_options()))
    notes += [*verdict.notes, *origin.remarks, *origin.notes]
    cause = first.failure.__cause__
    # On the given inputs the kernel's exception is the test's own, as if it had made the call.
    # But a bare AssertionError would read like a verdict, and SystemExit would end the run.
    is_own = isinstance(first.failure, KernelRaised) and first.probe is None
    if is_own and isinstance(cause, Exception) and type(cause) is not AssertionError:
        for note in RAISED_BY_KERNEL, *notes:
            cause.add_note(note)
        return cause
    return failed_check(verdict, notes)


def _warn_if_vacuous(case: Case, verdict: Verdict) -> None:
    messages = []
    if case.probed and not verdict.compared:
        messages.append("this check compared no value on the given inputs: every result is empty")
    for name, flat in verdict.blind_spots:
        why = "the reference is flat there" if flat else "the allowance is as large as the answer"
        messages.append(f"an all-zero {name} would have passed on the given inputs: {why}")
    for message in messages:
        warnings.warn(message, VacuousCheckWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """The stack level of the first frame outside optest, so that a warning names the test."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("optest."):
        frame, depth = frame.f_back, depth + 1
    return depth


@contextmanager
def _progress() -> Iterator[engine.Progress]:
    """One line on a terminal, once a check has taken a few seconds. It is erased afterwards."""
    start, shown = time.monotonic(), False

    def show(probe: str, number: int, count: int) -> None:
        nonlocal shown
        if (seconds := time.monotonic() - start) > _PATIENCE and sys.stderr.isatty():
            line = f"optest: probe {number + 1} of {count}, {probe!r}, after {seconds:.0f} s"
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            shown = True

    try:
        yield show
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
