"""The dtypes that operators take, and the shape-and-dtype record that plans work on."""

import math
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from .errors import unknown_name

Array: TypeAlias = Any  # a NumPy array, or an array of a place's own library such as CuPy
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT64: DType = np.dtype(np.float64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

FLOATS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
STANDARD_DTYPES = (*FLOATS, *INTEGERS, BOOL)

# Formats that data is stored in, and nothing is computed in. NumPy holds one element to a byte.
FLOAT8S: tuple[DType, ...] = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)  # powers of two, for scales
FLOAT6S: tuple[DType, ...] = (np.dtype(ml_dtypes.float6_e2m3fn), np.dtype(ml_dtypes.float6_e3m2fn))
FLOAT4: DType = np.dtype(ml_dtypes.float4_e2m1fn)
MINIFLOATS = (*FLOAT8S, E8M0, *FLOAT6S, FLOAT4)
INT4S: tuple[DType, ...] = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))

ALL_DTYPES = (*STANDARD_DTYPES, *MINIFLOATS, *INT4S)
_FLOATING, _INTEGRAL = frozenset(FLOATS + MINIFLOATS), frozenset(INTEGERS + INT4S)
_BY_NAME = {dtype.name: dtype for dtype in ALL_DTYPES}
_CANONICAL = {dtype: dtype for dtype in ALL_DTYPES}


class Spec(NamedTuple):
    """An array without its data."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def as_dtype(value: Any) -> DType:
    """The supported dtype that a name, a NumPy type or a dtype stands for."""
    if isinstance(value, str):
        if value.lower() not in _BY_NAME:
            raise ValueError(unknown_name("dtype", value, _BY_NAME))
        return _BY_NAME[value.lower()]
    if not isinstance(value, type | np.dtype):
        raise TypeError(f"a dtype is a name, a NumPy type or a dtype, not {value!r}")
    dtype = np.dtype(value)
    if dtype not in _CANONICAL:
        raise ValueError(unknown_name("dtype", str(dtype), _BY_NAME))
    return _CANONICAL[dtype]


def is_floating(dtype: DType) -> bool:
    """NumPy's own test misses bfloat16 and most minifloats."""
    return dtype in _FLOATING


def is_integer(dtype: DType) -> bool:
    """NumPy's own test misses the 4-bit integers."""
    return dtype in _INTEGRAL


def carrier(dtype: DType) -> DType:
    """The dtype, or for one of ml_dtypes', which few libraries take, an integer of its size."""
    is_foreign = dtype == BFLOAT16 or dtype in MINIFLOATS or dtype in INT4S
    return np.dtype(f"u{dtype.itemsize}") if is_foreign else dtype


def accumulator(dtype: DType) -> DType:
    """The dtype that floating data is computed in."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32
