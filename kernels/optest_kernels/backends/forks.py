"""Knows whether this process is a forked child, where GNU OpenMP hangs on its lost threads."""

import os

_FIRST_PROCESS = os.getpid()


def forked() -> bool:
    return os.getpid() != _FIRST_PROCESS
