"""A validated call: attributes parsed, shapes planned, nothing run yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import registry
from .dtypes import ALL_DTYPES, Array, DType, Spec
from .kernel import Packed
from .memory import require_describable
from .op import Op, Plan

CACHED_CALLS = 2048  # many networks' worth of distinct layers
_SUPPORTED = frozenset(ALL_DTYPES)


@dataclass(frozen=True, eq=False)
class Call:
    op: Op
    specs: tuple[Spec | None, ...]
    attrs: Mapping[str, Any]
    plan: Plan | None
    dtype: DType  # of the variant
    chosen: dict[Any, Any] = field(default_factory=dict)  # dispatch's memo of kernels that ran


_calls: dict[Any, Call] = registry.memo()


def prepare(op: Op, inputs: Sequence[Array | None], attrs: Mapping[str, Any]) -> Call:
    """Validate a call, or recall that an equal one was valid."""
    specs = tuple(
        None if x is None and slot in op.optional_inputs else spec_of(op, slot, x)
        for slot, x in zip(op.inputs, inputs, strict=True)
    )
    parsed = op.parse_attributes(attrs)
    if op.plan is None:  # a user's attributes may be any objects, so they make no cache key
        return _plan(op, specs, parsed)
    key = (op, specs, repr(parsed))  # repr tells -0.0 from 0.0, and makes NaN equal itself
    call = _calls.get(key)
    if call is None:
        if len(_calls) >= CACHED_CALLS:
            _calls.clear()
        call = _calls[key] = _plan(op, specs, parsed)
    return call


def spec_of(op: Op, name: str, array: Any) -> Spec:
    if type(array) is not np.ndarray:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{op.name}: {name} is a masked array; fill it first")
        if not isinstance(array, np.ndarray | np.generic | Packed) and not registry.place_of(array):
            raise TypeError(
                f"{op.name}: {name} must be a NumPy or CuPy array, not {type(array).__name__}"
            )
    if array.dtype not in _SUPPORTED:
        raise TypeError(
            f"{op.name}: {name} has dtype {array.dtype}; the supported ones are"
            f" {', '.join(dtype.name for dtype in ALL_DTYPES)}, in native byte order"
        )
    return Spec(tuple(array.shape), array.dtype)


def _plan(op: Op, specs: tuple[Spec | None, ...], parsed: Mapping[str, Any]) -> Call:
    attrs = op.with_defaults(parsed)
    try:
        plan = op.plan(*specs, **attrs) if op.plan else None
        for spec in plan.outputs if plan else ():
            require_describable(spec)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{op.name}: {error}") from None
    first = next(spec for spec in specs if spec is not None)
    return Call(op, specs, attrs, plan, op.variant_dtype(first.dtype, attrs))
