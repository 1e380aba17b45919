"""The mean of 16M elements: whole, and along each axis of a square, a cube and a thin matrix."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array
from ...peers import onnx_call, to_torch

_DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
_SHAPES = ((4096, 4096), (256, 256, 256), (2**22, 4))


def mean() -> Iterator[Workload]:
    yield Workload(Case("16M", {"X": (2**24,)}), _PEERS, _DTYPES)


def reduce_mean() -> Iterator[Workload]:
    for shape in _SHAPES:
        for axis in range(len(shape)):
            name = f"{'x'.join(map(str, shape))}_along_{axis}"
            yield Workload(Case(name, {"X": shape}, {"dim": axis}), _PEERS, _DTYPES)


def _torch(x: Array, *, dim: tuple[int, ...] = (0,), **_: Any) -> Callable[[], Any]:
    source = to_torch(x)
    return lambda: source.mean(dim)


def _numpy(x: Array, *, dim: tuple[int, ...] = (0,), **_: Any) -> Callable[[], Any]:
    if x.dtype != FLOAT32:
        raise NotImplementedError("NumPy has no vector loops for 16-bit floats")
    return lambda: x.mean(dim)


def _onnx(x: Array, *, dim: tuple[int, ...] = (0,), **_: Any) -> Callable[[], Any]:
    return onnx_call("ReduceMean", [x], constants=[np.array(dim, INT64)], attrs={"keepdims": 0})


_PEERS = {"torch": _torch, "onnxruntime": _onnx, "numpy": _numpy}
