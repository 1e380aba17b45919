"""Runs a check: the given inputs, then the probes. Says of a failure where it happened."""

import sys
import warnings
from typing import Any

import numpy as np

from . import rerun
from .judging.session import Session
from .model.result import Result
from .model.rounding import NDArray
from .model.verdict import CheckFailure, VacuousCheckWarning
from .probes import run_probes


def run_check(session: Session[Any]) -> Result:
    __tracebackhide__ = True
    try:
        share = session.check_given()
        if not session.case.probed:
            return Result(share)
        probes = run_probes(session)
    except CheckFailure as failure:
        _add_circumstances(failure, session)
        failure.__traceback__ = None  # the checker's own frames say nothing about the kernel
        raise
    for name, flat in session.blind_spots():
        why = "the reference is flat there" if flat else "the allowance is as large as the answer"
        message = f"an all-zero {name} would have passed on the given inputs: {why}"
        warnings.warn(message, VacuousCheckWarning, stacklevel=_depth_of_caller())
    return Result(share, probes)


def _add_circumstances(failure: CheckFailure, session: Session[Any]) -> None:
    seeds = sum(operand.is_grad_out for operand in session.operands)
    failure.probe, failure.inputs = session.probe, session.arguments[seeds:]
    failure.grad_out = session.arguments[:seeds] or None
    if session.probe:
        failure.summary += f" (probe {session.probe!r}: {session.situation})"
    pairs = zip(session.operands, session.arguments, strict=True)
    failure.add_note("Arguments: " + ", ".join(_describe(operand.name, x) for operand, x in pairs))
    if session.oracle.seems_narrow():
        failure.add_note(
            "Check the reference first: it seems to compute in float32, as after .float(), and"
            " must stay in float64"
        )
    failure.add_note(f"Rerun: {rerun.command() or f'the same call, with seed={session.seed}'}")


def _describe(name: str, array: NDArray) -> str:
    finite = array[np.isfinite(array)].astype(np.float64)
    span = f" from {finite.min():.3g} to {finite.max():.3g}" if finite.size else ""
    return f"{name} {array.dtype}{list(array.shape)}{span}"


def _depth_of_caller() -> int:
    """The stack level of the first frame outside optest, so that a warning names the test."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("optest."):
        frame, depth = frame.f_back, depth + 1
    return depth
