"""The references of cast and reduce_mean against torch, ONNX Runtime and Paddle."""

import numpy as np
import pytest
from support.layers import reference

from optest.model.rounding import round_to
from optest_kernels.core.dtypes import as_dtype, is_floating
from optest_kernels.peers import onnx_call, to_numpy, to_torch


def torch_call(function, x, *arguments):
    pytest.importorskip("torch")
    return to_numpy(getattr(to_torch(x), function)(*arguments))


def paddle_call(function, x, *arguments):
    paddle = pytest.importorskip("paddle")
    return getattr(paddle, function)(paddle.to_tensor(x), *arguments).numpy()


def onnx_node(*arguments, **keywords):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    return onnx_call(*arguments, **keywords)()


def onnx_cast(x, name):
    code = pytest.importorskip("onnx").helper.np_dtype_to_tensor_dtype(np.dtype(name))
    return onnx_node("Cast", [x], attrs={"to": code})


CASTS = {
    "torch": lambda x, name: torch_call("to", x, getattr(pytest.importorskip("torch"), name)),
    "paddle": lambda x, name: paddle_call("cast", x, name),
    "onnxruntime": onnx_cast,
}
MEANS = {
    "torch": lambda x, dim, keep: torch_call("mean", x, dim, keep),
    "paddle": lambda x, dim, keep: paddle_call("mean", x, dim, keep),
    "onnxruntime": lambda x, dim, keep: onnx_node(
        "ReduceMean", [x], constants=[np.array(dim)], attrs={"keepdims": int(keep)}
    ),
}


@pytest.mark.parametrize("peer", CASTS)
@pytest.mark.parametrize(
    "pair",
    [
        "float32 float16",
        "float64 float32",
        "float32 int32",
        "float32 bool",
        "int64 float32",
        "int32 uint8",
        "int32 int8",
    ],
)
def test_cast(peer, pair):
    """In range for floats, where a peer's result would depend on the CPU. Integers wrap."""
    source, target = map(as_dtype, pair.split())
    rng = np.random.default_rng(0)
    x = (rng.integers(-(2**12), 2**12, 4000) * 2.0 ** rng.integers(-20, 18, 4000)).astype(source)
    ours = reference("cast", x, out_dtype=target)
    ours = round_to(ours, target) if is_floating(target) else ours
    np.testing.assert_array_equal(ours, CASTS[peer](x, target.name), strict=True)


def test_saturating_cast_is_quantize_linear():
    x = np.arange(-40, 1200, dtype=np.float32) / 4
    theirs = onnx_node("QuantizeLinear", [x], constants=[np.array(1, "f4"), np.array(0, "u1")])
    np.testing.assert_array_equal(reference("cast", x, out_dtype="uint8", saturate=True), theirs)


@pytest.mark.parametrize("peer", MEANS)
@pytest.mark.parametrize("seed", range(8))
def test_reduce_mean(peer, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(rng.integers(1, 6, rng.integers(1, 5)))
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    dim, keep = (axes - x.ndim * rng.integers(2, size=axes.size)).tolist(), bool(seed % 2)
    ours = reference("reduce_mean", x, dim=dim, keep_dim=keep)
    np.testing.assert_allclose(ours, MEANS[peer](x, dim, keep), atol=1e-14, strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_reduce_sum_gives_paddles_values_and_dtype(dtype):
    x = np.array([[2**31 - 1, 2], [-1, -2]], dtype)
    theirs = paddle_call("sum", x, 1)
    np.testing.assert_array_equal(reference("reduce_sum", x, dim=1), theirs, strict=True)


def test_paddle_truncates_a_mean_of_integers_too():
    x = np.array([[1, 2], [-1, -2]])
    np.testing.assert_array_equal(reference("reduce_mean", x, dim=1), paddle_call("mean", x, 1))


def test_paddles_own_dtype_objects():
    paddle = pytest.importorskip("paddle")
    var_type = paddle.base.core.VarDesc.VarType
    for given in (paddle.int16, var_type.INT16, int(var_type.INT16)):
        assert reference("cast", np.ones(1), out_dtype=given).dtype == np.int16
