"""What a kernel may do at the two ends of a format's range, where libraries differ.

Each function replaces what the contract allows by what the judges expect, and leaves the rest.
"""

from collections.abc import Iterator

import numpy as np

from optest.judging.oracle import Arrays
from optest.judging.wording import index_of
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, round_to, widen
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import FLOAT32, MINIFLOATS, is_floating

# Times the largest value. No rounding of intermediates brings a result back in range from there.
SURE_OVERFLOW = 1.25
_WORDS = {"saturate": "saturates", "nonfinite": "is not finite"}


class Conventions:
    """Of one kernel. It may follow either rule for overflow, but must keep to one."""

    def __init__(self, case: Case) -> None:
        self._flushes = case.contract.subnormals == "flush"
        self._declared = case.contract.overflow or ("nonfinite" if case.exact else None)
        # By output and by whether the answer was infinite, which some saturating casts keep.
        self._seen: dict[tuple[str, bool], str] = {}

    def settled(
        self, name: str, result: NDArray, expected: NDArray, ignored: NDArray | bool, *, exact: bool
    ) -> NDArray:
        """`exact` says that the result has one right value, with no noise before its rounding."""
        if not (result.dtype in MINIFLOATS or (self._flushes and is_floating(result.dtype))):
            return result
        limits, actual = format_of(result.dtype), widen(result)
        ideal = round_to(expected, result.dtype)
        allowed = np.zeros(result.shape, bool)
        if self._flushes:
            allowed |= (actual == 0) & (np.abs(expected) < limits.smallest_normal)
        if not limits.has_nan:
            allowed |= np.isnan(expected)
        elif result.dtype in MINIFLOATS:
            allowed |= self._overflowed(
                name, actual, np.where(ignored, np.nan, expected), ideal, exact
            )
            if not exact:  # noise may carry a result over the edge
                edge = np.sign(expected) * limits.largest
                crossed = (np.abs(expected) > limits.largest) & np.isfinite(ideal)
                crossed &= ~np.isfinite(actual) & (self._declared != "saturate")
                result = np.where(crossed, round_to(edge, result.dtype), result)
        if limits.lowest > 0:  # a format for scales has no answer for these
            allowed |= expected < 2 * limits.lowest if exact else expected < limits.lowest
        return np.where(allowed, ideal, result)

    def flushed(self, arrays: Arrays) -> Iterator[Arrays]:
        """The inputs as the kernel may have read them. A GPU flushes only float32's subnormals."""
        for least in (format_of(FLOAT32).smallest_normal, np.inf) if self._flushes else ():
            read = tuple(_flushed(x, least) if is_floating(x.dtype) else x for x in arrays)
            if any(new is not old for new, old in zip(read, arrays, strict=True)):
                yield read

    def _overflowed(
        self, name: str, actual: NDArray, expected: NDArray, ideal: NDArray, exact: bool
    ) -> NDArray:
        """Where the answer is too large, and the result is what one of the rules makes of it."""
        largest = format_of(ideal.dtype).largest
        beyond = ~np.isfinite(ideal) & (np.abs(expected) > largest)
        followed = {
            "saturate": beyond & (actual == np.sign(expected) * largest),
            "nonfinite": beyond & ((actual == widen(ideal)) | (np.isnan(actual) & np.isnan(ideal))),
        }
        is_sure = exact or np.abs(expected) > SURE_OVERFLOW * largest
        for rule, where in followed.items():
            shown = where & (is_sure if rule == "saturate" else True)
            for infinite in False, True:
                if (witnesses := shown & (np.isinf(expected) == infinite)).any():
                    self._require(rule, name, infinite, witnesses, expected)
        return np.asarray(followed["saturate"] | followed["nonfinite"])

    def _require(
        self, rule: str, name: str, infinite: bool, witnesses: NDArray, expected: NDArray
    ) -> None:
        due = self._declared or self._seen.setdefault((name, infinite), rule)
        if rule != due:
            index = index_of(int(witnesses.argmax()), witnesses.shape)
            why = f"overflow={due!r}" if self._declared else f"elsewhere it {_WORDS[due]}"
            raise CheckFailure(
                f"{name}: it {_WORDS[rule]} in {np.count_nonzero(witnesses)} element(s) that"
                f" overflow, but {why}",
                [f"The first is at index {index}, where the answer is {expected[index]:.6g}"],
            )


def _flushed(x: NDArray, least: float) -> NDArray:
    wide = widen(x)
    is_small = (np.abs(wide) < min(least, format_of(x.dtype).smallest_normal)) & (wide != 0)
    return round_to(np.where(is_small, wide * 0, wide), x.dtype) if is_small.any() else x
