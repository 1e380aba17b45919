"""The list of probes, and the loop that runs it."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

from optest.judging.session import Session
from optest.model.verdict import CheckFailure
from optest_kernels.core.errors import UnsupportedError, unknown_name

Run: TypeAlias = Callable[[Session[Any]], None]

SHAPES = "shapes"  # run by optest.frontends.operators, which can vary a registered operator's sizes


class Family(IntEnum):
    """In running order. A stale cache fails every value probe, so state comes first to name it."""

    STATE = 0
    MEMORY = 1
    VALUES = 2
    SPECIAL = 3
    POOLED = 4  # judges what many calls have in common


@dataclass(frozen=True)
class Probe:
    name: str
    family: Family
    exposes: str
    run: Run


PROBES: dict[str, Probe] = {}


def probe(name: str, family: Family, exposes: str) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        PROBES[name] = Probe(name, family, exposes, run)
        return run

    return register


def require_known(names: Iterable[str]) -> None:
    for name in names:
        if name != SHAPES and name not in PROBES:
            raise ValueError(unknown_name("probe", name, [*PROBES, SHAPES]))


def run_probes(session: Session[Any]) -> tuple[str, ...]:
    """Run every probe that the contract allows. Returns the names of those that applied."""
    ran = []
    for entry in sorted(PROBES.values(), key=lambda entry: entry.family):
        # A hand-set tolerance speaks for values like the given ones only.
        unfounded = session.case.tolerance and entry.family in (Family.VALUES, Family.POOLED)
        if entry.name not in session.contract.skip_probes and not unfounded:
            calls = session.calls
            _run(entry, session)
            ran += [entry.name] * (session.calls > calls)
    return tuple(ran)


def _run(entry: Probe, session: Session[Any]) -> None:
    session.probe = entry.name
    session.reseed(entry.name)
    try:
        with warnings.catch_warnings(action="ignore"), suppress(UnsupportedError):
            entry.run(session)
    except CheckFailure as failure:
        failure.add_note(f"This probe exposes {entry.exposes}")
        raise
