"""Kernels that return codes and scales."""

import numpy as np
import pytest
from support.cases import failure_of

import optest
from benchmarks.checker import low_precision as faults
from optest import Quantized
from optest_kernels.core.dtypes import BFLOAT16, FLOAT4, FLOAT8S

E4M3 = FLOAT8S[0]
X = np.random.default_rng(0).standard_normal((8, 128)).astype(BFLOAT16)


def row_scales(x, largest=448):
    return np.maximum(np.abs(x).max(-1, keepdims=True), 1e-4) / largest


def by_row(x, largest=448):
    scales = row_scales(x.astype(np.float32), largest)
    return np.clip(x.astype(np.float32) * (1 / scales), -448, 448).astype(E4M3), scales


def by_row_reference(x):
    return Quantized.of(x, row_scales(x), "float8_e4m3fn")


@pytest.mark.parametrize("element", [faults.E4M3, faults.E2M1])
@pytest.mark.parametrize(
    ("fault", "part"), [(None, None), ("truncates", "codes"), ("scale_rule", "scales")]
)
def test_mx(element, fault, part):
    if fault is None:
        faults.check_quantiser(X, element, fault)
    else:
        assert f"({part}): " in failure_of(faults.check_quantiser, X, element, fault)


def test_swapped_nibbles():
    assert "(codes): " in failure_of(faults.check_quantiser, X, faults.E2M1, "nibbles")


def test_after_a_norm_that_rounds_to_the_inputs_dtype():
    def norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    def fused(x, weight, largest=448):
        return by_row(
            norm(x.astype(np.float32), weight.astype(np.float32)).astype(x.dtype), largest
        )

    def reference(x, weight):
        return by_row_reference(norm(x, weight))

    exact = by_row(norm(X.astype(float), X[0].astype(float)))[0]
    assert (fused(X, X[0])[0] != exact).any()  # so a comparison of codes would fail it
    optest.check(fused, reference, X, X[0])
    assert "(scales)" in failure_of(optest.check, lambda *xs: fused(*xs, 440), reference, X, X[0])


def test_other_shapes_and_a_given_out():
    def into(x, out):
        out[0][...], out[1][...] = by_row(x)

    assert "shapes" in optest.check(into, by_row_reference, X, vary=True).varied


def test_a_block_of_zeros_must_get_finite_codes():
    def reference(x):
        return Quantized.of(x, np.abs(x).max(-1, keepdims=True) / 448, "float8_e4m3fn")

    def kernel(x, guard):
        scales = np.abs(x).max(-1, keepdims=True) / 448
        return np.clip(x / np.maximum(scales, guard), -448, 448).astype(E4M3), scales

    x = X.astype(np.float32)
    optest.check(lambda x: kernel(x, np.float32(1e-38)), reference, x)
    assert "'zeros'" in failure_of(optest.check, lambda x: kernel(x, 0), reference, x)


def test_a_nan_must_show_in_its_code_or_its_scale():
    text = failure_of(
        optest.check, lambda x: by_row(np.nan_to_num(x.astype("f"))), by_row_reference, X
    )
    assert "probe 'nan'" in text


def test_codes_must_suit_the_scale_as_it_is_stored():
    def blocks(x, overall):
        return np.clip(faults.block_maxima(x, 16) / 6 / overall, 2.0**-6, 448)

    def nvfp4(x, overall, stored=True):
        wanted = blocks(x.astype(np.float32), overall)
        used = wanted.astype(E4M3).astype(np.float32) if stored else wanted
        codes = (x.astype(np.float32) / (used.repeat(16, -1) * overall)).astype(FLOAT4)
        return codes, wanted.astype(E4M3), overall.copy()

    def reference(x, overall):
        return Quantized.of(x, blocks(x, overall), "nvfp4", global_scale=overall)

    inputs = X, optest.Fixed(np.float32(0.002))
    optest.check(nvfp4, reference, *inputs, nan="unspecified")
    assert "(codes)" in failure_of(optest.check, lambda *xs: nvfp4(*xs, False), reference, *inputs)


def test_with_zero_points():
    def ranges(x):
        low, high = (end(x, -1, initial=0, keepdims=True) for end in (np.min, np.max))
        scales = np.maximum(high - low, 1e-5) / 255
        return scales, np.rint(-low / scales)

    def kernel(x, whole=np.rint):
        scales, zeros = ranges(x)
        codes = np.clip(whole(x / scales) + zeros, 0, 255)
        return codes.astype(np.uint8), scales, zeros.astype(np.uint8)

    def reference(x):
        scales, zeros = ranges(x)
        return Quantized.of(x, scales, "uint8", zero_points=zeros)

    x = X.astype(np.float32)
    optest.check(kernel, reference, x)
    assert "(codes)" in failure_of(optest.check, lambda x: kernel(x, np.trunc), reference, x)


def test_codes_of_another_format_are_a_failure():
    def kernel(x):
        codes, scales = by_row(x)
        return codes.astype(FLOAT8S[1]), scales

    assert "not float8_e5m2" in failure_of(optest.check, kernel, by_row_reference, X)


def test_misuse():
    with pytest.raises(TypeError, match=r"returns Quantized\.of"):
        optest.check(by_row, lambda x: Quantized(*by_row(x), "float8_e4m3fn"), X)
    with pytest.raises(ValueError, match=r"scales have shape \(8, 1\).* need \(8, 4\)"):
        optest.check(by_row, lambda x: Quantized.of(x, row_scales(x), "mxfp8"), X)
    with pytest.raises(TypeError, match="not for an input"):
        optest.check(by_row, by_row_reference, by_row_reference(X))
    with pytest.raises(TypeError, match="a quantiser has no gradient"):
        optest.check_grad(by_row, by_row_reference, X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("divides_by", [np.float16, np.float32], ids=["stored", "unrounded"])
def test_a_subnormal_float16_scale_frees_no_code(divides_by):
    def check(sign):
        def kernel(x):
            scales = np.abs(x).max(-1, keepdims=True) / 127
            divisors = scales.astype(divides_by).astype(np.float32)
            codes = np.rint(np.where(divisors == 0, 0, x / divisors)).clip(-127, 127)
            codes *= np.where(scales < 2**-14, sign, 1)
            return codes.astype(np.int8), scales.astype(np.float16)

        def reference(x):
            return Quantized.of(x, np.abs(x).max(-1, keepdims=True) / 127, "int8")

        weights = X.astype(np.float32) / 512
        optest.check(kernel, reference, weights, nan="unspecified", out_dtype=("int8", "float16"))

    check(1)
    assert "(codes): " in failure_of(check, -1)


@pytest.mark.parametrize("steps", [15.85, 16.15])
def test_codes_may_all_lean_as_their_subnormal_scale_was_rounded(steps):
    def kernel(x):
        scale = np.abs(x).max(-1, keepdims=True).astype(np.float32) / 127
        codes = np.rint(np.where(scale == 0, 0, x / scale))
        return codes.clip(-127, 127).astype(np.int8), scale.astype(np.float16)

    def reference(x):
        return Quantized.of(x, np.abs(x).max(-1, keepdims=True) / 127, "int8")

    row = (np.linspace(-127, 127, 4096)[None] * steps * 2**-24).astype(np.float16)
    optest.check(kernel, reference, row, nan="unspecified", out_dtype=("int8", "float16"))
