"""Arrays in any layout, set in poisoned memory so that a stray read or write shows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import DType, Shape, is_floating

GUARD_BYTES = 8192  # on each side: a whole block of 1024 threads writing float64
ALIGNMENT = 64  # of a plain array: the widest vector load
POISON_BYTES = (0xA5, 0x5A)  # for integers: unlike each other in every bit
POISON_PAYLOAD = 0x15  # marks our NaN, so that it is told from one that the kernel computed


def dense_steps(shape: Shape) -> Shape:
    steps, step = [], 1
    for length in reversed(shape):
        steps.append(step)
        step *= max(length, 1)
    return tuple(reversed(steps))


@dataclass(frozen=True)
class Layout:
    steps: Callable[[Shape], Shape] = dense_steps  # strides, in elements
    offset_elements: int = 0  # from an aligned address
    offset_bytes: int = 0
    writable: bool = True
    poison: int = 0  # which of the two fills the gaps


DENSE = Layout()


def layout_of(array: NDArray) -> Layout:
    """Dense, with the axes in the order that `array` has them in memory."""
    if array.flags.c_contiguous or 0 in array.strides:
        return DENSE
    steps = tuple(stride // array.itemsize for stride in np.empty_like(array).strides)
    return Layout(lambda _: steps)


def bits(array: NDArray) -> NDArray:
    return array.view(f"u{array.itemsize}")


def poison(dtype: DType, which: int) -> NDArray:
    """One of two values that no kernel should produce. NaN spreads through sums, but comparisons
    drop it, so the second is huge and finite."""
    if dtype.kind == "b":
        return np.array(which == 0)
    if not is_floating(dtype):
        return np.full(dtype.itemsize, POISON_BYTES[which], np.uint8).view(dtype).reshape(())
    if which:
        return np.array(0.7 * format_of(dtype).largest).astype(dtype)
    return np.asarray(bits(np.array(np.nan, dtype)) | POISON_PAYLOAD).view(dtype)


class Buffer:
    """An array amid guard bands. Everything starts out holding `fill`."""

    def __init__(self, shape: Shape, fill: NDArray, layout: Layout = DENSE) -> None:
        size, steps = fill.itemsize, layout.steps(shape)
        reaches = [step * max(length - 1, 0) for step, length in zip(steps, shape, strict=True)]
        before = GUARD_BYTES // size - sum(reach for reach in reaches if reach < 0)
        before += -before % ALIGNMENT
        # A kernel that takes the array for dense must still stay inside the allocation.
        count = int(np.prod(shape))
        after = GUARD_BYTES // size + max(count, 1 + sum(reach for reach in reaches if reach > 0))
        shift = layout.offset_elements * size + layout.offset_bytes
        raw = np.zeros((before + after) * size + ALIGNMENT + shift, np.uint8)
        start = -raw.ctypes.data % ALIGNMENT + shift
        self._memory = raw[start : start + (before + after) * size]
        self._memory.view(f"u{size}")[...] = bits(fill)
        strides = tuple(step * size for step in steps)
        self._view = (shape, fill.dtype, self._memory, before * size, strides)
        self._inside = slice(before * size, (before + count) * size)
        self.array: NDArray = np.ndarray(*self._view)
        self.array.flags.writeable = layout.writable
        self.fill = fill
        self._snapshot = self._memory.tobytes()

    @classmethod
    def holding(cls, values: NDArray, layout: Layout = DENSE) -> "Buffer":
        # An integer may be an index, and a wild one would crash the kernel that read it.
        floating = is_floating(values.dtype) or values.size == 0
        fill = poison(values.dtype, layout.poison) if floating else np.asarray(values.max())
        buffer = cls(values.shape, fill, layout)
        buffer.store(values)
        return buffer

    def store(self, values: NDArray) -> None:
        np.ndarray(*self._view)[...] = values
        self._snapshot = self._memory.tobytes()

    def changed(self) -> bool:
        """Whether the array, or anything around it, differs from what was stored."""
        return self._memory.tobytes() != self._snapshot

    def changed_elements(self) -> NDArray:
        shape, dtype, _, offset, strides = self._view
        stored = np.ndarray(shape, dtype, self._snapshot, offset, strides)
        return np.asarray(bits(np.ndarray(*self._view)) != bits(stored))

    def overruns(self) -> tuple[int, int]:
        """How many elements were written before, and after, a dense array."""
        unit = f"u{self.fill.itemsize}"
        before, after = self._memory[: self._inside.start], self._memory[self._inside.stop :]
        return (
            int(np.count_nonzero(before.view(unit) != bits(self.fill))),
            int(np.count_nonzero(after.view(unit) != bits(self.fill))),
        )
