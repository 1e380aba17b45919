"""The operator workloads of the GPU run, each beside the same work in torch."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from optest_kernels.core.cases import Case, Workload, uniform
from optest_kernels.core.dtypes import FLOAT16, FLOAT32, Array, DType
from optest_kernels.ops.conv2d.bench import resnet50_layers, torch_conv
from optest_kernels.peers import to_torch

BANDWIDTH_BATCH = 704  # makes the feature map 283 MB in float16, far beyond any cache
CONV_BATCH = 64
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in bytes


def _torch_cast(x: Array, *, out_dtype: DType, **_: Any) -> Callable[[], Any]:
    import torch

    source = to_torch(x)
    return lambda: source.to(getattr(torch, out_dtype.name))


def _torch_relu(x: Array) -> Callable[[], Any]:
    return to_torch(x).relu


def _torch_add(x: Array, y: Array, **_: Any) -> Callable[[], Any]:
    left, right = to_torch(x), to_torch(y)
    return lambda: left + right


def _torch_pool(x: Array, *, pooling_type: str, **attrs: Any) -> Callable[[], Any]:
    from torch.nn import functional

    pool, source = getattr(functional, f"{pooling_type}_pool2d"), to_torch(x).permute(0, 3, 1, 2)
    window = (attrs["ksize"], attrs["strides"], attrs["paddings"][::2])
    return lambda: pool(source, *window).permute(0, 2, 3, 1)


def _torch_crop(x: Array, *, crop: tuple[int, int], **_: Any) -> Callable[[], Any]:
    import torch

    images = to_torch(x)
    mean, std = (torch.tensor(each, device=images.device).view(3, 1, 1) for each in (_MEAN, _STD))

    def steps() -> Any:
        window = images[:, -crop[0] :, -crop[1] :].flip(2).permute(0, 3, 1, 2)
        wide = window.to(torch.float32, memory_format=torch.contiguous_format)
        return wide.sub_(mean).div_(std).half()

    return steps


def bandwidth(batch: int = BANDWIDTH_BATCH, side: int = 56) -> Iterator[tuple[str, Workload]]:
    """The operators that should run at the speed of memory."""
    features, both = (batch, side, side, 64), (FLOAT32, FLOAT16)

    def workload(case: Case, peer: Any, *dtypes: DType) -> Workload:
        return Workload(case, {"torch": peer}, dtypes)

    for source, target in both, both[::-1]:
        case = Case(f"to {target}", {"X": features}, {"out_dtype": target})
        yield "cast", workload(case, _torch_cast, source)
    yield "relu", workload(Case("feature map", {"X": features}), _torch_relu, *both)
    pair = Case("feature maps", {"X": features, "Y": features})
    yield "elementwise_add", workload(pair, _torch_add, *both)
    for kind, window in ("max", 3), ("max", 2), ("avg", 2):
        attrs = {"ksize": window, "strides": 2, "paddings": window % 2, "data_format": "NHWC"}
        case = Case(f"{kind} {window}x{window}/2", {"X": features}, attrs | {"pooling_type": kind})
        yield "pool2d", workload(case, _torch_pool, *both)
    # Nearly all of each image is read, or the copy would be charged with bytes that we skip.
    photos = uniform((batch, 4 * side + 2, 4 * side + 2, 3), 0, 256, np.dtype(np.uint8))
    attrs = {"crop": 4 * side, "crop_pos_x": 1, "crop_pos_y": 1, "mirror": True}
    case = Case("mirrored, to CHW", {"X": photos}, attrs | {"mean": _MEAN, "std": _STD})
    yield "crop_mirror_normalize", workload(case, _torch_crop, FLOAT16)


def conv2d(batch: int = CONV_BATCH) -> Iterator[tuple[str, Workload]]:
    for case in (layer.case() for layer in resnet50_layers()):
        x = (batch, *case.inputs["Input"][1:])
        batched = dataclasses.replace(case, inputs={**case.inputs, "Input": x})
        yield "conv2d", Workload(batched, {"torch": torch_conv}, (FLOAT16,))
