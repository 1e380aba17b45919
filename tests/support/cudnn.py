"""Reads descriptors back from the real cuDNN."""

import ctypes

from optest_kernels.backends.cudnn.library import library
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

DTYPES = {0: FLOAT32, 1: FLOAT64, 2: FLOAT16, 9: BFLOAT16}  # cudnnDataType_t


def read(getter, descriptor, count):
    """The integers that cudnn<getter> writes."""
    values = [ctypes.c_int() for _ in range(count)]
    pointer = ctypes.c_void_p(descriptor) if isinstance(descriptor, int) else descriptor
    assert getattr(library(), f"cudnn{getter}")(pointer, *map(ctypes.byref, values)) == 0
    return [value.value for value in values]


def tensor_of(descriptor):
    """(dtype, shape, strides in elements), in the order N, C, H, W."""
    code, *numbers = read("GetTensor4dDescriptor", descriptor, 9)
    return DTYPES[code], tuple(numbers[:4]), tuple(numbers[4:])
