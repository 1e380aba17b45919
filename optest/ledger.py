"""What really ran. A pass, the matrix and --optest-require all rest on these records."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Record:
    """One check that reached a kernel and came to a verdict."""

    place: str
    library: str | None = None  # library, dtype and op are None for a plain function
    dtype: str | None = None
    op: str | None = None
    backward: bool = False
    passed: bool = True
    share: float | None = None  # of the bound; None where there was no bound
    loosened: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()  # probes on which the kernel raised UnsupportedError
    compared: bool = True  # False if every result was empty
    reason: str = ""  # why the check failed, in one line
    left_out: tuple[str, ...] = ()  # probes that a time budget left out
    declared: tuple[str, ...] = ()  # contract keywords that loosen nothing, such as layout


_open_ledgers: list[list[Record]] = []  # shared between threads, since a test may start some


def begin(entry: Record) -> None:
    """Say that a check is about to call its kernel, which may never return."""


def record(entry: Record) -> None:
    for ledger in _open_ledgers:
        ledger.append(entry)


@contextmanager
def recording(*, alone: bool = False) -> Iterator[list[Record]]:
    """Collect the records made inside; `alone` keeps them from the ledgers already open."""
    ledger: list[Record] = []
    outer = _open_ledgers[:]
    _open_ledgers[:] = [ledger] if alone else [*outer, ledger]
    try:
        yield ledger
    finally:
        _open_ledgers[:] = outer
