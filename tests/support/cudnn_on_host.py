"""The cuDNN functions that need a GPU, stood in for by torch on host memory.

They are written from cuDNN's reference manual, with the departures that are reported of its max
pooling. The descriptors are the real library's.
"""

import contextlib
import ctypes
import types

import ml_dtypes
import numpy as np
import pytest
from support.cudnn import DTYPES, read, tensor_of

from optest_kernels.backends.cudnn import library
from optest_kernels.backends.cudnn.api import Constant
from optest_kernels.core.dtypes import FLOAT64

torch = pytest.importorskip("torch")
F = torch.nn.functional

WORKSPACE_BYTES = 48


def view(pointer, dtype, shape, steps):
    assert pointer % 16 == 0
    memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(pointer)
    return np.ndarray(shape, dtype, memory, strides=[step * dtype.itemsize for step in steps])


def tensor(descriptor, pointer):
    return view(pointer, *tensor_of(descriptor))


def filters(descriptor, pointer):
    code, channels_last, k, c, h, w = read("GetFilter4dDescriptor", descriptor, 6)
    steps = (c * h * w, 1, w * c, c) if channels_last else (c * h * w, h * w, w, 1)
    return view(pointer, DTYPES[code], (k, c, h, w), steps)


def wide(array):
    return torch.tensor(array.astype(np.float64), requires_grad=True)


def blend(target, result, alpha, beta):
    kind = ctypes.c_double if target.dtype == FLOAT64 else ctypes.c_float
    assert (kind.from_address(alpha).value, kind.from_address(beta).value) == (1, 0)
    assert target.shape == result.shape
    target[...] = result.detach().numpy()


def pool(a, x):
    mode, _, *sizes = read("GetPooling2dDescriptor", a.poolingDesc, 8)
    window, padding, stride = sizes[:2], sizes[2:4], sizes[4:]

    def windows(data, padded_with):
        data = F.pad(data, [padding[1]] * 2 + [padding[0]] * 2, value=padded_with)
        return data.unfold(2, window[0], stride[0]).unfold(3, window[1], stride[1]).flatten(-2)

    if mode == Constant.POOLING_MAX_DETERMINISTIC:
        # The maximum starts from the lowest finite number, and a NaN gets no gradient.
        lowest = float(ml_dtypes.finfo(tensor_of(a.xDesc)[0]).min)
        maxima = windows(x, -np.inf).max(-1).values
        return torch.where(maxima > lowest, maxima, maxima.detach().clamp(min=lowest))
    counted = int(mode == Constant.POOLING_AVERAGE_COUNT_INCLUDE_PADDING)
    return windows(x, 0).sum(-1) / windows(torch.ones_like(x), counted).sum(-1)


def convolve(a, x, w):
    assert a.workSpace and a.workSpaceSizeInBytes == WORKSPACE_BYTES
    sizes = read("GetConvolution2dDescriptor", a.convDesc, 8)
    (groups,) = read("GetConvolutionGroupCount", a.convDesc, 1)
    return F.conv2d(x, w, None, sizes[2:4], sizes[:2], sizes[4:6], groups)


def gradients(a, y, *inputs):
    return torch.autograd.grad(y, inputs, wide(tensor(a.dyDesc, a.dy)))


def normalized(x, mean, variance, epsilon):
    return (x - mean) / (variance + epsilon).sqrt()


def moments(x):
    return x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), correction=0, keepdim=True)


class StandIn:
    def Create(a):
        pass

    Destroy = SetStream = Create

    def PoolingForward(a):
        blend(tensor(a.yDesc, a.y), pool(a, wide(tensor(a.xDesc, a.x))), a.alpha, a.beta)

    def PoolingBackward(a):
        y = pool(a, x := wide(tensor(a.xDesc, a.x)))
        if (
            read("GetPooling2dDescriptor", a.poolingDesc, 8)[0]
            == Constant.POOLING_MAX_DETERMINISTIC
        ):
            np.testing.assert_array_equal(y.detach(), wide(tensor(a.yDesc, a.y)).detach())
        blend(tensor(a.dxDesc, a.dx), *gradients(a, y, x), a.alpha, a.beta)

    def SoftmaxForward(a):
        blend(tensor(a.yDesc, a.y), wide(tensor(a.xDesc, a.x)).softmax(1), a.alpha, a.beta)

    def SoftmaxBackward(a):
        y, dy = wide(tensor(a.yDesc, a.y)), wide(tensor(a.dyDesc, a.dy))
        blend(tensor(a.dxDesc, a.dx), y * (dy - (y * dy).sum(1, keepdim=True)), a.alpha, a.beta)

    def ConvolutionForward(a):
        assert a.algo == Constant.CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
        y = convolve(a, wide(tensor(a.xDesc, a.x)), wide(filters(a.wDesc, a.w)))
        blend(tensor(a.yDesc, a.y), y, a.alpha, a.beta)

    def ConvolutionBackwardData(a):
        x = wide(np.zeros_like(dx := tensor(a.dxDesc, a.dx)))
        blend(dx, *gradients(a, convolve(a, x, wide(filters(a.wDesc, a.w))), x), a.alpha, a.beta)

    def ConvolutionBackwardFilter(a):
        w = wide(np.zeros_like(dw := filters(a.dwDesc, a.dw)))
        blend(dw, *gradients(a, convolve(a, wide(tensor(a.xDesc, a.x)), w), w), a.alpha, a.beta)

    def GetConvolutionForwardWorkspaceSize(a):
        ctypes.c_size_t.from_address(a.sizeInBytes).value = WORKSPACE_BYTES
        is_preferred = a.algo == Constant.CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
        return Constant.STATUS_NOT_SUPPORTED * is_preferred

    def GetConvolutionBackwardDataWorkspaceSize(a):
        ctypes.c_size_t.from_address(a.sizeInBytes).value = WORKSPACE_BYTES

    GetConvolutionBackwardFilterWorkspaceSize = GetConvolutionBackwardDataWorkspaceSize

    def BatchNormalizationForwardInference(a):
        pointers = (a.bnScale, a.bnBias, a.estimatedMean, a.estimatedVariance)
        scale, bias, *given = (wide(tensor(a.bnScaleBiasMeanVarDesc, p)) for p in pointers)
        y = normalized(wide(tensor(a.xDesc, a.x)), *given, a.epsilon) * scale + bias
        blend(tensor(a.yDesc, a.y), y, a.alpha, a.beta)

    def BatchNormalizationForwardTraining(a):
        def channels(pointer):
            return tensor(a.bnScaleBiasMeanVarDesc, pointer)

        mean, variance = moments(x := wide(tensor(a.xDesc, a.x)))
        y = normalized(x, mean, variance, a.epsilon) * wide(channels(a.bnScale))
        blend(tensor(a.yDesc, a.y), y + wide(channels(a.bnBias)), a.alpha, a.beta)
        count, factor = x[:, 0].numel(), a.exponentialAverageFactor
        for pointer, value in {
            a.resultRunningMean: mean,
            a.resultRunningVariance: variance * count / (count - 1),
        }.items():
            channels(pointer)[...] = (
                channels(pointer) * (1 - factor) + value.detach().numpy() * factor
            )
        channels(a.resultSaveMean)[...] = mean.detach()
        channels(a.resultSaveInvVariance)[...] = (variance + a.epsilon).rsqrt().detach()

    def BatchNormalizationBackward(a):
        x, scale = wide(tensor(a.xDesc, a.x)), wide(tensor(a.dBnScaleBiasDesc, a.bnScale))
        bias = torch.zeros_like(scale, requires_grad=True)
        y = normalized(x, *moments(x), a.epsilon) * scale + bias
        dx, *others = gradients(a, y, x, scale, bias)
        blend(tensor(a.dxDesc, a.dx), dx, a.alphaDataDiff, a.betaDataDiff)
        for pointer, value in zip((a.dBnScaleResult, a.dBnBiasResult), others, strict=True):
            blend(tensor(a.dBnScaleBiasDesc, pointer), value, a.alphaParamDiff, a.betaParamDiff)


@contextlib.contextmanager
def cudnn_functions():
    """Gives what to put in place of `library._function`."""
    real, errors = library._function, []

    def function(name):
        def receive(*values):
            try:
                named = dict(zip(library.parameters(name), values, strict=True))
                return getattr(StandIn, name)(types.SimpleNamespace(**named)) or 0
            except Exception as error:  # ctypes would only print it
                errors.append(error)
                return 0

        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *library.parameters(name).values())
        return prototype(receive) if hasattr(StandIn, name) else real(name)

    yield function
    if errors:
        raise errors[0]
