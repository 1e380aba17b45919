"""A kernel compiled for the emulator."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.cuda_program import Program
from optest_kernels.core.cuda_signature import Argument, Signature

from . import findings, library, worker
from .library import DYNAMIC_SHARED_LIMIT, Library

TIMEOUT_VARIABLE = "OPTEST_EMULATOR_TIMEOUT"
DEFAULT_TIMEOUT = 10.0  # CPU seconds for one block: time for some hundred million accesses

_load_once = cache(library.load)


@dataclass(frozen=True)
class EmulatedFunction:
    library: Library
    kernel: str
    check_races: bool = True
    timeout: float | None = None

    @property
    def signature(self) -> Signature:
        return self.library.entries[self.kernel].signature

    def __call__(self, launch: Launch, arguments: Sequence[Argument]) -> None:
        __tracebackhide__ = True
        self._require_launchable(launch)
        checks = worker.Checks(self.check_races, self.timeout or _default_timeout())
        report, buffers = worker.run(self.library, self.kernel, launch, arguments, checks)
        if report:
            raise findings.explain(
                findings.Scene(
                    report, self.library, self.kernel, launch, arguments, buffers, checks
                )
            )

    def _require_launchable(self, launch: Launch) -> None:
        entry = self.library.entries[self.kernel]
        if entry.thread_bound and math.prod(launch.block) > entry.thread_bound:
            raise ValueError(
                f"{self.kernel}: block={launch.block} has more threads than its __launch_bounds__"
            )
        if launch.opted_shared_bytes > DYNAMIC_SHARED_LIMIT:
            raise ValueError(
                f"{self.kernel}: max_dynamic_shared_size_bytes={launch.opted_shared_bytes};"
                f" the emulator allows {DYNAMIC_SHARED_LIMIT}, as sm_80 does"
            )


@cache
def shipped_function(program: Program, kernel: str) -> EmulatedFunction:
    """One of an operator's kernels, with every check on."""
    return EmulatedFunction(_load_once(program), kernel)


def _default_timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    try:
        seconds = float(text) if text else DEFAULT_TIMEOUT
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(f"{TIMEOUT_VARIABLE}={text!r} must be a positive number of seconds")
    return seconds
