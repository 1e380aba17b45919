"""Paddle's spellings of data, dtypes and attributes, in optest's terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optest.frontends.operators.call import Skipped
from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from optest_kernels.core.op import Op

_OPERATORS = {"depthwise_conv2d": "conv2d", "mean_all": "mean"}  # other names for the same sums
# Attributes that choose or tune one of Paddle's kernels, and never change the result.
_HINTS = frozenset(
    {"use_xpu", "use_cuda", "use_quantizer", "mkldnn_data_type", "onednn_data_type", "is_test"}
    | {"workspace_size_MB", "fuse_alpha", "fuse_beta", "norm_type"}
)
# Attributes that, when set, fuse something into the operator.
_FUSIONS = frozenset(
    {"fuse_relu_before_depthwise_conv", "fuse_relu", "fuse_activation", "fuse_residual_connection"}
    | {"force_fp32_output", "use_addto"}
)
_DTYPE_ATTRIBUTES = ("in_dtype", "out_dtype")
# int() of real Paddle's floating dtypes gives these, which no VarType of a tensor shares.
_DATA_TYPE_CODES = {10: FLOAT32, 11: FLOAT64, 15: FLOAT16, 16: BFLOAT16}
_COMPLEX_CODES = (23, 24)


def operator(op_type: str) -> Op:
    return registry.op(_OPERATORS.get(op_type, op_type))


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


def attributes(op: Op, attrs: Mapping[str, Any]) -> dict[str, Any]:
    dropped = (_HINTS | _FUSIONS) - set(op.attributes)
    kept = {name: value for name, value in attrs.items() if name not in dropped}
    for name in _DTYPE_ATTRIBUTES:
        if kept.get(name) is not None and not is_foreign(kept[name]):
            kept[name] = dtype(kept[name])
    return kept


def require_expressible(op: Op, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> None:
    """Skip a test of something that only Paddle's operator has."""
    for name in sorted(_FUSIONS - set(op.attributes)):
        if attrs.get(name):
            raise Skipped(f"{name}={attrs[name]!r} asks for a fusion that {op.name} does not have")
    named = [attrs.get(name) for name in _DTYPE_ATTRIBUTES]
    if any(map(is_foreign, [*named, *(x.dtype for x in inputs.values() if x is not None)])):
        raise Skipped(f"{op.name} takes no complex or 8-bit floating data")


def slots(given: Mapping[str, Any] | None, half: DType) -> dict[str, Array] | None:
    return None if given is None else {slot: array(value, half) for slot, value in given.items()}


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
