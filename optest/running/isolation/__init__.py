"""Runs a kernel in a child process, so that a crash or a hang is an ordinary failure.

The reference and all judging stay in the parent. Arguments lie in memory that both share.

parent          starts the child, sends it each call, and notices its death
child           calls the kernel
shared_memory   the buffers, and how a message refers to them
sending         a kernel as bytes, for a parent that cannot be forked
"""

from optest.model.case import Case
from optest.running.runner import Runner

from .parent import ChildRunner

__all__ = ["ChildRunner", "runner_for"]


def runner_for(case: Case) -> Runner:
    return ChildRunner(case) if case.isolate else Runner(case)
