"""What an output must be after NaNs or infinities were planted in an input.

Kernels differ, legitimately, in how far these spread: an FFT spoils every output, and a direct
convolution skips the padding that the reference multiplies by zero. So the rule is only that they
are not swallowed, and that a finite answer which they lead to, as tanh(inf), is right. What the
caller has masked out may hold anything, though, and must reach no output.
"""

from dataclasses import dataclass

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, Oracle, replaced
from optest.judging.statistics import finite_or_zero, peak
from optest.model.rounding import NDArray, widen

from .judging import Answer

STAND_IN = 8.0  # times the peak: a finite value that wins any comparison
NEGLIGIBLE = 2.0**-30  # of the peak: no more than the reference's own rounding


@dataclass(frozen=True)
class Planting:
    oracle: Oracle
    before: Arrays  # the reference's outputs on the given inputs
    outputs: Arrays
    arrays: Arrays
    operand: Operand
    has_nan: bool

    @classmethod
    def of(
        cls, oracle: Oracle, given: Answer, arrays: Arrays, operand: Operand, judged: list[int]
    ) -> "Planting | None":
        """None if the reference is undefined for the `judged` outputs, as through inf - inf."""
        before, outputs = given.outputs, oracle.on(arrays) if judged else None
        if outputs is None or [r.shape for r in outputs] != [r.shape for r in before]:
            return None
        has_nan = bool((np.isnan(arrays[operand.position]) > np.isnan(operand.given)).any())
        if not has_nan and any((np.isnan(outputs[k]) > np.isnan(before[k])).any() for k in judged):
            return None
        return cls(oracle, before, outputs, arrays, operand, has_nan)

    def swallowed(self, k: int, result: NDArray) -> NDArray:
        """Where the result is finite, but must not be."""
        expected, finite = self.outputs[k], np.isfinite(result)
        due = ~np.isfinite(expected) & np.isfinite(self.before[k])
        if (due & finite).any():
            due &= np.isinf(expected) | self._dependent(k)
        # A sort may put NaN at either end, so it is enough that as many come out.
        return np.asarray(due & finite & (np.count_nonzero(~finite) < np.count_nonzero(due)))

    def free(self, k: int, result: NDArray) -> NDArray:
        """Where any result will do: near a NaN, or where an infinity has merely spread."""
        if self._is_masked_out():
            return np.asarray(False)
        if self.has_nan:
            return np.asarray(True)
        return np.asarray((self.outputs[k] == self.before[k]) & ~np.isfinite(result))

    def _is_masked_out(self) -> bool:
        """Whether a mask, lengths or indices keep the planted values from every output."""
        selects = any(x.dtype.kind in "biu" for x in self.arrays)
        return selects and all(map(np.array_equal, self.outputs, self.before))

    def _dependent(self, k: int) -> NDArray:
        """The outputs that change when finite values take the place of the planted ones."""
        position, given = self.operand.position, widen(self.operand.given)
        x = widen(self.arrays[position])
        planted = ~np.isfinite(x) & np.isfinite(given)

        def with_stand_in(value: float) -> NDArray:
            inputs = replaced(self.arrays, position, np.where(planted, value, x))
            return self.oracle.near(inputs, self.before)[k]

        size = STAND_IN * (peak(finite_or_zero(given)) or 1)
        high, low = with_stand_in(size), with_stand_in(-size)
        return np.asarray(~(np.abs(high - low) <= NEGLIGIBLE * peak(finite_or_zero(high))))
