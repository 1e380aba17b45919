"""The generation logic of the place `xpu`, against a stand-in for the vendor's build of Paddle."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import optest
import optest_kernels as ok
from optest.adapters import paddle_kernels, xpu
from optest.paddle_compat import core
from optest_kernels.core import registry
from optest_kernels.core.dtypes import as_dtype

X = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


@pytest.fixture
def install_card(monkeypatch):
    def install(version, count=1):
        queries = SimpleNamespace(
            get_xpu_device_count=lambda: count,
            get_xpu_device_version=lambda index: core.XPUVersion[version],
        )
        paddle = SimpleNamespace(is_compiled_with_xpu=lambda: True)
        monkeypatch.setitem(sys.modules, "paddle", paddle)
        monkeypatch.setitem(sys.modules, "paddle.base", SimpleNamespace(core=queries))

    return install


def why_not(op, dtype):
    return registry.why_unavailable(
        registry.op(op), optest.Variant("xpu", "plain", as_dtype(dtype))
    )


@pytest.mark.parametrize(
    ("version", "float16", "bfloat16"),
    [("XPU1", False, False), ("XPU2", True, False), ("XPU3", True, True)],
)
def test_sixteen_bit_support_follows_the_generation(install_card, version, float16, bfloat16):
    install_card(version)
    assert optest.is_float16_supported("xpu") is float16
    assert optest.is_bfloat16_supported(registry.place("xpu")) is bfloat16
    assert core.is_float16_supported(core.XPUPlace(0)) is float16
    assert core.get_xpu_device_version(0).name == version
    assert registry.place("xpu").describe() == f"Kunlun KL{version[-1]}"


@pytest.mark.parametrize(
    ("version", "op", "dtype", "reason"),
    [
        ("XPU1", "pool2d", "float32", None),
        ("XPU1", "pool2d", "float16", "KL1 has no float16 kernel for pool2d; it has float32"),
        ("XPU2", "pool2d", "float16", None),
        ("XPU2", "pool2d", "bfloat16", "KL2 has no bfloat16 kernel for pool2d"),
        ("XPU2", "elementwise_add", "int64", None),
        ("XPU2", "mean", "int64", "mean has no forward kernel for xpu_plain_int64"),
    ],
)
def test_dtypes_vary_by_operator(install_card, version, op, dtype, reason):
    install_card(version)
    found = why_not(op, dtype)
    assert found is None if reason is None else reason in found


def test_an_unsupported_dtype_is_refused_and_never_run_on_the_cpu(install_card):
    install_card("XPU1")
    with pytest.raises(ok.UnsupportedError, match="KL1 has no float16"):
        ok.pool2d(X.astype(np.float16), ksize=2, pooling_type="max", place="xpu")


def test_a_missing_card_says_why(install_card):
    install_card("XPU2", count=0)
    assert why_not("pool2d", "float32") == "Paddle finds no Kunlun card"
    assert not optest.is_float16_supported("xpu")


def test_the_query_takes_any_place():
    class Old(optest.Place):
        def unsupported(self, op, dtype):
            return "too old" if dtype.name == "bfloat16" else None

    assert optest.is_float16_supported(Old())
    assert not optest.is_bfloat16_supported(Old())
    with pytest.raises(ValueError, match="Did you mean 'xpu'"):
        optest.is_float16_supported("xpuu")
    with pytest.raises(TypeError, match="a name such as 'cuda'"):
        optest.is_float16_supported(0)


def test_the_xpu_variants_run_when_paddles_cpu_stands_in_for_the_card(monkeypatch):
    paddle = pytest.importorskip("paddle")
    monkeypatch.setattr(paddle, "XPUPlace", lambda index: paddle.CPUPlace())
    monkeypatch.setattr(xpu.XpuPlace, "missing", lambda self: None)
    monkeypatch.setattr(xpu.XpuPlace, "generation", lambda self: "KL2")
    attrs = {"ksize": 2, "strides": 2, "pooling_type": "avg", "place": "xpu"}
    y = ok.pool2d(X, **attrs)
    assert y.ravel().tolist() == [2.5, 4.5, 10.5, 12.5]
    np.testing.assert_array_equal(ok.pool2d_grad(np.ones_like(y), X, **attrs), 0.25)


def test_a_kernel_that_paddle_lacks_on_the_device_is_unsupported():
    paddle = pytest.importorskip("paddle")
    relu = paddle_kernels.kernel("relu", backward=False).function
    flags = paddle.get_flags("FLAGS_enable_api_kernel_fallback")
    with pytest.raises(ok.UnsupportedError, match=r"float16.*not registered"):
        relu(paddle.to_tensor(X.astype(np.float16)))
    assert paddle.get_flags("FLAGS_enable_api_kernel_fallback") == flags
