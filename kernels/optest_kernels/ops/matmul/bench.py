"""Matrix products beside their peers. Everyone allocates the result."""

from collections.abc import Callable, Iterator
from typing import Any

from ... import peers
from ...core.cases import Case, Peer, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array


def matmul_v2() -> Iterator[Workload]:
    for name, x, y, attrs, dtypes in [
        ("1024 cubed", (1024, 1024), (1024, 1024), {}, (FLOAT32, BFLOAT16)),
        ("256 cubed", (256, 256), (256, 256), {}, (FLOAT32, FLOAT16, BFLOAT16)),
        ("attention scores", (8, 12, 128, 64), (8, 12, 128, 64), {"trans_y": True}, (FLOAT32,)),
        ("ResNet-50 classifier", (8, 2048), (1000, 2048), {"trans_y": True}, (FLOAT32,)),
        ("vector times matrix", (1, 4096), (4096, 1000), {}, (FLOAT32,)),
    ]:
        yield Workload(Case(name, {"X": x, "Y": y}, attrs), _PEERS, dtypes, group="products")
    yield Workload(Case("4096 of 8x8", {"X": (4096, 8, 8), "Y": (4096, 8, 8)}), _PEERS)


def mul() -> Iterator[Workload]:
    yield Workload(Case("LeNet's first dense layer", {"X": (64, 800), "Y": (800, 500)}), _PEERS)


def _torch(x: Array, y: Array, *, trans_y: bool = False, **_: Any) -> Callable[[], Any]:
    left, right = peers.to_torch(x), peers.to_torch(y)
    right = right.mT if trans_y else right
    return lambda: left @ right


def _onnx(
    call: peers.OnnxCall, x: Array, y: Array, *, trans_y: bool = False, **_: Any
) -> Callable[[], Any]:
    if x.ndim == 2:
        return call("Gemm", [x, y], attrs={"transB": int(trans_y)})
    # MatMul has no transpose flag, so that step is done for it outside the timing.
    return call("MatMul", [x, y.mT.copy() if trans_y else y])


_PEERS: dict[str, Peer] = {"torch": _torch, **peers.onnx_peers(_onnx)}
