"""softmax over ImageNet's 1000 classes, and over the channels of a segmentation map."""

from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload, uniform
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array
from ...peers import OnnxCall, onnx_peers, to_torch


def _torch(x: Array, *, axis: int) -> Callable[[], Any]:
    logits = to_torch(x)
    return lambda: logits.softmax(axis)


def _onnx(call: OnnxCall, x: Array, *, axis: int) -> Callable[[], Any]:
    return call("Softmax", [x], attrs={"axis": axis})


def _torch_grad(grad: Array, x: Array, *, axis: int) -> Callable[[], Any]:
    """From x, as ours is, so it has to find the probabilities first."""
    import torch

    seed, logits = to_torch(grad), to_torch(x)
    return lambda: torch._softmax_backward_data(seed, logits.softmax(axis), axis, logits.dtype)


def _torch_loss(x: Array, label: Array, **_: Any) -> Callable[[], Any]:
    logits, classes = to_torch(x), to_torch(label)

    def both() -> Any:
        logarithms = logits.log_softmax(-1)
        return logarithms.exp(), -logarithms.gather(-1, classes)

    return both


def softmax() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx)}
    batch = Case("256x1000", {"X": (256, 1000)})
    yield Workload(Case("8x1000", {"X": (8, 1000)}), peers)
    yield Workload(batch, peers, (FLOAT32, FLOAT16, BFLOAT16))
    yield Workload(Case("2048x1000", {"X": (2048, 1000)}), peers)
    yield Workload(Case("channels 8x21x64x64", {"X": (8, 21, 64, 64)}, {"axis": 1}), peers)
    yield Workload(batch, {"torch": _torch_grad}, backward=True)


def softmax_with_cross_entropy() -> Iterator[Workload]:
    yield Workload(
        Case("256x1000", {"Logits": (256, 1000), "Label": uniform((256, 1), 0, 1000, INT64)}),
        {"torch": _torch_loss},
    )
