"""Finds the matrices of broadcast stacks from compiled code."""

import functools
from typing import Any

import numba
import numpy as np

from ..core.dtypes import INT64, Array, Shape
from . import cpu
from .cpu import Buffer
from .cpu.formats import I64, Builder, Value
from .cpu.primitives import Operand, primitive

_FIELDS = 4  # of an axis: its size, and the stride of each stack
_CACHED_TABLES = 256  # working one out costs as much as a 100x100 product


def batch_table(a: Array, b: Array, out: Array) -> Array:
    """For `matrix_offsets`. The stacks have one rank, and `out` has the whole batch."""
    return _table(*((x.shape[:-2], x.strides, x.itemsize) for x in (a, b, out)))


@functools.lru_cache(_CACHED_TABLES)
def _table(*stacks: tuple[Shape, Shape, int]) -> Array:
    """The number of axes, then their fields from the innermost outwards."""
    axes = [
        (size, *(strides[axis] // item * (shape[axis] > 1) for shape, strides, item in stacks))
        for axis, size in enumerate(stacks[-1][0])
    ]
    return np.array([len(axes), *(field for axis in reversed(axes) for field in axis)], INT64)


def matrix_strides(x: Array) -> tuple[int, int]:
    """The elements from one row to the next, and from one column to the next."""
    return x.strides[-2] // x.itemsize, x.strides[-1] // x.itemsize


@cpu.helper
def matrix_offsets(table: Buffer, matrix: int) -> tuple[int, int, int]:
    """At which element the operands and the result of this product start."""
    a = b = out = 0
    for axis in range(table[0]):
        fields, index = table + (1 + axis * _FIELDS), matrix
        if axis < table[0] - 1:  # the outermost axis needs no division
            matrix, index = divmod(matrix, fields[0])
        a, b, out = a + index * fields[1], b + index * fields[2], out + index * fields[3]
    return a, b, out


@primitive(lambda _: numba.types.int64)
def address_of(builder: Builder, result: Any, buffer: Operand) -> Value:
    """address_of(buffer): as a number of bytes."""
    return builder.ptrtoint(buffer.value, I64)
