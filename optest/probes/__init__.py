"""Further calls of a kernel, each made to expose one kind of fault.

A probe keeps the call's shapes and scalars; to add one, write one decorated function in the
module of its family. The package `variation` makes the calls that differ in those.
"""

from collections.abc import Iterable
from types import MappingProxyType

from optest.model.arguments import Role
from optest.model.case import Case
from optest_kernels.core.errors import unknown_name

from . import arrangements, codes, edges, memory, special, state, swamping, values
from .probe import Family, Probe
from .variation import VARIATIONS

PROBES = MappingProxyType(
    {
        each.name: each
        for module in (state, memory, values, edges, codes, swamping, special, arrangements)
        for each in vars(module).values()
        if isinstance(each, Probe)
    }
)
# Under a time budget these run first: each takes few calls, and exposes a common fault.
_MOST_TELLING = (
    *("scales", "negative", "large", "positive", "changed", "offset", "small", "ties", "zeros"),
    *("indices", "scalars", "shapes", "nan", "strided"),
)


def require_known(names: Iterable[str]) -> None:
    for name in names:
        if name not in PROBES and name not in VARIATIONS:
            raise ValueError(unknown_name("probe", name, [*PROBES, *VARIATIONS]))


def probes_for(case: Case, named: str | None = None) -> list[Probe]:
    """Those that the case allows, in running order. The one `named` runs without `vary` too."""

    def applies(each: Probe) -> bool:
        # A hand-set tolerance speaks for values like the given ones only.
        unfounded = case.tolerance and each.family in (Family.VALUES, Family.POOLED)
        wanted = each.backward or case.gradient is None
        wanted &= not each.needs_vary or bool(case.search.vary) or each.name == named
        return wanted and not unfounded and each.name not in case.contract.skip_probes

    return sorted(filter(applies, PROBES.values()), key=lambda each: each.family)


def variations_for(case: Case) -> list[str]:
    """Those that the case asks for. A hand-set tolerance or grad_out suits the given call alone."""
    if case.tolerance or (case.gradient and case.gradient.grad_out is not None):
        return []
    declared = {
        "shapes": case.search.every_shape,
        "scalars": any(scalar.choices for scalar in case.scalars),
        "indices": any(each.role in (Role.INDICES, Role.OFFSETS) for each in case.arguments),
    }
    wanted = [name for name in VARIATIONS if declared[name] or name in case.search.vary]
    return [name for name in wanted if name not in case.contract.skip_probes]


def most_telling_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (*_MOST_TELLING, name).index(name))
