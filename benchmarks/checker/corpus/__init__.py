"""Faulty kernels, each with a correct twin. All are model-written.

A fault belongs here if some values, layout or order of calls shows it at the given shapes.
"""

from types import ModuleType

from . import (
    arithmetic,
    blind_five,
    blind_four,
    blind_one,
    blind_six,
    blind_three,
    blind_two,
    gradients,
    indexing,
)
from .pair import KINDS, Pair

__all__ = ["KINDS", "PAIRS", "SETS", "Pair", "pairs_in"]


def pairs_in(*modules: ModuleType) -> tuple[Pair, ...]:
    return tuple(x for module in modules for x in vars(module).values() if isinstance(x, Pair))


SETS = {
    "by-kind": pairs_in(arithmetic, indexing, gradients),
    "blind-one": pairs_in(blind_one),
    "blind-two": pairs_in(blind_two),
    "blind-three": pairs_in(blind_three),
    "blind-four": pairs_in(blind_four),
    "blind-five": pairs_in(blind_five),
    "blind-six": pairs_in(blind_six),
}
PAIRS = tuple(pair for pairs in SETS.values() for pair in pairs)
