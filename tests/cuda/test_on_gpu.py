"""What only a GPU can show of our kernels: streams, devices, subnormals and full precision."""

import ml_dtypes
import numpy as np
import pytest

import optest_kernels as ok
from optest_kernels.core import registry
from optest_kernels.core.dtypes import FLOATS

pytestmark = pytest.mark.cuda

_SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}"""
_SPIN_CYCLES = np.int64(2e9)  # about a second, far longer than the calls take to queue


@pytest.fixture(autouse=True)
def gpu():
    place = registry.place("cuda")
    if reason := place.missing():
        pytest.skip(reason)
    return place


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def _many_operators(x):
    """Ones in, 64 out, through every kind of launch: uploads, scratch, split sums and cuBLAS."""
    images = ok.crop_mirror_normalize(x.reshape(4, 128, 128, 4), output_layout="HWC")
    pooled = ok.pool2d(ok.relu(images), ksize=2, strides=2, pooling_type="max", data_format="NHWC")
    matrix = ok.cast(pooled, out_dtype="float64").reshape(-1, 64)
    return ok.mean(ok.matmul_v2(matrix, matrix[:64]))


def test_calls_queue_on_the_current_stream_and_do_not_wait_for_it(cupy):
    x = cupy.zeros(4 * 128 * 128 * 4, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        _many_operators(x)  # compiles, and fills this stream's memory pool
        x.fill(2)  # compiles too, which filling with 0 would not
        stream.synchronize()
        cupy.RawKernel(_SPIN, "spin")((1,), (1,), (_SPIN_CYCLES,))
        x.fill(1)  # a kernel on any other stream would still see twos
        result = _many_operators(x)
        assert not stream.done
        assert result.get() == 64


def test_calls_run_on_the_device_of_their_arrays(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x = cupy.ones(4 * 128 * 128 * 4, np.float32)
    with cupy.cuda.Device(0):
        result = _many_operators(x)
        assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
        with pytest.raises(ValueError, match="different GPUs"):
            ok.elementwise_add(x, cupy.ones(1, np.float32))
    assert result.get() == 64


def test_a_replayed_call_gives_the_bits_of_a_first_call(cupy):
    rng, block = np.random.default_rng(0), {"data_format": "NHWC", "activation": "relu"}
    filter = rng.standard_normal((16, 8, 3, 3), np.float32)
    packed = ok.pack_filter(cupy.asarray(filter))
    for _ in range(4):
        x = rng.standard_normal((2, 9, 9, 8), np.float32)
        first = ok.fused_conv2d(x, filter, place="cuda", use_cudnn=True, **block)
        repeated = ok.fused_conv2d(cupy.asarray(x), packed, use_cudnn=True, **block)
        np.testing.assert_array_equal(repeated.get(), first)


def test_mixing_numpy_and_cupy_is_refused(cupy):
    with pytest.raises(TypeError, match="mix NumPy and device arrays"):
        ok.elementwise_add(cupy.ones(3), np.ones(3))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_subnormals_survive(dtype):
    x = np.full((1, 1, 8, 8), 4 * ml_dtypes.finfo(dtype).smallest_subnormal, dtype)
    one, plain = np.ones((1, 1, 1, 1), dtype), {"place": "cuda", "library": "plain"}
    for name, result in {
        "relu": ok.relu(x, **plain),
        "scale": ok.scale(x, **plain),
        "add": ok.elementwise_add(x, np.zeros_like(x), **plain),
        "cast": ok.cast(x, out_dtype="float64", **plain),
        "mean": ok.mean(x, **plain),
        "pool2d": ok.pool2d(x, ksize=2, pooling_type="avg", **plain),
        "conv2d": ok.conv2d(x, one, **plain),
    }.items():
        assert np.all(result.astype(np.float64) == float(x.flat[0])), name


def test_cublas_keeps_every_bit_of_float32_whatever_mode_the_handle_is_in(cupy):
    from cupy_backends.cuda.libs import cublas

    tf32, handle = 3, cupy.cuda.device.get_cublas_handle()  # CUBLAS_TF32_TENSOR_OP_MATH
    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    before = cublas.getMathMode(handle)
    cublas.setMathMode(handle, tf32)
    try:
        product = ok.matmul_v2(x, np.eye(512, dtype=np.float32), place="cuda", library="cublas")
        assert cublas.getMathMode(handle) == tf32
    finally:
        cublas.setMathMode(handle, before)
    np.testing.assert_array_equal(product, x)
