"""Tensor cores, TF32 and flushed subnormals: right when declared, and named when not."""

import dataclasses

import numpy as np
import pytest
from support.cases import case_of, check_forward, failure_of

import optest
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import FLOAT8S, FLOAT32

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((16, 64), np.float32), RNG.standard_normal((64, 16), np.float32)


def tf32(x, carry=0):
    bits = (np.ascontiguousarray(x).view(np.uint32) + np.uint32(carry)) & np.uint32(0xFFFFE000)
    return np.where(np.isfinite(x), bits.view(np.float32), x)


def cut(x, like, bits):
    """Toward zero, at so many bits below the leading one of `like`."""
    unit = np.ldexp(1.0, np.frexp(like)[1] - 1 - bits)
    return np.trunc(x / unit) * unit


def tensor_core(a, b, step, bits):
    """Each step aligns its products and the sum to the largest of them, and truncates them all."""
    products = a.astype(float).T[:, :, None] * b.astype(float)[:, None, :]
    total = np.zeros(products.shape[1:])
    for terms in np.split(products, len(products) // step):
        largest = np.maximum(np.abs(terms).max(0), np.abs(total))
        total = cut(total, largest, bits) + cut(terms, largest, bits).sum(0)
        total = cut(total, total, min(bits, 23))
    return total.astype(np.float32)


def operands(dtype, terms, one_sign=False):
    a, b = np.random.default_rng(0).standard_normal((2, 6, terms))
    return [(np.abs(x) if one_sign else x).astype(dtype) for x in (a, b.T)]


def flushed(x):
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, x * 0, x)


@pytest.mark.parametrize("carry", [0, 0x1000], ids=["truncated", "rounded"])
def test_tf32(carry):
    def product(a, b):
        return tf32(a, carry) @ tf32(b, carry)

    def backward(grad_out, a, b):
        return product(grad_out, b.T), product(a.T, grad_out)

    for check, kernel in (optest.check, product), (optest.check_grad, backward):
        check(kernel, np.matmul, A, B, compute_dtype="tf32")
        assert "This looks like TF32" in failure_of(check, kernel, np.matmul, A, B)


def test_tf32_does_not_excuse_bfloat16_or_name_a_wrong_factor():
    def narrow(a, b):
        return a.astype("bfloat16").astype("f") @ b.astype("bfloat16").astype("f")

    failure_of(optest.check, narrow, np.matmul, A, B, compute_dtype="tf32")
    text = failure_of(optest.check, lambda a, b: a @ b * np.float32(0.9998), np.matmul, A, B)
    assert "This looks like" not in text


def test_a_fault_of_strides_is_not_put_down_to_arithmetic():
    def product(a, b):
        return a.ravel("K").reshape(a.shape) @ b

    assert "This looks like" not in failure_of(optest.check, product, np.matmul, A, B)


@pytest.mark.parametrize(
    ("accumulator", "dtype", "step", "bits"),
    [("tensor_core", "float16", 32, 23), ("tensor_core_fp8", FLOAT8S[0], 32, 13)],
)
def test_a_truncating_accumulator(accumulator, dtype, step, bits):
    def product(a, b):
        return tensor_core(a, b, step, bits)

    def check(inputs, probed=False, kernel=product, **keywords):
        contract = Contract.of(out_dtype="float32", **keywords)
        check_forward(case_of(kernel, np.matmul, inputs, contract, probed=probed))

    check(operands(dtype, 256), probed=True, accumulator=accumulator)
    for one_sign in False, True:
        check(operands(dtype, 4096, one_sign), accumulator=accumulator)
    assert f"accumulator={accumulator!r}" in failure_of(check, operands(dtype, 4096, True))
    short = lambda a, b: product(a[:, :-step], b[:-step])  # noqa: E731
    failure_of(check, operands(dtype, 4096), kernel=short, accumulator=accumulator)


def test_the_13_bit_sum_is_named_on_values_of_both_signs_and_passes_backward():
    a, b = operands(FLOAT8S[0], 1024)
    text = failure_of(
        optest.check, lambda a, b: tensor_core(a, b, 32, 13), np.matmul, a, b, out_dtype="float32"
    )
    assert "This looks like the 13-bit sum" in text
    for wrong in (lambda y: y * np.float32(0.999)), (lambda y: y.astype("f2").astype("f4")):
        text = failure_of(
            optest.check,
            lambda a, b, wrong=wrong: wrong(a.astype("f") @ b.astype("f")),
            np.matmul,
            a,
            b,
            out_dtype="float32",
        )
        assert "This looks like" not in text

    def backward(grad_out, x, w):
        return tensor_core(grad_out, w.T, 32, 13)

    x = A[:4, :6].copy()
    optest.check_grad(backward, np.matmul, x, a, wrt=0, accumulator="tensor_core_fp8")
    failure_of(optest.check_grad, backward, np.matmul, x, a, wrt=0)


@pytest.mark.parametrize("device", ["cuda_emulated", "torch cuda"])
def test_a_gpu_may_truncate_unless_the_kernel_says_that_it_rounds(device):
    inputs, contract = operands("float16", 4096, True), Contract(out_dtype=FLOAT32)
    case = case_of(
        lambda a, b: tensor_core(a, b, 32, 23),
        np.matmul,
        inputs,
        contract,
        probed=False,
        device=device,
    )
    check_forward(case)
    rounds = dataclasses.replace(contract, accumulator="nearest")
    failure_of(check_forward, dataclasses.replace(case, contract=rounds))


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.999), ("float16", 0.975)])
def test_a_gpu_gets_no_allowance_that_hides_a_wrong_mean(dtype, factor):
    x = np.random.default_rng(0).uniform(1, 2, 2**20).astype(dtype)

    def check(factor, **keywords):
        def kernel(x):
            return np.float32(x.mean(dtype=float) * factor)

        contract = Contract.of(out_dtype="float32", **keywords)
        check_forward(case_of(kernel, np.mean, [x], contract, probed=False, device="cuda"))

    check(1)
    failure_of(check, factor)
    check(factor, accumulator="tensor_core")


@pytest.mark.parametrize("function", [np.log, np.sign])
def test_flushed_subnormals(function):
    x = np.abs(A)
    text = failure_of(optest.check, lambda x: function(flushed(x)), function, x)
    assert "declare subnormals='flush'" in text
    x[0, :4] = 1e-40
    optest.check(lambda x: function(flushed(x)), function, x, subnormals="flush")
    failure_of(optest.check, lambda x: function(x * (x > 1e-3)), function, x, subnormals="flush")


def test_a_cast_may_flush_its_results_only_if_declared():
    def cast(x):
        return flushed(x.astype(np.float32))

    x, contract = A.astype(float), {"out_dtype": "float32"}
    optest.check(cast, np.positive, x, subnormals="flush", **contract)
    assert "subnormals='flush'" in failure_of(optest.check, cast, np.positive, x, **contract)


def test_the_keywords_are_validated_and_listed():
    for keyword in "accumulator", "overflow":
        with pytest.raises(ValueError, match=f"unknown {keyword}"):
            Contract.of(**{keyword: "tensor"})
    keywords = {"compute_dtype": "tf32", "accumulator": "tensor_core", "overflow": "saturate"}
    contract = Contract.of(**keywords)
    assert contract.keywords() == keywords
    assert {*contract.loosened(), *contract.declared()} == {f"{k}={v}" for k, v in keywords.items()}
