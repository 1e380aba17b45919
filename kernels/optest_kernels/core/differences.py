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

    def covers(self, op: str, variant: Variant, case: str, backward: bool) -> bool:
        return (
            (self.op, self.place, self.library) == (op, variant.place, variant.library)
            and (self.dtypes is None or variant.dtype in self.dtypes)
            and self.backward in (None, backward)
            and any(fnmatch.fnmatch(case, pattern) for pattern in self.cases)
        )
