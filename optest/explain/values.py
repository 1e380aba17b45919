"""Attributes and keywords as JSON. What JSON lacks becomes an object of one key, its tag."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optest_kernels.core.dtypes import Array, as_dtype

_CONTAINERS = {"tuple": tuple, "set": frozenset, "dict": dict}


def encode(value: Any, arrays: list[Array]) -> Any:
    """Arrays are appended to `arrays`, and stand in the result as their position there."""
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, np.dtype):
        return {"dtype": as_dtype(value).name}
    if isinstance(value, type) and issubclass(value, np.generic):
        return {"type": as_dtype(value).name}
    if isinstance(value, list):
        return [encode(each, arrays) for each in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, set | frozenset):
        return {"set": encode(sorted(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": encode([list(item) for item in value.items()], arrays)}
    raise TypeError(f"{value!r:.80} is not plain data")


def decode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, list):
        return [decode(each, arrays) for each in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag in ("dtype", "type"):
        return as_dtype(content) if tag == "dtype" else as_dtype(content).type
    return _CONTAINERS[tag](decode(content, arrays))
