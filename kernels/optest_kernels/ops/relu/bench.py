"""relu at the sizes of ResNet-50's and VGG's feature maps, for a batch of 8."""

from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...peers import OnnxCall, onnx_peers, to_torch


def _torch(x: Array) -> Callable[[], Any]:
    source = to_torch(x)
    return lambda: source.relu()


def _onnx(call: OnnxCall, x: Array) -> Callable[[], Any]:
    return call("Relu", [x])


def _torch_grad(grad: Array, x: Array) -> Callable[[], Any]:
    import torch

    seed, source = to_torch(grad), to_torch(x)
    return lambda: torch.ops.aten.threshold_backward.default(seed, source, 0)


def relu() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx)}
    stem = Case("8x64x112x112", {"X": (8, 64, 112, 112)})
    yield Workload(stem, peers, (FLOAT32, FLOAT16, BFLOAT16))
    yield Workload(Case("8x512x28x28", {"X": (8, 512, 28, 28)}), peers)
    yield Workload(Case("1x256x14x14", {"X": (1, 256, 14, 14)}), peers)
    yield Workload(Case("tiny", {"X": (16,)}), peers)
    late = Case("8x2048x7x7", {"X": (8, 2048, 7, 7)})
    yield Workload(late, peers)
    yield Workload(late, {"torch": _torch_grad}, backward=True)
