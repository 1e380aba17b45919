"""elementwise_add as ResNet-50's residual sums and as biases, for a batch of 8."""

from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...peers import OnnxCall, onnx_peers, to_torch


def _torch(x: Array, y: Array, **_: Any) -> Callable[[], Any]:
    first, second = to_torch(x), to_torch(y)
    return lambda: first + second


def _onnx(call: OnnxCall, x: Array, y: Array, **_: Any) -> Callable[[], Any]:
    return call("Add", [x, y])


def _torch_grad(grad: Array, x: Array, y: Array, **_: Any) -> Callable[[], Any]:
    seed = to_torch(grad)
    return lambda: (seed.clone(), seed.sum_to_size(y.shape))  # two new arrays, as ours are


def _residual(*shape: int) -> Case:
    return Case(f"residual {'x'.join(map(str, shape))}", {"X": shape, "Y": shape})


def elementwise_add() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx)}
    yield Workload(_residual(8, 256, 56, 56), peers)
    yield Workload(_residual(8, 512, 28, 28), peers, (FLOAT32, FLOAT16, BFLOAT16))
    yield Workload(_residual(8, 2048, 7, 7), peers)
    yield Workload(_residual(1, 256, 14, 14), peers)
    for case in (
        Case("bias NCHW 8x64x56x56", {"X": (8, 64, 56, 56), "Y": (64, 1, 1)}),
        Case("bias NHWC 8x56x56x64", {"X": (8, 56, 56, 64), "Y": (64,)}),
    ):
        yield Workload(case, peers)
        yield Workload(case, {"torch": _torch_grad}, backward=True)
