"""Keeps the kernels usable on both sides of a fork.

A child inherits every lock but only the thread that forked, so a lock that another thread held is
never released. Work that holds such locks therefore makes a fork wait until it is done.
"""

import contextlib

# A compiler logs, so logging must take its lock after we have waited. The handlers that run before
# a fork go in reverse order of registration, and logging registers its own on import.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator

_FIRST_PROCESS = os.getpid()
_entrance = threading.RLock()  # a fork holds it, so that no more work starts while it waits
_working: dict[int, threading.Lock] = {}  # by thread; held until its work is done


def forked() -> bool:
    """Whether this process is a forked child, where GNU OpenMP hangs on its lost threads."""
    return os.getpid() != _FIRST_PROCESS


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Make a fork in another thread wait for the end of this block. Blocks may run at once."""
    thread = threading.get_ident()
    if thread in _working:
        yield
        return
    unfinished = threading.Lock()
    with unfinished:
        try:
            with _entrance:
                _working[thread] = unfinished
            yield
        finally:
            _working.pop(thread, None)


def _wait_for_other_threads() -> None:
    _entrance.acquire()
    for thread, unfinished in _working.copy().items():
        if thread != threading.get_ident():
            with unfinished:
                pass


if sys.platform != "win32":
    os.register_at_fork(
        before=_wait_for_other_threads,
        after_in_parent=_entrance.release,
        after_in_child=_entrance.release,
    )
