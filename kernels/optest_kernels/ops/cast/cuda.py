"""cast on CUDA."""

from functools import cache

import numpy as np

from ...backends.cuda.geometry import launch_map
from ...backends.cuda.launch import Source, Struct
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOAT8S, INT32, STANDARD_DTYPES, Array, DType
from . import float8
from .op import DIFFERENTIABLE, DTYPES, CastPlan, require_gradient

_FLOAT8 = "Float8"  # one C++ type for all four, whose format is an argument
_TYPES = (*STANDARD_DTYPES, _FLOAT8)
_CAST = Source(__file__, "cast.cu").kernel("cast", _TYPES)
_FORMAT = Struct(**dict.fromkeys(float8.Format._fields, INT32))


@cuda_kernel("cast", dtypes=DTYPES)
def forward(plan: CastPlan, x: Array, out: Array) -> None:
    _cast(x, out, plan.saturate)


@cuda_kernel("cast", dtypes=DIFFERENTIABLE, backward=True)
def backward(plan: CastPlan, dy: Array, x: Array, dx: Array) -> None:
    require_gradient(plan)
    _cast(dy, dx, saturate=False)


def _cast(x: Array, out: Array, saturate: bool) -> None:
    (source, x_format), (target, out_format) = _described(x.dtype), _described(out.dtype)
    launch_map(_CAST[_TYPES[source]], (x, out), target, saturate, x_format, out_format)


@cache
def _described(dtype: DType) -> tuple[int, np.void]:
    """Its position among the types, and its format, which only an 8-bit float has a use for."""
    if dtype in FLOAT8S:
        return len(STANDARD_DTYPES), _FORMAT(**float8.format_of(dtype)._asdict())
    return STANDARD_DTYPES.index(dtype), _FORMAT(**dict.fromkeys(float8.Format._fields, 0))
