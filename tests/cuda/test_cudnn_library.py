"""All that the real cuDNN, and its headers, can confirm with no GPU. None of it computes."""

import ctypes
import re

import numpy as np
import pytest
from support.cudnn import DTYPES, read, tensor_of

import optest_kernels as ok
from optest_kernels.backends import cudnn
from optest_kernels.backends.cuda.place import CUDA
from optest_kernels.backends.cudnn import library
from optest_kernels.backends.cudnn.api import FUNCTIONS, Constant, is_result
from optest_kernels.core import registry
from optest_kernels.core.call import prepare
from optest_kernels.core.dtypes import FLOAT32, FLOATS, accumulator
from optest_kernels.ops.batch_norm import cudnn as batch_norm
from optest_kernels.ops.conv2d import cudnn as conv2d
from optest_kernels.ops.pool2d import cudnn as pool2d

if reason := library.missing():
    pytest.skip(reason, allow_module_level=True)


@pytest.fixture(scope="module")
def headers():
    if (wheel := library.wheel_folder()) is None:
        pytest.skip("cuDNN's headers come with its wheel")
    text = "".join(
        (wheel / "include" / f"cudnn_{part}.h").read_text() for part in ("graph", "ops", "cnn")
    )
    return re.sub(r"/\*.*?\*/|//[^\n]*|^#[^\n]*", "", text, flags=re.DOTALL | re.MULTILINE)


def plan_of(op, *shapes, dtype=FLOAT32, **attrs):
    dtypes = [dtype, *[accumulator(dtype) if op == "batch_norm" else dtype] * (len(shapes) - 1)]
    inputs = [
        np.broadcast_to(np.zeros((), d), shape) for d, shape in zip(dtypes, shapes, strict=True)
    ]
    return prepare(registry.op(op), inputs, attrs).plan


def test_constants_match_the_headers(headers):
    declared = {
        name: int(value)
        for name, value in re.findall(r"\bCUDNN_(\w+)[^=,{};\n]*=\s*(\d+)", headers)
    }
    ours = {name: value for name, value in vars(Constant).items() if name.isupper()}
    assert ours == {name: declared.get(name) for name in ours}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature_matches_the_headers(headers, name):
    enums = {"int", *re.findall(r"typedef enum\s*{[^}]*}\s*(\w+)", headers)}
    by_value = dict.fromkeys(enums, ctypes.c_int) | {
        "double": ctypes.c_double,
        "size_t": ctypes.c_size_t,
    }
    pointers = {"cudaStream_t", *re.findall(r"typedef struct \w+\s*\*\s*(\w+)", headers)}
    (listed,) = re.findall(rf"cudnnStatus_t CUDNNWINAPI\s+cudnn{name}\(([^)]*)\)", headers)
    declared = []
    for parameter in listed.split(","):
        *_, kind, word = re.findall(r"\w+", parameter)
        is_pointer = "*" in parameter or kind in pointers
        writable = kind == "void" and "const" not in parameter and word != "workSpace"
        assert is_result(name, word) == writable, word
        declared.append((word, ctypes.c_void_p if is_pointer else by_value[kind]))
    assert list(library.parameters(name).items()) == declared
    assert hasattr(library.library(), f"cudnn{name}")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_tensors_have_the_strides_of_dense_arrays(dtype):
    assert tensor_of(cudnn.Tensor((2, 3, 4, 5), dtype)) == (dtype, (2, 3, 4, 5), (60, 20, 5, 1))
    assert tensor_of(cudnn.Tensor((2, 3, 4, 5), dtype, True)) == (
        dtype,
        (2, 3, 4, 5),
        (60, 1, 15, 3),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_convolutions_sum_in_float32_or_better_and_never_in_tf32(dtype):
    plan = plan_of("conv2d", (1, 4, 9, 9), (6, 2, 3, 3), dtype=dtype, groups=2)
    convolution = conv2d.describe(plan).convolution
    *_, mode, compute_type = read("GetConvolution2dDescriptor", convolution, 8)
    assert (mode, DTYPES[compute_type]) == (Constant.CROSS_CORRELATION, accumulator(dtype))
    wanted = Constant.TENSOR_OP_MATH if dtype.itemsize == 2 else Constant.FMA_MATH
    assert read("GetConvolutionMathType", convolution, 1) == [wanted]
    assert read("GetConvolutionGroupCount", convolution, 1) == [2]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_cudnn_wants_the_batch_norm_parameters_that_we_have(dtype):
    plan = plan_of("batch_norm", (2, 3, 4), *[(3,)] * 4, dtype=dtype)
    assert tensor_of(batch_norm.describe(plan)[1])[:2] == (accumulator(dtype), (1, 3, 1, 1))


def test_max_pooling_propagates_nan_and_is_deterministic():
    pooling = pool2d.describe(plan_of("pool2d", (1, 1, 4, 4), ksize=2, pooling_type="max")).pooling
    settings = read("GetPooling2dDescriptor", pooling, 8)[:2]
    assert settings == [Constant.POOLING_MAX_DETERMINISTIC, Constant.PROPAGATE_NAN]


@pytest.mark.parametrize("op", ["pool2d", "conv2d"])
def test_cudnn_finds_the_output_shape_of_every_case_that_we_give_it(op):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        size, window = rng.integers(7, 14, 2).tolist(), rng.integers(2, 5, 2).tolist()
        attrs = {"strides": rng.integers(1, 4, 2), "paddings": rng.integers(0, 2, 4)}
        attrs = {name: value.tolist() for name, value in attrs.items()}
        try:
            if op == "pool2d":
                attrs |= {"ksize": window, "pooling_type": "max", "ceil_mode": rng.random() < 0.3}
                plan = plan_of(op, (2, 3, *size), **attrs)
                pooling, x, _ = pool2d.describe(plan)
                shape = pooling.output_shape(x)
            else:
                plan = plan_of(
                    op, (2, 6, *size), (4, 3, *window), groups=2, dilations=[1, 2], **attrs
                )
                convolution, x, w, _ = conv2d.describe(plan)
                shape = convolution.output_shape(x, w)
            outcomes.append(shape == plan.outputs[0].shape)
        except ok.UnsupportedError:
            outcomes.append(None)
    assert set(outcomes) == {True, None}


@pytest.mark.parametrize(
    ("shape", "attrs", "reason"),
    [
        ((1, 1, 8, 8), {"ksize": 3, "strides": 2, "ceil_mode": True}, "ceil_mode"),
        ((1, 1, 8, 8), {"ksize": 3, "adaptive": True}, "adaptive"),
        ((1, 1, 8, 8), {"ksize": 3, "strides": 2**40}, "strides and paddings up to"),
        ((2**11, 1, 2**10, 2**10), {"ksize": 1}, "1 to 2147483647 elements"),
    ],
)
def test_cases_that_cudnn_cannot_express(shape, attrs, reason):
    with pytest.raises(ok.UnsupportedError, match=reason):
        pool2d.describe(plan_of("pool2d", shape, pooling_type="avg", **attrs))


def test_statuses_become_exceptions():
    tensor = cudnn.Tensor((1, 1, 1, 1), FLOAT32)
    with pytest.raises(ok.UnsupportedError, match="CUDNN_STATUS_NOT_SUPPORTED"):
        library.call("SetTensor4dDescriptor", tensor, 0, 0, 2**16, 2**15, 2, 2)
    with pytest.raises(library.CudnnError, match=r"cudnnSetTensor4dDescriptor .*BAD_PARAM"):
        library.call("SetTensor4dDescriptor", tensor, 0, 0, 0, 1, 1, 1)


@pytest.mark.parametrize("status", range(3000, 3013))
def test_a_broken_installation_is_no_unsupported_case(monkeypatch, status):
    monkeypatch.setattr(library, "_function", lambda name: lambda: status)
    broken = 3005 <= status <= 3009
    with pytest.raises(library.CudnnError if broken else ok.UnsupportedError) as raised:
        library.call("PoolingForward")
    assert ("the installed cuDNN" in str(raised.value)) == broken


@pytest.mark.skipif(not CUDA.missing(), reason="there is a GPU")
def test_with_no_gpu_there_is_no_handle_and_no_result():
    with pytest.raises(library.CudnnError, match="cudnnCreate failed"):
        cudnn.descriptors.Object("")
    with pytest.raises(ok.UnsupportedError, match=re.escape(CUDA.missing())):
        ok.softmax(np.ones(3), place="cuda", library="cudnn")


def test_the_known_differences_name_shipped_cases():
    op = registry.op("fused_conv2d")
    variant = next(v for v in registry.variants(op) if v.name == "cuda_cudnn_float16")
    declared = [
        case.name
        for case in op.cases
        if registry.known_difference(op.name, variant, case.name, backward=False)
    ]
    assert declared == ["residual_undoes_overflow"]
