"""conv2d on cuDNN."""

import contextlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...backends import cudnn
from ...backends.cuda.geometry import divisor, thread_each
from ...backends.cuda.launch import Source, empty
from ...backends.cudnn import ONE, ZERO, calls, cudnn_kernel
from ...backends.cudnn.api import Constant
from ...core import cuda_recording
from ...core.cuda_launch import launching_place
from ...core.dtypes import FLOATS, Array
from ...core.errors import UnsupportedError
from ...core.kernel import Packed
from .op import CACHED_PLANS, ConvPlan

# Only direct sums that use no atomics: FFT and Winograd spread a NaN to outputs that it is no
# part of, and the backward algorithms numbered 0 and 3 differ from run to run. Best first.
_ALGORITHMS = {
    "Forward": (
        Constant.CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        Constant.CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    ),
    "BackwardData": (Constant.CONVOLUTION_BWD_DATA_ALGO_1,),
    "BackwardFilter": (Constant.CONVOLUTION_BWD_FILTER_ALGO_1,),
}
_TRANSPOSE = Source(__file__, "cudnn_filter.cu").kernel("transpose", FLOATS)
_BYTE = np.dtype(np.uint8)


class Described(NamedTuple):
    convolution: cudnn.Convolution
    x: cudnn.Tensor
    w: cudnn.Filter
    y: cudnn.Tensor


@lru_cache(CACHED_PLANS)
def describe(plan: ConvPlan) -> Described:
    dtype, last = plan.outputs[0].dtype, plan.channels_last
    x = cudnn.Tensor((plan.batch, plan.in_channels, *plan.in_size), dtype, last)
    w = cudnn.Filter(
        (plan.out_channels, plan.in_channels // plan.groups, *plan.window), dtype, last
    )
    y = cudnn.Tensor((plan.batch, plan.out_channels, *plan.out_size), dtype, last)
    # cuDNN pads both ends alike. That gives the same windows wherever it gives as many.
    before = (plan.paddings[0], plan.paddings[2])
    for axis in range(2):
        span = (plan.window[axis] - 1) * plan.dilations[axis] + 1
        room = plan.in_size[axis] + 2 * before[axis] - span
        if room // plan.strides[axis] + 1 != plan.out_size[axis]:
            raise UnsupportedError(
                f"conv2d: cuDNN pads both ends of an axis alike, unlike {plan.paddings}"
                " (top, bottom, left, right)"
            )
    return Described(
        cudnn.Convolution(dtype, before, plan.strides, plan.dilations, plan.groups), x, w, y
    )


@lru_cache(CACHED_PLANS)
def _algorithm(plan: ConvPlan, direction: str, device: int) -> tuple[int, int]:
    """The first algorithm that takes this case on this device, and its workspace's size."""
    convolution, x, w, y = describe(plan)
    operands = {
        "Forward": (x, w, convolution, y),
        "BackwardData": (w, y, convolution, x),
        "BackwardFilter": (x, y, convolution, w),
    }[direction]
    *preferred, last = _ALGORITHMS[direction]
    query = f"GetConvolution{direction}WorkspaceSize"
    for algorithm in preferred:
        with contextlib.suppress(UnsupportedError):
            return algorithm, cudnn.query_size(query, *operands, algorithm)
    return last, cudnn.query_size(query, *operands, last)


def _settings(plan: ConvPlan, direction: str, like: Array) -> dict[str, Any]:
    algorithm, size = _algorithm(plan, direction, calls.current_queue()[0])
    return {
        "convDesc": describe(plan).convolution,
        "algo": algorithm,
        "workSpace": empty(like, size, _BYTE) if size else None,
        "workSpaceSizeInBytes": size,
        "alpha": ONE,
        "beta": ZERO,
    }


def _needs_transposing(plan: ConvPlan) -> bool:
    """Tensor cores want the filter's channels innermost, as NHWC data has them."""
    return plan.channels_last and plan.window != (1, 1) and plan.in_channels > plan.groups


def _transpose(source: Array, target: Array, rows: int, columns: int) -> Array:
    sizes = (source.size, divisor(rows), divisor(columns))
    _TRANSPOSE[source.dtype](*thread_each(source.size), source, target, *sizes)
    return target


def _channels_last(filter: Array) -> Array:
    _, channels, height, width = filter.shape
    return _transpose(filter, empty(filter, filter.size, filter.dtype), channels, height * width)


def _laid_out(plan: ConvPlan, filter: Array | Packed) -> Array:
    if not isinstance(filter, Packed):
        return _channels_last(filter) if _needs_transposing(plan) else filter
    if not _needs_transposing(plan):
        return filter.array
    if "cudnn" not in filter.layouts:
        layout = _channels_last(filter.array)
        launching_place(layout).synchronize()  # other streams will read it
        filter.layouts["cudnn"] = layout
    return cuda_recording.constant(filter.layouts["cudnn"])


@cudnn_kernel("conv2d", takes_packed=True)
def forward(plan: ConvPlan, x: Array, filter: Array | Packed, y: Array) -> None:
    _, xs, ws, ys = describe(plan)
    settings, w = _settings(plan, "Forward", x), _laid_out(plan, filter)
    cudnn.run("ConvolutionForward", x, xDesc=xs, x=x, wDesc=ws, w=w, yDesc=ys, y=y, **settings)


@cudnn_kernel("conv2d", backward=True)
def backward(plan: ConvPlan, dy: Array, x: Array, filter: Array, dx: Array, dfilter: Array) -> None:
    _, xs, ws, ys = describe(plan)
    # Either may refuse the case, which must happen before anything is written.
    for_data, for_filter = (_settings(plan, name, x) for name in ("BackwardData", "BackwardFilter"))
    w = _laid_out(plan, filter)
    dw = empty(x, w.shape, x.dtype) if _needs_transposing(plan) else dfilter
    seed = {"dyDesc": ys, "dy": dy}
    cudnn.run("ConvolutionBackwardData", x, wDesc=ws, w=w, dxDesc=xs, dx=dx, **seed, **for_data)
    cudnn.run("ConvolutionBackwardFilter", x, xDesc=xs, x=x, dwDesc=ws, dw=dw, **seed, **for_filter)
    if dw is not dfilter:
        _transpose(dw, dfilter, plan.window[0] * plan.window[1], filter.shape[1])
