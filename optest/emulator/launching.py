"""One launch: validated as the driver would, run in the worker, and delivered or explained."""

import math
import os

from optest_kernels.core.cuda_launch import Launch

from . import findings, worker
from .executable import SHARED_LIMIT, Arguments, Executable
from .worker import Checks, Outcome

TIMEOUT_VARIABLE = "OPTEST_EMULATOR_TIMEOUT"
DEFAULT_TIMEOUT = 10.0  # CPU seconds for one block: time for some hundred million accesses


def default_timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    try:
        seconds = float(text) if text else DEFAULT_TIMEOUT
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(f"{TIMEOUT_VARIABLE}={text!r} must be a positive number of seconds")
    return seconds


def require_launchable(kernel: Executable, launch: Launch) -> None:
    if kernel.thread_bound and math.prod(launch.block) > kernel.thread_bound:
        raise ValueError(
            f"{kernel.name}: block={launch.block} has more threads than its __launch_bounds__"
        )
    if launch.opted_shared_bytes > (room := SHARED_LIMIT - kernel.static_shared_bytes):
        raise ValueError(
            f"{kernel.name}: max_dynamic_shared_size_bytes={launch.opted_shared_bytes}; beside"
            f" {kernel.static_shared_bytes} static bytes the emulator allows {room}, as sm_80 does"
        )
    if (size := kernel.static_shared_bytes + launch.shared_bytes) > worker.shared_limit(launch):
        raise findings.too_much_shared_memory(kernel, launch, size)


def rehearse(kernel: Executable, launch: Launch, arguments: Arguments, checks: Checks) -> Outcome:
    """Run a launch without changing any array, and raise what it finds."""
    __tracebackhide__ = True
    require_launchable(kernel, launch)
    return without_finding(worker.run(kernel, launch, arguments, checks), kernel, launch, checks)


def without_finding(
    outcome: Outcome, kernel: Executable, launch: Launch, checks: Checks
) -> Outcome:
    __tracebackhide__ = True
    if outcome.report:
        outcome.deliver()  # what it printed
        scene = findings.Scene(outcome.report, outcome.buffers, kernel, launch, checks)
        raise findings.explain(scene)
    return outcome
