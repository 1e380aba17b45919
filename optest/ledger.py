"""What really ran. A pass, the matrix and --optest-require all rest on these records."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Record:
    """One check that reached a kernel."""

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


@dataclass(eq=False)
class _Ledger:
    records: list[Record]
    alone: bool
    watch: Callable[[Record], None] | None


# The `recording` blocks that are open, outermost first. This is no context variable, because a test
# may make its checks in threads of its own, which would not inherit one.
_open: list[_Ledger] = []


def begin(entry: Record) -> None:
    """Say that a check is about to call its kernel, which may never return."""
    for ledger in _listening():
        if ledger.watch:
            ledger.watch(replace(entry, passed=False))


def record(entry: Record) -> None:
    for ledger in _listening():
        ledger.records.append(entry)
        if ledger.watch:
            ledger.watch(entry)


@contextmanager
def recording(
    *, alone: bool = False, watch: Callable[[Record], None] | None = None
) -> Iterator[list[Record]]:
    """Collect the records made inside; `alone` keeps them from the ledgers already open.

    `watch` is told at once how the latest check stands: failed when it begins, since that is the
    truth if nothing more is heard of it, and then as it is recorded.
    """
    ledger = _Ledger([], alone, watch)
    _open.append(ledger)
    try:
        yield ledger.records
    finally:
        _open.remove(ledger)


def _listening() -> Iterator[_Ledger]:
    for ledger in _open[::-1]:
        yield ledger
        if ledger.alone:
            return
