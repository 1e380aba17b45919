"""Places: where a kernel runs, and how arrays get there."""

import contextlib
import math
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .dtypes import Array, DType, Shape
from .memory import require_host_memory


class Place:
    """A kind of device. The defaults suit one whose arrays are NumPy's; override what differs."""

    name: str
    emulated: bool = False  # far slower than hardware, so large cases are left out
    borrows: tuple[str, str] | None = None  # runs the kernels of this (place, library)

    def missing(self) -> str | None:
        """Why the place cannot be used here, and how to get it; None when it is present."""
        return None

    def generation(self) -> str | None:
        """The hardware generation, such as "sm_90", where that decides what is supported."""
        return None

    def describe(self) -> str:
        """The device in words, for reports. Called only when the place is present."""
        return self.generation() or self.name

    def unsupported(self, op: str | None, dtype: DType) -> str | None:
        """Why this generation lacks `dtype` for `op` (or, given None, for every operator)."""
        return None

    def device_count(self) -> int:
        return 1

    def use_device(self, index: int) -> None:
        """Make one device the default; parallel test workers each pick their own."""

    def owns(self, array: object) -> bool:
        """Whether `array` is of this place's own array type, which NumPy's never is."""
        return False

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def view(self, memory: Array, offset: int, shape: Shape, steps: Shape) -> Array | None:
        """An array inside the vector `memory`, counted in elements; None if there can be none.

        With it, tests put poison between strides and guard bands around outputs on the device.
        """
        return None

    def synchronize(self) -> None:
        """Wait for queued work, so that it can be timed."""

    # The rest serves kernels that write into buffers which dispatch prepares.

    def activate(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        """Enter the device that holds `arrays`; ValueError if they are on several."""
        return contextlib.nullcontext()

    def current_queue(self) -> tuple[int, int]:
        """The device and the stream that work goes to now."""
        return 0, 0

    def empty(self, shape: Shape, dtype: DType) -> Array:
        require_host_memory(math.prod(shape) * dtype.itemsize, shape)
        return np.empty(shape, dtype)

    def is_dense(self, array: Array) -> bool:
        flags = array.flags
        return bool(flags.c_contiguous and flags.aligned)

    def overlap(self, first: Array, second: Array) -> bool:
        return bool(np.may_share_memory(first, second))

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def copy(self, source: Array, target: Array) -> None:
        target[...] = source


class CpuPlace(Place):
    name = "cpu"

    def describe(self) -> str:
        return f"{platform.machine()}, {os.cpu_count()} cores"
