"""A faulty kernel and its correct twin, written as one function of a `bug` flag."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest_kernels.core.dtypes import Array, DType, accumulator, is_floating

from ..trial import Draw, Trial, draw_inputs

KINDS = (
    "accumulator",  # too narrow, or serial
    "range",  # an intermediate overflows or underflows
    "cancellation",
    "rounding",
    "precision",  # a hidden step in a narrower dtype, or a short approximation
    "special",  # NaN, infinity, zero, or a wrong start value
    "padding",
    "geometry",
    "attribute",  # ignored or swapped
    "layout",
    "tail",
    "index",  # an index that wraps
    "unwritten",
    "aliasing",
    "state",
    "race",
    "gradient",  # the backward disagrees with the forward
    "convention",
    "empty",  # a result that only a check of nothing would pass
)


@dataclass(frozen=True)
class Pair:
    body: Callable[..., Any]
    kind: str
    dtype: DType
    reference: Callable[..., Any]
    draws: tuple[Draw, ...]
    raw: bool
    contract: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.body.__name__

    @property
    def backward(self) -> bool:
        return "dy" in inspect.signature(self.body).parameters

    def trial(self, *, bug: bool, seed: int = 0) -> Trial:
        """A new trial each time, since some kernels keep state."""
        inputs = draw_inputs(self.name, self.draws, self.dtype, seed)
        parameters = inspect.signature(self.body).parameters
        state: dict[str, Any] = {"state": {}} if "state" in parameters else {}

        def kernel(*arrays: Array, **buffer: Array) -> Any:
            with np.errstate(all="ignore"):
                if self.raw:
                    return self.body(bug, *arrays, **state, **buffer)
                return self._store(self.body(bug, *map(_widen, arrays), **state, **buffer))

        def writer(*arrays: Array, out: Array) -> None:
            kernel(*arrays, out=out)

        chosen = writer if "out" in parameters else kernel
        return Trial(self.name, chosen, self.reference, inputs, self.backward, self.contract)

    def _store(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(self._store, result))
        if result is None or not is_floating(result.dtype):
            return result
        return np.asarray(result).astype(self.dtype)


def fault(
    kind: str,
    dtype: DType,
    reference: Callable[..., Any],
    *draws: Draw,
    raw: bool = False,
    **contract: Any,
) -> Callable[[Callable[..., Any]], Pair]:
    """Declare `body(bug, *inputs)`, or a backward `body(bug, dy, *inputs)`.

    Unless `raw`, the body gets copies in the accumulator's dtype and its results are rounded to
    `dtype`. It may also ask for `out`, and for `state`, a dict that lasts between calls.
    """
    if kind not in KINDS:
        raise ValueError(f"unknown kind of fault {kind!r}")
    return lambda body: Pair(body, kind, dtype, reference, draws, raw, contract)


def _widen(array: Any) -> Any:
    if isinstance(array, tuple):
        return tuple(map(_widen, array))
    return array.astype(accumulator(array.dtype), order="C") if is_floating(array.dtype) else array
