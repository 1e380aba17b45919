"""Our side of each cuDNN call: pointers, layouts, factors, scratch and the kernels around it.

This says nothing of cuDNN's arithmetic, and records no check of any variant. The descriptors are
the real library's; the functions that need a GPU are stood in for by torch, written from cuDNN's
reference manual; our own CUDA kernels run in the emulator.
"""

import ctypes
import types

import numpy as np
import pytest
from support.cudnn import DTYPES, read, tensor_of

import optest_kernels as ok
from optest.emulator.place import EMULATED
from optest_kernels.backends.cudnn import calls, library
from optest_kernels.backends.cudnn.api import Constant
from optest_kernels.core import dispatch, execution, registry
from optest_kernels.core.call import prepare
from optest_kernels.core.cases import draw
from optest_kernels.core.dtypes import FLOAT16, FLOAT64, accumulator
from optest_kernels.core.kernel import Variant

torch = pytest.importorskip("torch")
F = torch.nn.functional
if reason := library.missing() or EMULATED.missing():
    pytest.skip(reason, allow_module_level=True)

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
    x = F.pad(x, [padding[1]] * 2 + [padding[0]] * 2, value=np.nan)
    windows = x.unfold(2, window[0], stride[0]).unfold(3, window[1], stride[1]).flatten(-2)
    if mode == Constant.POOLING_MAX_DETERMINISTIC:
        return windows.nan_to_num(-np.inf).max(-1).values
    inclusive = mode == Constant.POOLING_AVERAGE_COUNT_INCLUDE_PADDING
    return windows.nan_to_num(0).mean(-1) if inclusive else windows.nanmean(-1)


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
    def PoolingForward(a):
        blend(tensor(a.yDesc, a.y), pool(a, wide(tensor(a.xDesc, a.x))), a.alpha, a.beta)

    def PoolingBackward(a):
        y = pool(a, x := wide(tensor(a.xDesc, a.x)))
        if (
            read("GetPooling2dDescriptor", a.poolingDesc, 8)[0]
            == Constant.POOLING_MAX_DETERMINISTIC
        ):
            assert y.equal(wide(tensor(a.yDesc, a.y)))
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


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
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

    monkeypatch.setattr(library, "_function", function)
    monkeypatch.setattr(calls, "current_handle", lambda: None)
    monkeypatch.setattr(calls, "current_queue", lambda: (-1, 0))
    yield
    if errors:
        raise errors[0]


def through_our_cudnn_code(op, inputs, attrs, grad_out=None, outs=None):
    call, backward = prepare(op, inputs, attrs), grad_out is not None
    kernel = registry.find_kernel(op, Variant("cuda", "cudnn", call.dtype), backward=backward)
    specs = dispatch.result_specs(call, backward=backward)
    return execution.execute(call, kernel, registry.place("cpu"), inputs, grad_out, specs, outs)


def assert_close(actual, expected):
    for ours, plain in zip(actual, expected, strict=True):
        roundings = 8 * np.finfo(plain.dtype).eps * 4 ** (plain.dtype == FLOAT64)
        np.testing.assert_allclose(ours, plain, rtol=0, atol=roundings * max(abs(plain).max(), 1))


WINDOWS = {"ksize": [3, 2], "strides": [2, 1], "paddings": [1, 0]}
SLIDING = {"strides": [2, 1], "paddings": [1, 2], "dilations": [1, 2]}
NHWC, CHANNELS = {"data_format": "NHWC"}, [(3,)] * 4
CALLS = [
    ("pool2d", [(2, 3, 7, 5)], WINDOWS | {"pooling_type": "max"}),
    ("pool2d", [(2, 7, 5, 3)], WINDOWS | NHWC | {"pooling_type": "avg"}),
    ("pool2d", [(2, 3, 7, 5)], WINDOWS | {"pooling_type": "avg", "exclusive": False}),
    ("pool2d", [(2, 3, 8, 5)], WINDOWS | {"pooling_type": "avg", "paddings": [1, 0, 0, 0]}),
    ("softmax", [(2, 5, 3)], {"axis": 1}),
    ("conv2d", [(2, 4, 7, 6), (6, 2, 3, 2)], SLIDING | {"groups": 2}),
    ("conv2d", [(2, 7, 6, 4), (6, 2, 3, 2)], SLIDING | NHWC | {"groups": 2}),
    ("conv2d", [(2, 7, 6, 4), (4, 1, 3, 2)], NHWC | {"groups": 4}),
    ("conv2d", [(2, 7, 6, 4), (5, 4, 1, 1)], NHWC),
    ("batch_norm", [(2, 3, 4, 5), *CHANNELS], {"momentum": 0.75, "epsilon": 0.01}),
    ("batch_norm", [(2, 4, 5, 3), *CHANNELS], {"data_layout": "NHWC"}),
    ("batch_norm", [(2, 3, 4), *CHANNELS], {"is_test": True}),
    ("fused_conv2d", [(2, 3, 4, 4), (5, 3, 1, 1), (5,), (2, 5, 4, 4)], {"activation": "relu6"}),
    ("fused_conv2d", [(1, 4, 3, 2), (5, 2, 2, 2), (5,), None], NHWC | {"activation": "relu"}),
    ("fused_conv2d", [(1, 2, 3, 3), (5, 2, 2, 2), None, None], {}),
]


@pytest.mark.parametrize("dtype", [FLOAT64, FLOAT16], ids=str)
@pytest.mark.parametrize(("name", "shapes", "attrs"), CALLS)
def test_calls_compute_what_the_plain_kernels_do(name, shapes, attrs, dtype):
    op, rng = registry.op(name), np.random.default_rng(0)
    inputs = [shape and draw(rng, shape, dtype) for shape in shapes]
    if name == "batch_norm":
        inputs[1:] = [abs(x).astype(accumulator(dtype)) for x in inputs[1:]]
    expected = dispatch.run(op, inputs, attrs, place="cuda_emulated")
    assert_close(through_our_cudnn_code(op, inputs, attrs), expected)
    if name != "fused_conv2d" and not attrs.get("is_test"):
        seed = (draw(rng, expected[0].shape, dtype),)
        expected = dispatch.run(op, inputs, attrs, seed, place="cuda_emulated")
        assert_close(through_our_cudnn_code(op, inputs, attrs, seed), expected)


def shifted(array):
    """A copy that starts one element past an aligned address."""
    view = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    view[...] = array
    return view


@pytest.mark.parametrize("index", [0, 4, 5, 9, 11], ids=lambda index: CALLS[index][0])
def test_cudnn_gets_aligned_copies_of_shifted_arrays(index):
    name, shapes, attrs = CALLS[index]
    op, rng = registry.op(name), np.random.default_rng(0)
    inputs = [abs(draw(rng, shape, FLOAT64)) for shape in shapes]
    seed = (draw(rng, prepare(op, inputs, attrs).plan.outputs[0].shape, FLOAT64),)
    for grad_out in [None] if attrs.get("is_test") else [None, seed]:
        expected = through_our_cudnn_code(op, inputs, attrs, grad_out)
        outs = tuple(shifted(np.zeros_like(y)) for y in expected)
        seeds = grad_out and tuple(map(shifted, grad_out))
        through_our_cudnn_code(op, list(map(shifted, inputs)), attrs, seeds, outs)
        assert_close(outs, expected)


def test_a_residual_block_with_a_packed_filter_in_place():
    op, rng = registry.op("fused_conv2d"), np.random.default_rng(0)
    x, w, residual = (draw(rng, s, FLOAT16) for s in [(2, 5, 4, 3), (16, 3, 3, 3), (2, 5, 4, 16)])
    inputs = [x, packed := ok.pack_filter(w), draw(rng, (16,), accumulator(FLOAT16)), residual]
    attrs = NHWC | {"paddings": 1, "activation": "relu"}
    expected = dispatch.run(op, inputs, attrs, place="cuda_emulated")
    through_our_cudnn_code(op, inputs, attrs, outs=(residual,))
    assert_close([residual], expected)
    assert len(packed.layouts) == 1
