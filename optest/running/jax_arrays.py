"""JAX arrays. They are immutable and have no strides, so only values cross."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from optest_kernels.core.dtypes import Array

from .jax_references import in_float64
from .library import Library

_OLDEST = (0, 8)  # the first with jax.enable_x64


class JaxDevice(Library):
    mutable = False

    def __init__(self, device: Any) -> None:
        if jax.__version_info__ < _OLDEST:
            raise ImportError(f"optest needs JAX 0.8 or newer, and this is {jax.__version__}")
        self.name = "cuda" if device.platform == "gpu" else device.platform
        self.device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_fresh_process, (self.device.platform, self.device.id, jax.config.jax_enable_x64)

    def owns(self, array: object) -> bool:
        return isinstance(array, jax.Array)

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        with self.float64_mode():  # or 64-bit data would be narrowed without a word
            return jax.device_put(array, self.device)

    def float64_mode(self) -> AbstractContextManager[Any]:
        mode: AbstractContextManager[Any] = jax.enable_x64(True)
        return mode

    def as_reference(self, function: Callable[..., Any], widen: bool) -> Callable[..., Any]:
        return in_float64(function) if widen else function

    def is_floating(self, array: Array) -> bool:
        return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.floating))

    def pull_back(
        self, function: Callable[..., Any], primals: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[Array, ...]:
        outputs, transpose = jax.vjp(function, *primals)
        weights = tuple(seed.astype(y.dtype) for y, seed in zip(outputs, seeds, strict=True))
        return tuple(transpose(weights))


def _in_fresh_process(platform: str, number: int, enable_x64: bool) -> JaxDevice:
    jax.config.update("jax_enable_x64", enable_x64)
    return JaxDevice(next(each for each in jax.devices(platform) if each.id == number))


def of(array: Array) -> JaxDevice:
    return JaxDevice(min(array.devices(), key=lambda device: device.id))


def named(kind: str) -> JaxDevice:
    return JaxDevice(jax.devices(kind)[0])
