"""Further calls of a kernel, each made to expose one kind of fault.

To add a probe, write one decorated function in the module of its family.
"""

from . import memory, special, state, swamping, values
from .catalogue import PROBES, require_known, run_probes

__all__ = [
    "PROBES",
    "memory",
    "require_known",
    "run_probes",
    "special",
    "state",
    "swamping",
    "values",
]
