"""Notices results whose last bits are never used, however small the error that this makes."""

from collections import defaultdict

import numpy as np

from optest.model.rounding import NDArray
from optest.model.verdict import CheckFailure
from optest.running.buffers import bits

from .statistics import sample

LOW_BITS = 3
WITNESSES = 12  # distinct values; by chance all end in three zero bits once in 2**36


class MantissaTally:
    """Evidence from every call. Cancellation clears low bits too, but not on every probe."""

    def __init__(self) -> None:
        self._witnesses: dict[str, set[int]] = defaultdict(set)
        self._cleared: set[str] = set()  # results that have been seen to use their last bits

    def wants(self, name: str) -> bool:
        return name not in self._cleared

    def add(self, name: str, result: NDArray, inexact: NDArray | bool) -> None:
        """`inexact` marks the elements that would need their last bits to be right."""
        patterns = sample(bits(result[np.isfinite(result) & (result != 0) & inexact]))
        if (patterns % 2**LOW_BITS).any():
            self._cleared.add(name)
        else:
            self._witnesses[name].update(patterns.tolist())

    def is_undecided(self) -> bool:
        suspects = (seen for name, seen in self._witnesses.items() if self.wants(name))
        return any(0 < len(seen) < WITNESSES for seen in suspects)

    def require_all_used(self) -> None:
        for name, patterns in self._witnesses.items():
            if self.wants(name) and len(patterns) >= WITNESSES:
                unused = min((pattern & -pattern).bit_length() - 1 for pattern in patterns)
                raise CheckFailure(
                    f"{name}: the last {unused} bits are zero in all {len(patterns)} values seen,"
                    " so it passed through a narrower format",
                    ["If that is intended, declare it with compute_dtype="],
                )
