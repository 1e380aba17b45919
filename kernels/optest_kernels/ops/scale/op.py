"""scale: signature and attribute rules."""

from dataclasses import dataclass
from typing import Annotated, Any, SupportsFloat, Unpack

import numpy as np

from ...core.attributes import Flag, real
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, DType, Spec
from ...core.op import Plan


@dataclass(frozen=True)
class ScalePlan(Plan):
    """For an integer X, `scale` and `bias` are ints in its range, and the arithmetic wraps."""

    scale: float
    bias: float
    bias_after_scale: bool


def _number(value: Any) -> float:
    """A float, unless that would change an integer, which an int64 X needs whole."""
    nearest = real(value)
    return int(value) if isinstance(value, int | np.integer) and int(value) != nearest else nearest


def _whole(name: str, value: float, dtype: DType) -> int:
    limits = np.iinfo(dtype)
    if not (limits.min <= value <= limits.max and value == int(value)):
        raise ValueError(
            f"{name}={value!r}: X is {dtype}, so it must be a whole number from {limits.min} to"
            f" {limits.max}; cast X to a floating dtype to use any other"
        )
    return int(value)


def _plan(x: Spec, *, scale: float, bias: float, bias_after_scale: bool) -> ScalePlan:
    if x.dtype.kind != "i":
        return ScalePlan((x,), float(scale), float(bias), bias_after_scale)
    factor, addend = _whole("scale", scale, x.dtype), _whole("bias", bias, x.dtype)
    return ScalePlan((x,), factor, addend, bias_after_scale)


@operator(inputs=("X",), outputs=("Out",), plan=_plan, in_place=True)
def scale(
    x: Array,
    *,
    scale: Annotated[SupportsFloat, _number] = 1.0,
    bias: Annotated[SupportsFloat, _number] = 0.0,
    bias_after_scale: Flag = True,
    **options: Unpack[Options],
) -> Array:
    """x * scale + bias, or (x + bias) * scale. Integers are exact, and wrap on overflow."""


scale_grad = gradient_of(scale)

__all__ = ["scale", "scale_grad"]
