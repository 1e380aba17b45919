"""The verdicts that a check raises or warns with."""

from collections.abc import Iterable
from dataclasses import dataclass

from optest_kernels.core.dtypes import DType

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


class CheckFailure(AssertionError):
    """The kernel is wrong."""

    def __init__(
        self, summary: str, details: Iterable[str] = (), mismatch: Mismatch | None = None
    ) -> None:
        super().__init__(summary)
        self.summary = summary
        self.details = list(details)
        self.mismatch = mismatch
        self.probe: str | None = None  # None on the given inputs
        self.inputs: tuple[NDArray, ...] = ()  # those it failed on
        self.grad_out: tuple[NDArray, ...] | None = None  # one per output, for a backward kernel

    def add_note(self, note: str) -> None:
        """Add lines to the message itself, so that they survive `str`."""
        self.details.extend(note.splitlines())

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.details])


class MalformedGradients(CheckFailure, ValueError):
    """The wrong number or shape of gradients: a fault of the kernel, or of how it was wrapped."""


class VacuousCheckWarning(UserWarning):
    """The check passed, but so would a result of all zeros."""
