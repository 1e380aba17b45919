"""The GPU that host code is told of: an A100, with few multiprocessors."""

from collections.abc import Iterator
from contextlib import contextmanager

from optest import ledger

from ..findings import Finding
from ..place import EMULATED

NAME = "optest emulated sm_80"
CAPABILITY = (8, 0)
MULTIPROCESSORS = EMULATED.multiprocessors()
MEMORY_BYTES = 2**32  # nothing enforces it; programs size their work by it
WARP_SIZE = 32
THREADS_PER_MULTIPROCESSOR = 2048
REGISTERS = 65536  # of a multiprocessor


@contextmanager
def recorded_launch(loosened: tuple[str, ...] = ()) -> Iterator[None]:
    """Enter the launch made inside in the ledger, so that a report shows what was emulated."""
    __tracebackhide__ = True
    try:
        yield
    except Finding:
        ledger.record(ledger.Record(EMULATED.name, passed=False, loosened=loosened))
        raise
    ledger.record(ledger.Record(EMULATED.name, loosened=loosened))
