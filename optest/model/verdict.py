"""What a check finds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

from optest_kernels.core.dtypes import DType

from .case import Case, Depth
from .rounding import NDArray

NAN_HINT = "If NaN and infinity need not propagate, declare nan='unspecified'"


@dataclass(frozen=True, eq=False)
class Mismatch:
    """One output or gradient beside what it should have been. The arrays have one shape."""

    name: str
    actual: NDArray  # float64, or integers where the comparison is between integers
    expected: NDArray  # likewise; not rounded to `dtype`
    limit: NDArray  # on the absolute error
    wrong: NDArray  # bool; may be all False where only the errors' statistics are wrong
    dtype: DType  # that the kernel returned
    unwritten: NDArray | None = None  # bool: still holds the poison that `out` was filled with


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"  # the kernel turned down some or all of the calls, and was right on others
    CRASHED = "crashed"
    HUNG = "hung"
    LEFT_OUT = "left out"


class CheckFailure(AssertionError):
    """The kernel is wrong.

    Judging raises one to end a probe, and the engine turns it into a Fault. The one that the
    user sees is made from the whole Verdict.
    """

    status = Status.FAILED

    def __init__(
        self, summary: str, details: Iterable[str] = (), mismatch: Mismatch | None = None
    ) -> None:
        super().__init__(summary)
        self.summary = summary
        self.details = list(details)
        self.mismatch = mismatch

    def add_note(self, note: str) -> None:
        """Add lines to the message itself, so that they survive `str`."""
        self.details.extend(note.splitlines())

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.details])


class MalformedGradients(CheckFailure, ValueError):
    """The wrong number or shape of gradients: a fault of the kernel, or of how it was wrapped."""


class KernelRaised(CheckFailure):
    """The kernel raised an exception, which is this one's cause."""


class KernelCrashed(CheckFailure):
    status = Status.CRASHED


class KernelHung(CheckFailure):
    status = Status.HUNG


class VacuousCheckWarning(UserWarning):
    """The check passed, but so would a result of all zeros, or it compared no value at all."""


@dataclass(frozen=True, eq=False)
class Fault:
    """One way in which the kernel was wrong."""

    failure: CheckFailure
    case: Case  # on which it shows: the given one, or a variation of it
    probe: str | None  # None on the given inputs
    situation: str  # what the probe did to the call
    arguments: tuple[tuple[str, NDArray], ...]  # of the failing call, grad_out first, by name
    hints: tuple[str, ...] = ()
    rerun: str | None = None  # the probe that shows it again on `case`; None: its own inputs do

    @property
    def reproducer(self) -> Case:
        """The case, with no probes unless it takes one to show this fault."""
        needs_no_probe = self.case.probed and self.rerun is None
        return replace(self.case, depth=Depth.GIVEN) if needs_no_probe else self.case

    @property
    def headline(self) -> str:
        where = f" (probe {self.probe!r}: {self.situation})" if self.probe else ""
        return self.failure.summary + where


@dataclass(frozen=True, eq=False)
class Outcome:
    probe: str | None  # None for the given inputs
    status: Status
    fault: Fault | None = None
    reached: bool = True  # whether the kernel gave any result


@dataclass(frozen=True, eq=False)
class Verdict:
    outcomes: tuple[Outcome, ...]  # the given inputs', then that of each probe that applied
    share: float = 0.0  # of the bound, used on the given inputs
    compared: bool = True  # False if every result on the given inputs was empty
    blind_spots: tuple[tuple[str, bool], ...] = ()  # as Session.blind_spots gives them
    refusal: Exception | None = None  # with which the kernel turned down the given inputs
    notes: tuple[str, ...] = ()  # on how far the check went

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(outcome.fault for outcome in self.outcomes if outcome.fault)

    def probes(self, status: Status) -> tuple[str, ...]:
        return tuple(each.probe for each in self.outcomes if each.probe and each.status is status)
