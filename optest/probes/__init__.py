"""Further calls of a kernel, each made to expose one kind of fault.

A probe keeps the call's shapes and scalars; to add one, write one decorated function in the
module of its family. The package `variation` makes the calls that differ in those.
"""

from collections.abc import Iterable
from types import MappingProxyType

from optest.model.case import Case
from optest_kernels.core.errors import unknown_name

from . import memory, special, state, swamping, values
from .probe import Family, Probe
from .variation import VARIATIONS

PROBES = MappingProxyType(
    {
        each.name: each
        for module in (state, memory, values, swamping, special)
        for each in vars(module).values()
        if isinstance(each, Probe)
    }
)


def require_known(names: Iterable[str]) -> None:
    for name in names:
        if name not in PROBES and name not in VARIATIONS:
            raise ValueError(unknown_name("probe", name, [*PROBES, *VARIATIONS]))


def probes_for(case: Case) -> list[Probe]:
    """Those that the case allows, in running order."""

    def applies(each: Probe) -> bool:
        # A hand-set tolerance speaks for values like the given ones only.
        unfounded = case.tolerance and each.family in (Family.VALUES, Family.POOLED)
        wanted = each.backward or case.gradient is None
        return wanted and not unfounded and each.name not in case.contract.skip_probes

    return sorted(filter(applies, PROBES.values()), key=lambda each: each.family)
