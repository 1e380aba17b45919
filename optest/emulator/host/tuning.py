"""Which configuration of an autotuned kernel runs."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

_Configuration = TypeVar("_Configuration")


class Tuning:
    def __init__(self) -> None:
        self.chosen: dict[str, str] = {}  # the last configuration of each kernel, for messages
        self.turn = 0
        self.known: dict[int, set[str]] = {}  # by turn: what the kernels launched so far would run

    def configurations(self) -> Iterator[int]:
        """Count turns until every autotuned kernel launched in them has had every configuration."""
        self.known.clear()
        try:
            while self.turn < max(len(self.known), 1):
                yield self.turn
                if not self.known:
                    raise ValueError(
                        "configurations(): no autotuned kernel was launched in this process,"
                        " so there are none to go through; isolate=True launches in another"
                    )
                self.turn += 1
        finally:
            self.turn = 0

    def in_order(self, configurations: Sequence[_Configuration]) -> list[_Configuration]:
        """This turn's configuration, and then the others in case it does not fit the GPU."""
        for turn, configuration in enumerate(configurations):
            self.known.setdefault(turn, set()).add(str(configuration))
        first = self.turn % len(configurations)
        return [*configurations[first:], *configurations[:first]]
