"""Faulty kernels, each with a correct twin, in one module for each kind. All are model-written.

A fault belongs here if some values, layout or order of calls shows it at the given shapes.
"""

import importlib
from types import ModuleType

from .pair import KINDS, Pair

__all__ = ["KINDS", "PAIRS", "Pair", "pairs_in"]


def pairs_in(*modules: ModuleType) -> tuple[Pair, ...]:
    return tuple(x for module in modules for x in vars(module).values() if isinstance(x, Pair))


PAIRS = pairs_in(*(importlib.import_module(f"{__name__}.{kind}") for kind in KINDS))
