"""How arrays are described to oneDNN, and how it describes the layouts that it prefers."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import FLOAT32, Array, DType, Shape
from ...core.errors import UnsupportedError
from ..alignment import aligned_empty
from . import library
from .constants import ANY_FORMAT, DATA_TYPES, MAX_AXES

_LARGEST_SIZE = 2**31 - 1  # oneDNN's kernels hold sizes, strides and paddings in C ints


class Tensor(NamedTuple):
    """An array's shape in oneDNN's axis order, with strides counted in elements."""

    shape: Shape
    strides: Shape | None = None  # None lets the primitive choose; see Primitive.layout
    dtype: DType = FLOAT32

    @classmethod
    def dense(
        cls, shape: Shape, order: Sequence[int] | None = None, dtype: DType = FLOAT32
    ) -> "Tensor":
        """With no gaps; `order` lists the axes from outermost to innermost in memory."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = step
            step *= shape[axis]
        return cls(shape, tuple(strides), dtype)

    @classmethod
    def image(cls, shape: Shape, channels_last: bool, dtype: DType = FLOAT32) -> "Tensor":
        """A dense batch whose `shape` is given as (N, C, H, W) in either layout."""
        return cls.dense(shape, (0, 2, 3, 1) if channels_last else None, dtype)

    def describe(self) -> library.Handle:
        head = (len(self.shape), dims(self.shape), DATA_TYPES[self.dtype])
        if self.strides is None:
            return library.create("memory_desc", "memory_desc_create_with_tag", *head, ANY_FORMAT)
        strides = dims(self.strides)
        return library.create("memory_desc", "memory_desc_create_with_strides", *head, strides)


class Layout:
    """An arrangement of memory that oneDNN chose. Equal layouts can share one packed array."""

    def __init__(self, descriptor: ctypes.c_void_p) -> None:
        self._descriptor = library.create("memory_desc", "memory_desc_clone", descriptor)
        self.nbytes = int(library.dnnl().dnnl_memory_desc_get_size(descriptor))

    def describe(self) -> library.Handle:
        return self._descriptor

    def empty(self) -> Array:
        """Uninitialised bytes that can hold an array in this layout."""
        return aligned_empty((self.nbytes,), np.dtype(np.uint8))

    def __eq__(self, other: object) -> bool:
        equal = library.dnnl().dnnl_memory_desc_equal
        return isinstance(other, Layout) and bool(equal(self._descriptor, other._descriptor))

    def __hash__(self) -> int:
        return self.nbytes


def dims(values: Sequence[int]) -> Any:
    """A dnnl_dims_t."""
    if len(values) > MAX_AXES or max(map(abs, values), default=0) > _LARGEST_SIZE:
        raise UnsupportedError(
            f"oneDNN takes at most {MAX_AXES} axes, with sizes and steps below 2**31;"
            f" this call has {tuple(values)}"
        )
    return (ctypes.c_int64 * MAX_AXES)(*values)
