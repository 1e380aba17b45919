"""conv2d beside its peers. Everyone allocates, and nobody packs a filter ahead."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import peers
from ...core.cases import Case, Peer, Workload, normal
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array

BATCH = 8


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    window: int = 1
    stride: int = 1
    groups: int = 1

    def case(self, layout: str = "NHWC") -> Case:
        side, channels, filters, window, stride, groups = self
        x = (BATCH, side, side, channels) if layout == "NHWC" else (BATCH, channels, side, side)
        # Scaled as a trained layer is, so that float16 outputs stay in range.
        spread = (channels // groups * window**2) ** -0.5
        filter = normal((filters, channels // groups, window, window), std=spread)
        name = f"{window}x{window}/{stride} {channels}to{filters}@{side} {layout}"
        attrs = {
            "strides": stride,
            "paddings": window // 2,
            "groups": groups,
            "data_format": layout,
        }
        return Case(name + " depthwise" * (groups > 1), {"Input": x, "Filter": filter}, attrs)


def resnet50_layers() -> Iterator[Layer]:
    """Its 23 distinct convolutions."""
    yield from (Layer(224, 3, 64, 7, 2), Layer(56, 64, 64))
    for side, width in (56, 64), (28, 128), (14, 256), (7, 512):
        if width > 64:  # the block that halves the image
            yield Layer(2 * side, 2 * width, width)
            yield Layer(2 * side, width, width, 3, 2)
            yield Layer(2 * side, 2 * width, 4 * width, 1, 2)
        yield Layer(side, 4 * width, width)
        yield Layer(side, width, width, 3)
        yield Layer(side, width, 4 * width)


def conv2d() -> Iterator[Workload]:
    forward: dict[str, Peer] = {"torch": torch_conv, **peers.onnx_peers(_onnx)}
    for layer in resnet50_layers():
        yield Workload(layer.case(), forward, group="ResNet-50")
        yield Workload(layer.case(), {"torch": _torch_grad}, backward=True, group="ResNet-50")
        yield Workload(layer.case(), {"torch": torch_conv}, (FLOAT16,), group="ResNet-50")
        yield Workload(layer.case(), forward, (BFLOAT16,), group="ResNet-50")
    depthwise = Layer(56, 128, 128, 3, groups=128)
    for case in Layer(28, 128, 128, 3).case("NCHW"), depthwise.case(), depthwise.case("NCHW"):
        yield Workload(case, forward, (FLOAT32,))
        yield Workload(case, {"torch": _torch_grad}, (FLOAT32,), backward=True)


def _channels_first(images: Array, data_format: str) -> Any:
    """torch's NCHW view, which for NHWC data is its channels_last format."""
    tensor = peers.to_torch(images)
    return tensor.permute(0, 3, 1, 2) if data_format == "NHWC" else tensor


def _restored(tensor: Any, data_format: str) -> Any:
    return tensor.permute(0, 2, 3, 1) if data_format == "NHWC" else tensor


def _torch_operands(x: Array, filter: Array, data_format: str) -> tuple[Any, Any]:
    """The filter follows the images' format, as in a model that was converted to it."""
    import torch

    order = torch.channels_last if data_format == "NHWC" else torch.contiguous_format
    return _channels_first(x, data_format), peers.to_torch(filter).contiguous(memory_format=order)


def _torch_geometry(attrs: dict[str, Any]) -> tuple[Any, ...]:
    return attrs["strides"], attrs["paddings"][::2], attrs["dilations"]


def torch_conv(
    x: Array, filter: Array, bias: Array | None = None, *, data_format: str, **attrs: Any
) -> Callable[[], Any]:
    import torch

    operands = (
        *_torch_operands(x, filter, data_format),
        None if bias is None else peers.to_torch(bias),
    )
    geometry = _torch_geometry(attrs)
    return lambda: _restored(torch.conv2d(*operands, *geometry, attrs["groups"]), data_format)


def _torch_grad(
    dy: Array, x: Array, filter: Array, *, data_format: str, **attrs: Any
) -> Callable[[], Any]:
    import torch

    operands = _channels_first(dy, data_format), *_torch_operands(x, filter, data_format), None
    rest = *_torch_geometry(attrs), False, (0, 0), attrs["groups"], (True, True, False)

    def run() -> tuple[Any, Any]:
        dx, dw, _ = torch.ops.aten.convolution_backward(*operands, *rest)
        return _restored(dx, data_format), dw

    return run


def _onnx(
    call: peers.OnnxCall, x: Array, filter: Array, *, data_format: str, **attrs: Any
) -> Callable[[], Any]:
    """ONNX has only NCHW, so it is given a copy in that layout, outside the timing."""
    to_nchw, back = ((0, 3, 1, 2), (0, 2, 3, 1)) if data_format == "NHWC" else ((0, 1, 2, 3),) * 2
    top, bottom, left, right = attrs["paddings"]
    node = {
        "strides": attrs["strides"],
        "pads": (top, left, bottom, right),
        "dilations": attrs["dilations"],
        "group": attrs["groups"],
    }
    run = call("Conv", [np.ascontiguousarray(x.transpose(to_nchw)), filter], attrs=node)
    return lambda: run().transpose(back)
