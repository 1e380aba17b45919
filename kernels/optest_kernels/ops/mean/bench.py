"""Reducing 16M elements: whole, and along each axis of a square, a cube and a thin matrix."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Peer, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array, Shape
from ...peers import OnnxCall, onnx_peers, to_torch

_DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
_SHAPES = ((4096, 4096), (256, 256, 256), (2**22, 4))


def mean() -> Iterator[Workload]:
    yield Workload(Case("16M", {"X": (2**24,)}), _peers("mean"), _DTYPES)


def reduce_mean() -> Iterator[Workload]:
    return _along_each_axis("mean", _SHAPES)


def reduce_sum() -> Iterator[Workload]:
    return _along_each_axis("sum", _SHAPES[:1])  # the kernels are those of reduce_mean


def _along_each_axis(method: str, shapes: Iterable[Shape]) -> Iterator[Workload]:
    for shape in shapes:
        for axis in range(len(shape)):
            name = f"{'x'.join(map(str, shape))}_along_{axis}"
            yield Workload(Case(name, {"X": shape}, {"dim": axis}), _peers(method), _DTYPES)


def _peers(method: str) -> dict[str, Peer]:
    peers: dict[str, Peer] = {"torch": _torch, **onnx_peers(_onnx), "numpy": _numpy}
    return {name: functools.partial(peer, method) for name, peer in peers.items()}


def _torch(method: str, x: Array, *, dim: Shape = (0,), **_: Any) -> Callable[[], Any]:
    return functools.partial(getattr(to_torch(x), method), dim)


def _numpy(method: str, x: Array, *, dim: Shape = (0,), **_: Any) -> Callable[[], Any]:
    if x.dtype != FLOAT32:
        raise NotImplementedError("NumPy has no vector loops for 16-bit floats")
    return functools.partial(getattr(x, method), dim)


def _onnx(
    call: OnnxCall, method: str, x: Array, *, dim: Shape = (0,), **_: Any
) -> Callable[[], Any]:
    axes = np.array(dim, INT64)
    return call(f"Reduce{method.title()}", [x], constants=[axes], attrs={"keepdims": 0})
