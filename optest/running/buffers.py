"""Arrays in any layout, set in poisoned memory so that a stray read or write shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from optest.model.arguments import dense_steps
from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import MINIFLOATS, DType, Shape, is_floating

GUARD_BYTES = 8192  # on each side: a whole block of 1024 threads writing float64
ALIGNMENT = 256  # of an array that no probe has shifted: what cudaMalloc gives
POISON_BYTES = (0xA5, 0x5A)  # for integers: unlike each other in every bit
POISON_PAYLOAD = 0x15  # marks our NaN, so that it is told from one that the kernel computed

Allocate: TypeAlias = Callable[[int], NDArray]  # so many bytes, which the kernel can reach


def private_memory(size: int) -> NDArray:
    return np.empty(size, np.uint8)


@dataclass(frozen=True)
class Layout:
    steps: Callable[[Shape], Shape] = dense_steps  # strides, in elements
    offset_elements: int = 0  # from an aligned address
    offset_bytes: int = 0
    writable: bool = True
    poison: int = 0  # which of the two fills the gaps


DENSE = Layout()


def layout_with(steps: Shape | None) -> Layout:
    return DENSE if steps is None else Layout(lambda _: steps)


def bits(array: NDArray) -> NDArray:
    return array.view(f"u{array.itemsize}")


@cache
def poison(dtype: DType, which: int) -> NDArray:
    """One of two values that no kernel should produce. NaN spreads through sums, but comparisons
    drop it, so the second is huge and finite."""
    if dtype.kind == "b":
        return np.array(which == 0)
    if not is_floating(dtype):
        return np.full(dtype.itemsize, POISON_BYTES[which], np.uint8).view(dtype).reshape(())
    if which:
        return np.array(0.7 * format_of(dtype).largest).astype(dtype)
    if dtype in MINIFLOATS:  # a NaN has no payload here, and some of these have no NaN
        limits = format_of(dtype)
        return np.array(np.nan if limits.has_nan else limits.lowest).astype(dtype)
    return np.asarray(bits(np.array(np.nan, dtype)) | POISON_PAYLOAD).view(dtype)


class Buffer:
    """An array amid guard bands. The bands and any gaps between its elements hold `fill`."""

    def __init__(
        self,
        shape: Shape,
        fill: NDArray,
        layout: Layout = DENSE,
        allocate: Allocate = private_memory,
        values: NDArray | None = None,
    ) -> None:
        """The array holds `values`, which must not change while it lives, or else `fill` too."""
        size, steps, count = fill.itemsize, layout.steps(shape), math.prod(shape)
        reaches = [step * max(length - 1, 0) for step, length in zip(steps, shape, strict=True)]
        before = GUARD_BYTES // size - sum(reach for reach in reaches if reach < 0)
        before += -before % ALIGNMENT
        # A kernel that takes the array for dense must still stay inside the allocation.
        after = GUARD_BYTES // size + max(count, 1 + sum(reach for reach in reaches if reach > 0))
        shift = layout.offset_elements * size + layout.offset_bytes
        raw = allocate((before + after) * size + ALIGNMENT + shift)
        start = -raw.ctypes.data % ALIGNMENT + shift
        self._memory = raw[start : start + (before + after) * size].view(f"u{size}")
        self._geometry = shape, before * size, tuple(step * size for step in steps)
        self._first, self._fill = before, bits(fill)
        self._end = before + count if steps == dense_steps(shape) else None  # None: it has gaps
        if self._end is None:
            self._memory[...] = self._fill
        else:
            self._memory[:before] = self._memory[self._end :] = self._fill
        self.array: NDArray = self._elements(self._memory).view(fill.dtype)
        self.array.flags.writeable = layout.writable
        self.store(fill if values is None else values)

    @classmethod
    def holding(
        cls, values: NDArray, layout: Layout = DENSE, allocate: Allocate = private_memory
    ) -> "Buffer":
        # An integer may be an index, and a wild one would crash the kernel that read it.
        floating = is_floating(values.dtype) or values.size == 0
        fill = (
            poison(values.dtype, layout.poison)
            if floating
            else np.asarray(values.max(), values.dtype)
        )
        return cls(values.shape, fill, layout, allocate, values)

    def store(self, values: NDArray) -> None:
        self._stored = bits(np.asarray(values))
        self.restore()

    def restore(self) -> None:
        """Undo the kernel's changes to the elements."""
        self._elements(self._memory)[...] = self._stored

    def changed_elements(self) -> NDArray:
        return np.asarray(self._elements(self._memory) != self._stored)

    def strays(self) -> tuple[int, int]:
        """How many places outside the array were written: before its first element, and after."""
        memory, end = self._memory, self._end
        if end is None:
            memory, end = memory.copy(), self._first
            self._elements(memory)[...] = self._fill
        before, after = memory[: self._first], memory[end:]
        return (
            int(np.count_nonzero(before != self._fill)),
            int(np.count_nonzero(after != self._fill)),
        )

    def _elements(self, memory: NDArray) -> NDArray:
        shape, offset, strides = self._geometry
        return np.ndarray(shape, memory.dtype, memory, offset, strides)
