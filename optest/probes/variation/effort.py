"""Counts the work of a check, so that its search is as wide as a few plain checks pay for.

Work is counted in elements and not in seconds, so that the machine's speed does not decide it.
"""

from dataclasses import dataclass, field
from typing import Any

from optest.judging.session import Session

# These are rough. benchmarks/checker/cost.py measures the times that they lead to.
_CALL = 6000  # elements that take as long to check as a call's own overhead
_SETTING_UP = {False: 2.0, True: 5.0}  # calls' worth that a varied call costs; True is backward
_MIXED = 5 * _CALL  # a small mixed call with its probes
_ALLOWANCE = 2.6  # times the work of the plain probes. To find the geometry is not counted


@dataclass
class Effort:
    plain: float = 0.0  # of the probes that run without `vary`
    spent: float = 0.0  # on the rest
    kernel_seconds: float = 0.0  # of the latest varied call
    too_slow: list[str] = field(default_factory=list)  # the sizes that were left out for time

    def left_after(self, mixed_calls: int) -> float:
        return _ALLOWANCE * self.plain - self.spent - mixed_calls * _MIXED

    def add(self, session: Session[Any], calls: float, is_varied: bool) -> None:
        arrays = *session.given.arrays, *session.baseline
        work = calls * (_CALL + sum(x.size for x in arrays))
        self.plain += work * (not is_varied)
        self.spent += work * is_varied

    def add_varied(self, session: Session[Any]) -> None:
        self.add(session, _SETTING_UP[session.backward], True)
        self.kernel_seconds = session.seconds

    def add_invalid(self) -> None:
        """For a call that was drawn, and that the reference turned down."""
        self.spent += _CALL / 2
