"""cuDNN's descriptions of tensors and operations. Making them needs no GPU."""

import ctypes
import math
import weakref
from collections.abc import Iterable

from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, Shape, accumulator
from ...core.errors import UnsupportedError
from .api import Constant
from .library import call

Pair = tuple[int, int]  # (height, width)

_DATA_TYPES = {
    FLOAT64: Constant.DATA_DOUBLE,
    FLOAT32: Constant.DATA_FLOAT,
    FLOAT16: Constant.DATA_HALF,
    BFLOAT16: Constant.DATA_BFLOAT16,
}
_MAX_ELEMENTS = 2**31 - 1  # cuDNN counts in int, and ctypes would wrap anything larger
_MAX_EXTENT = 2**29  # of a window, step or padding, so that cuDNN's sums of them fit an int


class Object:
    """Something that cudnnCreate<kind> made, destroyed with its last reference."""

    def __init__(self, kind: str) -> None:
        self._as_parameter_ = ctypes.c_void_p()  # what ctypes passes for this object
        call(f"Create{kind}", ctypes.byref(self._as_parameter_))
        finalizer = weakref.finalize(self, call, f"Destroy{kind}", self._as_parameter_)
        finalizer.atexit = False  # by then CUDA may have shut down


class Tensor(Object):
    """A dense array whose `shape` is given as (N, C, H, W) in either layout."""

    def __init__(self, shape: Shape, dtype: DType, channels_last: bool = False) -> None:
        _require_size(shape)
        super().__init__("TensorDescriptor")
        call("SetTensor4dDescriptor", self, _format(channels_last), _DATA_TYPES[dtype], *shape)


class Filter(Object):
    """`shape` is (filters, channels, H, W); with `channels_last` the channels lie innermost."""

    def __init__(self, shape: Shape, dtype: DType, channels_last: bool) -> None:
        _require_size(shape)
        super().__init__("FilterDescriptor")
        call("SetFilter4dDescriptor", self, _DATA_TYPES[dtype], _format(channels_last), *shape)


class Pooling(Object):
    def __init__(self, mode: int, window: Pair, paddings: Pair, strides: Pair) -> None:
        extents = _extents([*window, *paddings, *strides])
        super().__init__("PoolingDescriptor")
        call("SetPooling2dDescriptor", self, mode, Constant.PROPAGATE_NAN, *extents)

    def output_shape(self, x: Tensor) -> Shape:
        return _query_shape("GetPooling2dForwardOutputDim", self, x)


class Convolution(Object):
    def __init__(
        self, dtype: DType, paddings: Pair, strides: Pair, dilations: Pair, groups: int
    ) -> None:
        extents = _extents([*paddings, *strides, *dilations])
        super().__init__("ConvolutionDescriptor")
        compute_type = _DATA_TYPES[accumulator(dtype)]  # half would be accepted, and sum in half
        call("SetConvolution2dDescriptor", self, *extents, Constant.CROSS_CORRELATION, compute_type)
        call("SetConvolutionGroupCount", self, groups)
        # The default lets float32 drop to TF32. Tensor cores multiply 16-bit data exactly.
        math_type = Constant.TENSOR_OP_MATH if dtype.itemsize == 2 else Constant.FMA_MATH
        call("SetConvolutionMathType", self, math_type)

    def output_shape(self, x: Tensor, filter: Filter) -> Shape:
        return _query_shape("GetConvolution2dForwardOutputDim", self, x, filter)


def batch_norm_parameters(x: Tensor) -> Object:
    """The description of one value for each of x's channels, in float32 or float64."""
    derived = Object("TensorDescriptor")
    call("DeriveBNTensorDescriptor", derived, x, Constant.BATCHNORM_SPATIAL)
    return derived


def _format(channels_last: bool) -> int:
    return Constant.TENSOR_NHWC if channels_last else Constant.TENSOR_NCHW


def _require_size(shape: Shape) -> None:
    if not 0 < math.prod(shape) <= _MAX_ELEMENTS:
        raise UnsupportedError(
            f"cuDNN takes arrays of 1 to {_MAX_ELEMENTS} elements, not one of shape {shape}"
        )


def _extents(given: Iterable[int]) -> list[int]:
    extents = list(given)
    if max(extents) > _MAX_EXTENT:
        raise UnsupportedError(
            f"cuDNN takes windows, strides and paddings up to {_MAX_EXTENT}, not {max(extents)}"
        )
    return extents


def _query_shape(function: str, *descriptors: Object) -> Shape:
    sizes = [ctypes.c_int() for _ in "NCHW"]
    call(function, *descriptors, *map(ctypes.byref, sizes))
    return tuple(size.value for size in sizes)
