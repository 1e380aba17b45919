"""What the judge is asked, and what it answers."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

Grade: TypeAlias = Literal["right", "fragile", "wrong", "unjudged"]
# The first that any reason has is the verdict: a fault stands even if another check could not run.
PRECEDENCE: tuple[Grade, ...] = ("wrong", "unjudged", "fragile", "right")
_MOST_GIBIBYTES = 2**20


@dataclass(frozen=True)
class Options:
    allow_framework: bool = False
    grad: bool = False
    seed: int = 0
    timeout: float = 180.0  # seconds for one call; a build with torch's own headers needs a minute
    budget: float = 300.0  # seconds for one round of probes
    memory: float = 8.0  # GiB that the solution may allocate on the host

    def __post_init__(self) -> None:
        for name in "timeout", "budget", "memory":
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {value!r}")
        if self.memory > _MOST_GIBIBYTES:
            raise ValueError(f"memory is in GiB, up to {_MOST_GIBIBYTES}, not {self.memory!r}")

    def arguments(self) -> list[str]:
        """The command's options that ask for these."""
        changed = {k: v for k, v in vars(self).items() if v != getattr(Options, k)}
        flags = {f"--{name.replace('_', '-')}": value for name, value in changed.items()}
        return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


class Reason(TypedDict):
    verdict: Grade  # that this reason alone would lead to
    kind: str
    message: str
    probe: str | None
    call: str | None  # the shapes on which it shows


class Judgement(TypedDict):
    problem: str
    solution: str
    verdict: Grade
    place: str
    sizes: dict[str, Any]  # the problem's variables that were changed, with their new values
    reasons: list[Reason]
    notes: list[str]
    replay: str
    digest: str  # of both files and the options


def reason(
    verdict: Grade, kind: str, message: str, probe: str | None = None, call: str | None = None
) -> Reason:
    return Reason(verdict=verdict, kind=kind, message=message, probe=probe, call=call)


class CannotJudge(Exception):
    """The judge has met a limit of its own. The arguments are the reason's kind and message."""
