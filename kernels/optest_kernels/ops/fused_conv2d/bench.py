"""The end of each ResNet-50 block beside the same three steps in torch, which adds in place."""

from collections.abc import Callable, Iterator
from typing import Any

from ... import peers
from ...core.cases import Case, Workload
from ...core.dtypes import Array
from ..conv2d.bench import BATCH, resnet50_layers, torch_conv


def fused_conv2d() -> Iterator[Workload]:
    for layer in resnet50_layers():
        if layer.filters == 4 * layer.channels:
            case, out = layer.case(), (BATCH, layer.side, layer.side, layer.filters)
            inputs = {**case.inputs, "Bias": (layer.filters,), "ResidualData": out}
            fused = Case(case.name, inputs, {**case.attrs, "activation": "relu"})
            yield Workload(fused, {"torch": _torch}, group="ResNet-50 block ends")


def _torch(
    x: Array, filter: Array, bias: Array, residual: Array, **attrs: Any
) -> Callable[[], Any]:
    convolve, addend = torch_conv(x, filter, bias, **attrs), peers.to_torch(residual)
    return lambda: convolve().add_(addend).relu_()
