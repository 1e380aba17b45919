"""cast of 16M elements into a reused buffer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Workload, uniform
from ...core.dtypes import BFLOAT16, FLOAT8S, FLOAT16, FLOAT32, Array, DType
from ...peers import OnnxCall, onnx_peers, to_torch

_SHAPE = (2**24,)


def cast() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx), "numpy": _numpy}
    for target in (FLOAT16, BFLOAT16):
        narrowing = Case(f"16M_to_{target}", {"X": _SHAPE}, {"out_dtype": target})
        yield Workload(narrowing, peers, reuse_out=True)
    widening = Case("16M_to_float32", {"X": _SHAPE}, {"out_dtype": FLOAT32})
    yield Workload(widening, peers, (FLOAT16, BFLOAT16, np.dtype(np.uint8)), reuse_out=True)
    attrs = {"out_dtype": "uint8", "saturate": True}
    pixels = Case("16M_saturating_to_uint8", {"X": uniform(_SHAPE, -64, 320)}, attrs)
    yield Workload(pixels, onnx_peers(_quantize_linear), reuse_out=True)
    # torch saturates e4m3fn and not e5m2, but these values are all in range.
    for eight in FLOAT8S[:2]:
        narrowing = Case(f"16M_to_{eight}", {"X": _SHAPE}, {"out_dtype": eight})
        yield Workload(narrowing, {"torch": _torch}, (FLOAT32, BFLOAT16), reuse_out=True)
    for wide in (FLOAT32, BFLOAT16):
        widening = Case(f"16M_float8_to_{wide}", {"X": _SHAPE}, {"out_dtype": wide})
        yield Workload(widening, {"torch": _torch}, FLOAT8S[:2], reuse_out=True)


def _torch(x: Array, *, out_dtype: DType, **_: Any) -> Callable[[], Any]:
    source, out = to_torch(x), to_torch(np.empty(x.shape, out_dtype))
    return lambda: out.copy_(source)


def _numpy(x: Array, *, out_dtype: DType, **_: Any) -> Callable[[], Any]:
    out = np.empty(x.shape, out_dtype)

    def convert() -> Array:
        out[...] = x
        return out

    return convert


def _onnx(call: OnnxCall, x: Array, *, out_dtype: DType, **_: Any) -> Callable[[], Any]:
    from onnx.helper import np_dtype_to_tensor_dtype

    if out_dtype == BFLOAT16:
        raise NotImplementedError("ONNX Runtime gives no bfloat16 NumPy arrays")
    attrs = {"to": np_dtype_to_tensor_dtype(out_dtype)}
    return call("Cast", [x], attrs=attrs, out=np.empty(x.shape, out_dtype))


def _quantize_linear(call: OnnxCall, x: Array, *, out_dtype: DType, **_: Any) -> Callable[[], Any]:
    scale_and_zero = np.array(1, x.dtype), np.array(0, out_dtype)
    out = np.empty(x.shape, out_dtype)
    return call("QuantizeLinear", [x], constants=scale_and_zero, out=out)
