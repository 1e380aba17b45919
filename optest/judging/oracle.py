"""Calls the reference, which may change its inputs, reuse its outputs or refuse a probe."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray, widen
from optest.model.trees import as_tuple
from optest_kernels.core.dtypes import ALL_DTYPES, FLOAT64

from .statistics import finite_or_zero, quantile

Arrays: TypeAlias = tuple[NDArray, ...]
Item = TypeVar("Item")

_WITHIN_FLOAT32, _BEYOND_FLOAT32 = 2.0**-16, 2.0**-30  # relative changes
_REORDERED = 2.0**-12  # relative: more than another order of summation changes, even in float32
# A random mask over a few elements may come out the same twice, so those are tried more often.
_FEW_ELEMENTS, _REPEATS_OF_FEW = 256, 8


def replaced(items: Sequence[Item], position: int, item: Item) -> tuple[Item, ...]:
    return (*items[:position], item, *items[position + 1 :])


def is_wide(array: NDArray) -> bool:
    """Whether a widened array is a floating one."""
    return bool(array.dtype == FLOAT64)


class Oracle:
    """The reference as a pure function. Its floating results are always float64."""

    def __init__(self, case: Case) -> None:
        if case.reference is None:
            raise ValueError("there is no reference to check the kernel against")
        self._case, self._reference = case, case.reference

    def on_given(self) -> Arrays:
        """The answer on the given inputs. To have none is misuse."""
        inputs = self._case.inputs
        try:
            answer = self._call(inputs)
        except Exception as error:
            raise ValueError(f"the reference raised on the given inputs: {error!r}") from error
        results = _as_arrays(answer)
        if self._case.require_finite and all(np.isfinite(x).all() for x in inputs):
            self._require_defined(results)
        if self._case.probed:
            self._require_repeatable(results)
        return results

    def on(self, inputs: Sequence[NDArray], spare: int | None = None) -> Arrays | None:
        """The answer on other inputs, or None where the reference refuses them.

        `spare` is the position of a float64 input that the caller no longer needs. It is not
        copied, and nor are the results, which the next call may then overwrite.
        """
        try:
            return _as_arrays(self._call(inputs, spare), copy=spare is None)
        except Exception:
            return None

    def near(self, inputs: Sequence[NDArray], like: Arrays, spare: int | None = None) -> Arrays:
        """Float64 results shaped as `like`, with NaN where there is nothing to compare with it."""
        results = self.on(inputs, spare)
        if results is None or [r.shape for r in results] != [r.shape for r in like]:
            return tuple(np.full(r.shape, np.nan) for r in like)
        return tuple(r.astype(FLOAT64, copy=False) for r in results)

    def seems_narrow(self) -> bool:
        """Whether most outputs lose their slope at a step too small for float32 to hold."""
        return self._loses_slopes

    @cached_property
    def _loses_slopes(self) -> bool:
        rng, inputs = np.random.default_rng(0), list(map(widen, self._case.inputs))
        outputs = self.on(inputs) or ()
        fields = [rng.uniform(-1, 1, x.shape) for x in inputs]

        def slopes(step: float) -> NDArray:
            pairs = zip(inputs, fields, strict=True)
            moved = [np.asarray(x * (1 + step * v)) if is_wide(x) else x for x, v in pairs]
            changes = zip(self.near(moved, outputs), outputs, strict=True)
            return np.concatenate([[], *((a - r).ravel() / step for a, r in changes if is_wide(r))])

        coarse, fine = slopes(_WITHIN_FLOAT32), slopes(_BEYOND_FLOAT32)
        lost = (coarse != 0) & (np.abs(fine - coarse) > np.abs(coarse) / 4)
        return bool(np.count_nonzero(lost) > lost.size / 3)

    def _call(self, inputs: Sequence[NDArray], spare: int | None = None) -> Any:
        return self._reference(*(x if i == spare else widen(x) for i, x in enumerate(inputs)))

    def _require_repeatable(self, results: Arrays) -> None:
        """Sums in another order may differ in their last bits, but no more."""
        size = sum(result.size for result in results)
        for _ in range(_REPEATS_OF_FEW if size < _FEW_ELEMENTS else 1):
            again = self.near(self._case.inputs, results)
            for position, (first, second) in enumerate(zip(results, again, strict=True)):
                if position in self._case.unchecked_outputs or np.array_equal(first, second):
                    continue
                typical = quantile(np.abs(finite_or_zero(first)))
                if not np.allclose(second, first, _REORDERED, _REORDERED * typical, equal_nan=True):
                    raise ValueError(
                        "the reference gave two different answers to the given inputs, in its"
                        f" {self._case.output_name(position, len(results))}. If it is random, draw"
                        " the mask or the noise beforehand and pass it to both functions as an"
                        " input, or have both seed their generator alike on every call"
                    )

    def _require_defined(self, results: Arrays) -> None:
        """An infinity, such as a mask, is a value to match. A NaN is not."""
        for position, result in enumerate(results):
            if np.isnan(result).any():
                bad = np.argwhere(np.isnan(result))
                index = tuple(bad[0].tolist())
                raise ValueError(
                    f"the reference is not finite on the given inputs: its"
                    f" {self._case.output_name(position, len(results))} is {result[index]} at"
                    f" index {index}, and at {len(bad) - 1} more; give inputs within its domain"
                )


def _as_arrays(answer: Any, copy: bool = True) -> Arrays:
    results = tuple(map(np.asarray, as_tuple(answer)))
    for result in results:
        if result.dtype not in ALL_DTYPES:
            found = "None" if answer is None else f"dtype {result.dtype}"
            raise TypeError(f"the reference must return real arrays, or a tuple; got {found}")
    return tuple(map(widen, results)) if copy else results
