"""Where a library is known to depart from an operator's rules."""

import fnmatch
from collections.abc import Collection
from dataclasses import dataclass

from .dtypes import DType
from .kernel import Variant


@dataclass(frozen=True)
class Difference:
    op: str
    place: str
    library: str
    cases: tuple[str, ...]  # names of shipped cases, or globs
    reason: str
    dtypes: Collection[DType] | None = None
    backward: bool | None = None


known: list[Difference] = []


def reason_for(op: str, variant: Variant, case: str, *, backward: bool) -> str | None:
    """The declared reason why this shipped case fails on this variant."""
    for each in known:
        if (
            (each.op, each.place, each.library) == (op, variant.place, variant.library)
            and (each.dtypes is None or variant.dtype in each.dtypes)
            and each.backward in (None, backward)
            and any(fnmatch.fnmatch(case, pattern) for pattern in each.cases)
        ):
            return each.reason
    return None
