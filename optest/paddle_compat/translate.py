"""Paddle's spellings of data and dtypes, in optest's terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType

DTYPE_ATTRIBUTES = ("in_dtype", "out_dtype")
# int() of real Paddle's floating dtypes gives these, which no VarType of a tensor shares.
_DATA_TYPE_CODES = {10: FLOAT32, 11: FLOAT64, 15: FLOAT16, 16: BFLOAT16}
_COMPLEX_CODES = (23, 24)


def is_foreign(value: Any) -> bool:
    """Whether this names one of Paddle's dtypes that no optest operator takes."""
    if type(value) is int:
        return value in _COMPLEX_CODES
    return any(kind in repr(value).lower() for kind in ("complex", "float8"))


def dtype(value: Any) -> DType:
    """The dtype that a Paddle test means by a code, a name or a NumPy type."""
    if type(value) is int and value in _DATA_TYPE_CODES:
        return _DATA_TYPE_CODES[value]
    found: DType = registry.op("cast").attributes["out_dtype"].parse(value)  # knows the VarTypes
    return BFLOAT16 if found == np.uint16 else found


def attributes(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy in which dtypes are NumPy's."""
    copied = dict(attrs or {})
    for name in DTYPE_ATTRIBUTES:
        if copied.get(name) is not None and not is_foreign(copied[name]):
            copied[name] = dtype(copied[name])
    return copied


def slots(given: Mapping[str, Any], half: DType) -> dict[str, Array]:
    return {slot: array(value, half) for slot, value in given.items()}


def array(value: Any, half: DType) -> Array:
    """A slot's array, without its name or LoD. uint16 data holds the bits of `half`."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], tuple):
        _, value = value[0]
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], np.ndarray):
        value, _ = value
    if value is None:
        return None
    data = np.asarray(value)
    return data.view(half) if data.dtype == np.uint16 else data
