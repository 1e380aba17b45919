"""The running test's identity: what seeds it, and the command that runs it again."""

import os
import shlex
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

SEED_VARIABLE = "OPTEST_SEED"  # unittest has no options, so it takes these two
VARIANT_VARIABLE = "OPTEST_VARIANT"


@dataclass(frozen=True)
class RunningTest:
    name: str  # the same wherever the run starts from, since it seeds the test
    base_seed: int
    command: Sequence[str]
    isolate: bool = False  # --optest-isolate
    vary: bool = False  # --optest-vary


_running: list[RunningTest] = []


@contextmanager
def running(test: RunningTest) -> Iterator[None]:
    _running.append(test)
    try:
        yield
    finally:
        _running.pop()


def current() -> RunningTest | None:
    return _running[-1] if _running else None


def command() -> str | None:
    """The shell command that reruns the current test, if there is one."""
    return shlex.join(test.command) if (test := current()) else None


def seed() -> int:
    """A seed of the current test's own, from its name and the run's seed."""
    test = current()
    return zlib.crc32(f"{test.name}:{test.base_seed}".encode(errors="replace")) if test else 0


def seed_from_environment() -> int:
    text = os.environ.get(SEED_VARIABLE, "0")
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{SEED_VARIABLE} must be an integer, not {text!r}") from None
