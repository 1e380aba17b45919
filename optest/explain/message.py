"""Writes a failing Verdict as one message: its first fault in full, then a line for each other."""

from collections.abc import Iterable, Iterator

import numpy as np

from optest.model import guesses
from optest.model.arguments import Role
from optest.model.rounding import NDArray
from optest.model.verdict import (
    CheckFailure,
    Fault,
    KernelRaised,
    MalformedGradients,
    Status,
    Verdict,
)

from .diagnosis import describe

_LARGEST_DESCRIBED = 2**27  # elements; the range of a larger array would take too much memory


class FailedCheck(CheckFailure):
    """The kernel is wrong."""

    verdict: Verdict


class FailedGradientCheck(FailedCheck, ValueError):
    """The backward kernel returned the wrong number or shape of gradients."""


def failed_check(verdict: Verdict, notes: Iterable[str]) -> FailedCheck:
    first, *others = verdict.faults
    found = first.failure
    lines = [*found.details, *(describe(found.mismatch) if found.mismatch else ())]
    if isinstance(found, KernelRaised):
        lines.append("That is the kernel's own exception: no result was compared")
    lines += [*first.hints, *_structure_hints(first)]
    lines.append("Arguments: " + ", ".join(_described(*each) for each in first.arguments))
    if others:
        lines.append(f"{len(others)} more probe(s) failed:")
        lines += [f"  {_one_line(other)}" for other in others]
    if left_out := verdict.probes(Status.LEFT_OUT):
        lines.append(f"Left out: {', '.join(left_out)}")
    kind = FailedGradientCheck if isinstance(found, MalformedGradients) else FailedCheck
    failure = kind(first.headline, [*lines, *notes], found.mismatch)
    failure.verdict, failure.__cause__ = verdict, found.__cause__
    return failure


def _one_line(fault: Fault) -> str:
    ways_out = [x for x in (*fault.failure.details, *fault.hints) if x.startswith("If ")]
    parts = [f"{fault.probe!r} ({fault.situation}): {fault.failure.summary}", *ways_out[:1]]
    return ". ".join(parts)


def _structure_hints(fault: Fault) -> Iterator[str]:
    """A kernel may be wrong only because a probe broke a pattern that it rightly relies on."""
    tried = dict(fault.arguments)
    for argument in fault.case.arguments:
        given = argument.values
        changed = argument.role is Role.DATA and tried[argument.name] is not given
        if changed and given.dtype.kind in "iu" and guesses.may_be_positions(given):
            yield (
                f"If only some values of {argument.name} are valid, wrap it in optest.Indices or"
                " optest.Fixed"
            )
        if changed and (pattern := guesses.structure_of(given)):
            yield (
                f"The given {argument.name} {pattern}, and the probe's does not. If the kernel"
                " may rely on that, wrap the argument in optest.Fixed"
            )


def _described(name: str, array: NDArray) -> str:
    small = array.size <= _LARGEST_DESCRIBED
    with np.errstate(invalid="ignore"):  # signalling NaNs are data too
        finite = array[np.isfinite(array)].astype(np.float64) if small else np.empty(0)
    span = f" from {finite.min():.3g} to {finite.max():.3g}" if finite.size else ""
    return f"{name} {array.dtype}{list(array.shape)}{span}"
