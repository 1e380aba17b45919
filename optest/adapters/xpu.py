"""The place `xpu`: Kunlun cards, reached through Paddle."""

import functools
import importlib
import sys
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.dtypes import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT16,
    Array,
    DType,
    as_dtype,
)
from optest_kernels.core.kernel import Variant
from optest_kernels.core.place import Place

from . import paddle_kernels

if TYPE_CHECKING:
    from optest.running.paddle_arrays import PaddleDevice

GENERATIONS = ("KL1", "KL2", "KL3")
_FIRST_GENERATION = {FLOAT16: "KL2", BFLOAT16: "KL3"}  # as Paddle's is_*_supported answer

# The kernels of KL1 and of KL2, from the operator lists in Paddle's source.
_USUAL = ("float32", "float32 float16")
_KERNELS = {
    "cast": (
        "float32 bool int32 int64",
        "float64 float32 float16 bfloat16 bool int8 uint8 int16 int32 int64",
    ),
    "conv2d": _USUAL,
    "elementwise_add": ("float32 int32 int64", "float32 float16 bfloat16 int32 int64"),
    "matmul_v2": _USUAL,
    "mean": ("float32", "float32 float16 bfloat16"),
    "pool2d": _USUAL,
    "reduce_mean": ("float32", "float32 float16 bfloat16"),
    "reduce_sum": ("float32", "float32 float16 bfloat16 int32 int64"),
    "relu": _USUAL,
    "scale": ("float32 int32 int64", "float32 float16 int32 int64"),
    "softmax": _USUAL,
    "sum": _USUAL,
}


def supported_dtypes(op: str, generation: str) -> tuple[DType, ...]:
    """The dtypes in which a generation runs an operator."""
    first, second = _KERNELS.get(op, ("", ""))
    names = first if generation == "KL1" else second
    # KL3 is offered all of KL2's and bfloat16; where Paddle then finds no kernel, the item skips.
    extra = {BFLOAT16} if generation == "KL3" and names else set()
    listed = extra.union(map(as_dtype, names.split()))
    return tuple(dtype for dtype in ALL_DTYPES if dtype in listed)


class XpuPlace(Place):
    name = "xpu"
    index = 0

    def missing(self) -> str | None:
        # Importing Paddle takes seconds, so a build that cannot reach an XPU is not imported.
        if "paddle" in sys.modules or build_is_installed():
            import paddle

            if paddle.is_compiled_with_xpu():
                return None if self.device_count() else "Paddle finds no Kunlun card"
        return "needs a Kunlun card and the vendor's paddlepaddle-xpu build of Paddle"

    def generation(self) -> str | None:
        if self.missing():
            return None
        return str(_core().get_xpu_device_version(self.index).name).replace("XPU", "KL")

    def describe(self) -> str:
        return f"Kunlun {self.generation()}"

    def unsupported(self, op: str | None, dtype: DType) -> str | None:
        generation = self.generation()
        if generation is None:
            return None
        if op is None:
            since = _FIRST_GENERATION.get(dtype, GENERATIONS[0])
            if generation < since:
                return f"Kunlun {generation} has no {dtype}; it came with {since}"
        elif dtype not in (offered := supported_dtypes(op, generation)):
            names = ", ".join(each.name for each in offered) or "nothing"
            return f"Kunlun {generation} has no {dtype} kernel for {op}; it has {names}"
        return None

    def device_count(self) -> int:
        return int(_core().get_xpu_device_count())

    def use_device(self, index: int) -> None:
        self.index = index

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        return self._tensors().to_device(array)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return self._tensors().to_host(array)

    def _tensors(self) -> "PaddleDevice":
        import paddle

        from optest.running.paddle_arrays import PaddleDevice

        return PaddleDevice(paddle.XPUPlace(self.index))


def _core() -> Any:
    return importlib.import_module("paddle.base").core


@functools.cache
def build_is_installed() -> bool:
    return any(metadata.distributions(name="paddlepaddle-xpu"))


def register() -> None:
    """The registry calls this on its first use."""
    registry.add_place(XpuPlace())
    for op in _KERNELS:
        for dtype in supported_dtypes(op, GENERATIONS[-1]):
            for backward in paddle_kernels.directions(dtype):
                kernel = paddle_kernels.kernel(op, backward=backward)
                registry.add_kernel(op, [Variant("xpu", "plain", dtype)], kernel, backward=backward)
