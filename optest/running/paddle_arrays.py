"""Paddle tensors. They cross dense."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

from optest_kernels.core.dtypes import BFLOAT16, INT4S, MINIFLOATS, Array
from optest_kernels.core.errors import UnsupportedError

from .library import Library


class PaddleDevice(Library):
    def __init__(self, device: Any) -> None:
        kind = str(device).removeprefix("Place(").removesuffix(")").partition(":")[0]
        self.name, self.device = "cuda" if kind == "gpu" else kind, device

    def owns(self, array: object) -> bool:
        return isinstance(array, paddle.Tensor)

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        if array.dtype in MINIFLOATS + INT4S or (array.dtype.kind == "u" and array.itemsize > 1):
            raise UnsupportedError(f"Paddle takes no {array.dtype} data from NumPy")
        bits = array.view(np.uint16) if array.dtype == BFLOAT16 else array  # Paddle's convention
        with paddle.base.dygraph.guard(self.device):
            return paddle.to_tensor(np.asarray(bits, order="C"), place=self.device)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        host = np.asarray(array.numpy())
        return host.view(BFLOAT16) if array.dtype == paddle.bfloat16 else host

    def is_floating(self, array: Array) -> bool:
        return bool(paddle.is_floating_point(array))

    def pull_back(
        self, function: Callable[..., Any], primals: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[Array, ...]:
        leaves = [x.detach() for x in primals]
        for leaf in leaves:
            leaf.stop_gradient = False
        with paddle.enable_grad():
            outputs = list(function(*leaves))
        for y, seed in zip(outputs, seeds, strict=True):
            if y.shape != seed.shape:  # Paddle would read past the end of the seed
                raise ValueError(f"Paddle's output has shape {y.shape}, but grad_out {seed.shape}")
        weights = [seed.astype(y.dtype) for y, seed in zip(outputs, seeds, strict=True)]
        gradients = paddle.grad(outputs, leaves, weights, allow_unused=True)
        pairs = zip(gradients, leaves, strict=True)
        return tuple(paddle.zeros_like(x) if dx is None else dx for dx, x in pairs)


def of(tensor: Array) -> PaddleDevice:
    return PaddleDevice(tensor.place)


def named(kind: str) -> PaddleDevice:
    return of(paddle.zeros([1]).to("gpu" if kind == "cuda" else kind))
