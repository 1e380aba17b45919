"""Times the Python side of repeated GPU calls, with every C call stubbed out. It needs no GPU."""

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import optest_kernels as ok
from optest_kernels import models

from .stubs import stubbed

_WARM_UP = 3  # calls: to compile, to record, and to replay
_CALLS, _ROUNDS = 200, 200  # the best round counts, since the others met other processes


def calls() -> dict[str, Callable[[], Any]]:
    def half(*shape: int) -> Any:
        return cupy.empty(shape, np.float16)

    x, residual, filter = half(8, 56, 56, 64), half(8, 56, 56, 64), half(64, 64, 3, 3)
    a, b, channels = half(512, 512), half(512, 512), [cupy.empty(64, np.float32) for _ in range(4)]
    block = {"paddings": 1, "data_format": "NHWC", "activation": "relu"}
    window = {"ksize": 3, "strides": 2, "pooling_type": "max", "data_format": "NHWC"}

    def fused(filter: Any, **options: Any) -> Callable[[], Any]:
        return partial(ok.fused_conv2d, x, filter, channels[0], residual, **block, **options)

    return {
        "relu": partial(ok.relu, x),
        "pool2d": partial(ok.pool2d, x, **window),
        "matmul_v2, cuBLAS": partial(ok.matmul_v2, a, b),
        "batch_norm, training": partial(ok.batch_norm, x, *channels, data_layout="NHWC"),
        "fused_conv2d": fused(filter),
        "fused_conv2d, cuDNN": fused(filter, use_cudnn=True),
        "fused_conv2d, cuDNN, packed, in place": fused(
            ok.pack_filter(filter), use_cudnn=True, out=residual
        ),
    }


def resnet50() -> Callable[[], Any]:
    """The narrow, seeded ResNet-50 of the tests: the host's work does not depend on the width."""
    from safetensors.torch import save_file

    from tests.support.torch_networks import seeded_resnet

    with tempfile.TemporaryDirectory() as folder:
        save_file(seeded_resnet("resnet50"), Path(folder, "model.safetensors"))
        net = models.load(folder, dtype="float16", place="cuda")
    return partial(net, cupy.empty((8, 3, 224, 224), np.float16))


def main() -> None:
    with stubbed():
        for name, call in (calls() | {"ResNet-50": resnet50()}).items():
            for _ in range(_WARM_UP):
                call()
            seconds = min(timeit.repeat(call, number=_CALLS, repeat=_ROUNDS)) / _CALLS
            print(f"{seconds * 1e6:6.1f} us  {name}")


if __name__ == "__main__":
    main()
