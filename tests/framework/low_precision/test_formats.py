"""Minifloats and 4-bit integers as plain inputs and outputs."""

import ml_dtypes
import numpy as np
import pytest
from support.cases import failure_of

import optest
from optest.model.rounding import every_value, round_to
from optest_kernels.core.dtypes import E8M0, FLOAT4, FLOAT8S, INT4S, MINIFLOATS

E4M3, E5M2 = FLOAT8S[:2]
X = np.random.default_rng(0).uniform(-3, 3, (8, 32)).astype(np.float32)
each_minifloat = pytest.mark.parametrize("dtype", MINIFLOATS, ids=str)


def same(x):
    return x


def given(dtype):
    return np.abs(X).astype(dtype) if dtype == E8M0 else X.astype(dtype)


def saturated(x, dtype=E4M3):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype)


@each_minifloat
def test_rounding_picks_the_nearest_value_and_the_even_code(dtype):
    values = every_value(dtype).astype(float)
    codes = np.flatnonzero(np.isfinite(values) & ~np.signbit(values))
    middles = (values[codes[:-1]] + values[codes[1:]]) / 2
    even = codes[1:] if dtype == E8M0 else np.where(codes[1:] % 2, codes[:-1], codes[1:])
    for factor, due in (1 - 2**-50, codes[:-1]), (1, even), (1 + 2**-50, codes[1:]):
        assert round_to(middles * factor, dtype).view(np.uint8).tolist() == due.tolist()


@each_minifloat
def test_a_cast_into_a_format_is_wrong_on_one_midpoint(dtype):
    low, high = every_value(dtype)[4:6].astype(np.float32)

    def cast(x, wrong=False):
        nudged = np.where(wrong & (x == (low + high) / 2), low if dtype == E8M0 else high, x)
        return nudged.astype(dtype)

    optest.check(cast, same, np.abs(X), out_dtype=dtype)
    text = failure_of(optest.check, lambda x: cast(x, True), same, np.abs(X), out_dtype=dtype)
    assert "'midpoints'" in text


@pytest.mark.parametrize("dtype", MINIFLOATS + INT4S, ids=str)
def test_a_cast_out_of_a_format_is_wrong_on_one_code(dtype):
    x, odd = np.ones(5, dtype), every_value(dtype)[7]

    def wrong(x):
        return np.where(x == odd, np.float32(0), x.astype(np.float32))

    optest.check(lambda x: x.astype(np.float32), lambda x: x * 1.0, x, out_dtype="float32")
    assert "'codes'" in failure_of(optest.check, wrong, lambda x: x * 1.0, x, out_dtype="float32")


def test_a_cast_to_int4_must_round_and_saturate():
    def reference(x):
        return np.clip(np.rint(x), -8, 7)

    def check(kernel):
        optest.check(lambda x: kernel(x).astype(INT4S[0]), reference, X, out_dtype="int4")

    check(reference)
    failure_of(check, np.rint)
    failure_of(check, lambda x: np.clip(np.floor(x + np.float64(0.5)), -8, 7))


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_either_overflow_rule_passes_unless_the_other_is_declared(dtype):
    kernels = {"saturate": lambda x: saturated(x, dtype), "nonfinite": lambda x: x.astype(dtype)}
    for rule, other in zip(kernels, reversed(kernels), strict=True):
        optest.check(kernels[rule], same, X, out_dtype=dtype)
        text = failure_of(optest.check, kernels[rule], same, X, out_dtype=dtype, overflow=other)
        assert f"overflow={other!r}" in text


def test_a_kernel_keeps_to_one_overflow_rule():
    def one_sided(x):
        return np.minimum(x, 448).astype(E4M3)

    assert "elsewhere it" in failure_of(optest.check, one_sided, same, X, out_dtype=E4M3)


def test_a_declared_rule_is_probed_after_arithmetic():
    contract = {"out_dtype": E4M3, "overflow": "saturate"}
    optest.check(lambda x, y: saturated(x * y), np.multiply, X, X[::-1], **contract)
    failure_of(optest.check, lambda x, y: (x * y).astype(E4M3), np.multiply, X, X[::-1], **contract)


@pytest.mark.parametrize("dtype", [E4M3, FLOAT8S[3], FLOAT4], ids=str)
def test_arithmetic_on_minifloats_is_not_done_in_them(dtype):
    def total(x, wide=np.float32):
        return saturated(np.add.accumulate(x.astype(wide), 1)[:, -1].astype(np.float32), dtype)

    x = (X / 3).astype(dtype)
    optest.check(total, lambda x: x.sum(1), x)
    failure_of(optest.check, lambda x: total(x, dtype), lambda x: x.sum(1), x)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, FLOAT4], ids=str)
def test_gradients(dtype):
    def backward(grad_out, x, factor=2):
        return saturated(factor * grad_out.astype(np.float32) * x.astype(np.float32), dtype)

    optest.check_grad(backward, np.square, given(dtype))
    failure_of(optest.check_grad, lambda g, x: backward(g, x, 1), np.square, given(dtype))


@pytest.mark.parametrize("dtype", [E4M3, FLOAT4, INT4S[0]], ids=str)
def test_guard_bands_and_unwritten_elements(dtype):
    def copy(x, out, count=X.size):
        np.lib.stride_tricks.as_strided(out, (count,), (1,))[:] = np.resize(x, count)

    def copying(count):
        return lambda x, out: copy(x.view(np.uint8), out.view(np.uint8), count)

    x = given(dtype)
    optest.check(copying(x.size), same, x, out_dtype=dtype)
    assert "guard band" in failure_of(optest.check, copying(x.size + 1), same, x, out_dtype=dtype)
    assert "(7, 31)" in failure_of(optest.check, copying(x.size - 1), same, x, out_dtype=dtype)


def test_torch_casts_right_from_float32_but_rounds_float64_twice():
    torch = pytest.importorskip("torch")
    x, eight = torch.from_numpy(X), torch.float8_e5m2
    optest.check(lambda x: x.to(eight), same, x, out_dtype=eight)
    optest.check(lambda x: x.float(), same, x.to(eight), out_dtype=torch.float32)
    text = failure_of(
        optest.check, lambda x: x.float().to(eight), same, x.double(), out_dtype=eight
    )
    assert "'midpoints'" in text
    with pytest.raises(TypeError, match="torch has no tensors of float4_e2m1fn"):
        optest.check(lambda x, out: None, same, x, out_dtype=FLOAT4)


@pytest.mark.parametrize("dtype", [E4M3, FLOAT4, INT4S[0]], ids=str)
def test_jax(dtype):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(given(dtype))
    optest.check(lambda x: x.astype("float32"), lambda x: x * 1.0, x, out_dtype="float32")
    failure_of(optest.check, lambda x: abs(x.astype("float32")), same, x, out_dtype="float32")


def test_a_registered_variant(scratch_registry):
    optest.register_op("halve", inputs=["X"], outputs=["Out"], reference=lambda x: x / 2)
    for library, factor in ("right", 0.5), ("wrong", 0.4):
        optest.register_kernel("halve", library=library, dtypes=["float6_e3m2fn"])(
            lambda x, factor=factor: (x.astype(np.float32) * factor).astype(x.dtype)
        )
    inputs = {"X": X.astype("float6_e3m2fn")}
    optest.check_op("halve", "cpu_right_float6_e3m2fn", inputs)
    failure_of(optest.check_op, "halve", "cpu_wrong_float6_e3m2fn", inputs)
