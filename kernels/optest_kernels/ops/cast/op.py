"""cast: its attributes, and Paddle's ways to name a dtype."""

from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np

from ...core.attributes import Flag, optional
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import FLOAT8S, FLOATS, STANDARD_DTYPES, Array, DType, Spec, as_dtype
from ...core.errors import UnsupportedError
from ...core.op import Plan

__all__ = ["cast", "cast_grad"]

DTYPES = (*STANDARD_DTYPES, *FLOAT8S)
DIFFERENTIABLE = (*FLOATS, *FLOAT8S)

# Paddle's VarDesc.VarType.
_VAR_TYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}


@dataclass(frozen=True)
class CastPlan(Plan):
    """The gradient is a plain cast of grad_out, from `target` back to `source`."""

    source: DType
    target: DType
    saturate: bool  # false unless the target is an integer or fp8: it changes nothing elsewhere


def _dtype_or_code(value: Any) -> DType:
    if hasattr(type(value), "__members__"):
        # Paddle's two enumerations number their members differently, so go by name.
        return as_dtype(value.name.replace("FP", "float").replace("BF16", "bfloat16"))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        if value not in _VAR_TYPES:
            known = ", ".join(f"{code} ({name})" for code, name in _VAR_TYPES.items())
            raise ValueError(f"a number must be one of Paddle's VarType codes: {known}")
        return as_dtype(_VAR_TYPES[int(value)])
    return as_dtype(value)


def _plan(x: Spec, *, out_dtype: DType, in_dtype: DType | None, saturate: bool) -> CastPlan:
    if in_dtype is not None and in_dtype != x.dtype:
        raise ValueError(f"in_dtype={in_dtype}, but X is {x.dtype}; make them agree, or omit it")
    if out_dtype not in DTYPES:
        raise ValueError(f"out_dtype={out_dtype} is not among {', '.join(map(str, DTYPES))}")
    saturate = saturate and (out_dtype.kind in "iu" or out_dtype in FLOAT8S)
    return CastPlan((Spec(x.shape, out_dtype),), x.dtype, out_dtype, saturate)


def require_gradient(plan: CastPlan) -> None:
    if plan.saturate:
        raise UnsupportedError("a saturating cast has no gradient here; pass saturate=False")


@operator(inputs=("X",), outputs=("Out",), plan=_plan, exact=True)
def cast(
    x: Array,
    *,
    out_dtype: Annotated[Any, _dtype_or_code],
    in_dtype: Annotated[Any, optional(_dtype_or_code)] = None,
    saturate: Flag = False,
    **options: Unpack[Options],
) -> Array:
    """x in another dtype, with the same bits on every place.

    To a float: one rounding to nearest even. Overflow gives infinity, or NaN in an fp8 format that
    has none; with `saturate`, fp8 clamps. From a float to an integer: truncates, or with `saturate`
    rounds half to even; both clamp, and NaN gives 0. Between integers: wraps, or with `saturate`
    clamps. To bool: whether x is nonzero.
    """


cast_grad = gradient_of(cast)
