"""Arguments and keywords as JSON. What JSON lacks becomes an object of one key, its tag."""

import importlib
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from optest.model.quantized import Quantized
from optest.model.wrappers import Fixed, Indices, InOut, Offsets, OneOf, Wrapper
from optest_kernels.core.dtypes import Array, as_dtype


def _built(kind: type, fields: Mapping[str, Any]) -> Any:
    return kind(**fields)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": frozenset,
    "dict": dict,
    "namedtuple": lambda fields: namedtuple("Saved", fields)(**fields),
    "OneOf": lambda choices: OneOf(*choices),
    **{
        kind.__name__: partial(_built, kind) for kind in (Fixed, Indices, InOut, Offsets, Quantized)
    },
}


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
    if isinstance(value, Wrapper | Quantized):
        return {type(value).__name__: encode(vars(value), arrays)}
    if isinstance(value, OneOf):
        return {"OneOf": encode(list(value.choices), arrays)}
    if hasattr(value, "_asdict"):
        return {"namedtuple": encode(value._asdict(), arrays)}
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return {"torch.dtype": str(value).removeprefix("torch.")}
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
    if tag == "torch.dtype":
        return getattr(importlib.import_module("torch"), as_dtype(content).name)
    return _BUILDERS[tag](decode(content, arrays))
