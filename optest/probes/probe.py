"""What a probe is."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

from optest.judging.session import Session

Run: TypeAlias = Callable[[Session[Any]], None]


class Family(IntEnum):
    """In running order. A stale cache fails every value probe, so state comes first to name it."""

    STATE = 0
    MEMORY = 1
    VALUES = 2
    SPECIAL = 3
    POOLED = 4  # judges what many calls have in common


@dataclass(frozen=True)
class Probe:
    name: str
    family: Family
    exposes: str
    run: Run
    backward: bool = True  # whether it applies to a backward kernel too
    way_out: str | None = None  # how to declare that the kernel need not pass it
    needs_vary: bool = False  # it runs only with `vary`, which asks for a wider search


def probe(
    name: str,
    family: Family,
    exposes: str,
    *,
    backward: bool = True,
    way_out: str | None = None,
    needs_vary: bool = False,
) -> Callable[[Run], Probe]:
    return lambda run: Probe(name, family, exposes, run, backward, way_out, needs_vary)
