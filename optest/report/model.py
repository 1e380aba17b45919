"""What a run leaves behind."""

from dataclasses import dataclass, field
from typing import NamedTuple

from optest.ledger import Record

# From least to most serious; an item takes the most serious outcome of its phases.
OUTCOMES = ("passed", "skipped", "xfailed", "failed")


class Cell(NamedTuple):
    """One variant of one operator."""

    op: str
    place: str
    library: str
    dtype: str


@dataclass
class Item:
    id: str
    cell: Cell | None = None  # None for a test that is not tied to a variant
    outcome: str = "passed"
    reason: str | None = None  # of a skip, an expected failure or a failure
    checks: list[Record] = field(default_factory=list)

    @property
    def share(self) -> float | None:
        """The largest share of its bound that a check used."""
        return max((c.share for c in self.checks if c.share is not None), default=None)

    @property
    def loosened(self) -> list[str]:
        return sorted({text for check in self.checks for text in check.loosened})


@dataclass
class Report:
    items: list[Item] = field(default_factory=list)
    registered: set[Cell] = field(default_factory=set)  # every variant of the collected operators
    environment: dict[str, str] = field(default_factory=dict)
    devices: dict[str, str] = field(default_factory=dict)  # by place, for those that ran
    seed: int = 0
    incomplete: str | None = None  # why the run did not reach its end
