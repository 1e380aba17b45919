"""Misuse of optest.check and optest.check_grad, and what they leave behind."""

import inspect

import numpy as np
import pytest
from support.maths import matmul_grad, normal, tanh_grad

import optest
from optest import ledger
from optest_kernels.core.contract import Contract, ContractKeywords

X = normal(3, 4)


def broken(x):
    raise KeyError("axis")


def test_every_contract_keyword_is_typed():
    assert list(inspect.signature(Contract.of).parameters) == list(ContractKeywords.__annotations__)


@pytest.mark.parametrize(
    ("check", "kernel"), [(optest.check, np.tanh), (optest.check_grad, tanh_grad)]
)
@pytest.mark.parametrize(
    ("reference", "inputs", "keywords", "error", "message"),
    [
        (broken, [X], {}, ValueError, r"the reference raised on the given inputs: KeyError"),
        (np.log, [X], {}, ValueError, r"not finite on the given inputs: .* nan at index \(0, 1\)"),
        (lambda x: None, [X], {}, TypeError, "must return real arrays"),
        (X, [X], {}, TypeError, "the reference must be a function"),
        (np.tanh, [[1.0]], {}, TypeError, "at least one input must be an array; got list"),
        (np.tanh, [X * 1j], {}, TypeError, "input 0 has dtype complex64"),
        (np.tanh, [X], {"slack": 2}, ValueError, "slack .* needs reason"),
        (np.tanh, [X], {"skip_probes": "nan"}, ValueError, "skip_probes .* needs reason"),
        (np.tanh, [X], {"skip_probes": ["strded"], "reason": "-"}, ValueError, "mean 'strided'"),
        (np.tanh, [X], {"domain": [None, None]}, ValueError, r"2 range\(s\) for 1 input"),
        (np.tanh, [X], {"out_dtype": ["float32"] * 2}, ValueError, r"names 2 dtype\(s\)"),
        (np.tanh, [X], {"seed": 0.5}, TypeError, "seed must be an integer"),
    ],
)
def test_misuse_names_its_cause(check, kernel, reference, inputs, keywords, error, message):
    with pytest.raises(error, match=message) as caught:
        check(kernel, reference, *inputs, **keywords)
    assert not isinstance(caught.value, AssertionError)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda dy, a, b: dy @ b.T, r"returned 1 gradient\(s\), expected 2"),
        (lambda dy, a, b: (dy @ b.T, None), "gradient of input 1: .* returned None"),
        (lambda dy, a, b: (dy @ b.T, dy), r"input 1: the shape is \(3, 3\), expected \(4, 3\)"),
    ],
)
def test_malformed_gradients_are_both_misuse_and_a_wrong_kernel(backward, message):
    with pytest.raises(ValueError, match=message) as caught:
        optest.check_grad(backward, np.matmul, X, X.T)
    assert isinstance(caught.value, AssertionError)


@pytest.mark.parametrize(
    ("wrt", "error"), [([2], ValueError), ([], ValueError), ([0, 0], ValueError), ("X", TypeError)]
)
def test_wrt_names_floating_inputs(wrt, error):
    with pytest.raises(error, match="wrt"):
        optest.check_grad(matmul_grad, np.matmul, X, X.T, wrt=wrt)


def test_a_gradient_needs_floats_on_both_sides():
    with pytest.raises(TypeError, match="no input is a floating array"):
        optest.check_grad(tanh_grad, np.tanh, np.arange(3))
    with pytest.raises(TypeError, match="no floating output"):
        optest.check_grad(tanh_grad, np.argmax, X)


def test_each_verdict_enters_the_ledger():
    with ledger.recording() as records:
        result = optest.check_grad(tanh_grad, np.tanh, X, domain=(-9, 9))
        with pytest.raises(AssertionError):
            optest.check(np.sin, np.tanh, X)
    assert records == [
        ledger.Record("cpu", backward=True, share=result.share, loosened=("domain=(-9.0, 9.0)",)),
        ledger.Record("cpu", passed=False, reason="output: 12 of 12 elements are wrong"),
    ]


def test_the_seed_alone_decides_the_probes():
    def calls(seed):
        seen = []
        optest.check(lambda x: seen.append(x.tobytes()) or 2 * x, lambda x: 2 * x, X, seed=seed)
        return seen

    assert calls(1) == calls(1) != calls(-2)


def test_the_kernel_gets_the_axis_order_that_was_given():
    heads = normal(2, 5, 3, 8).transpose(0, 2, 1, 3)

    def wrong_in_that_order(x):
        return (3 if x.strides == heads.strides else 2) * x

    def needs_that_order(x):
        return (2 if x.strides == heads.strides else 3) * x

    with pytest.raises(AssertionError):
        optest.check(wrong_in_that_order, lambda x: 2 * x, heads)
    with pytest.raises(AssertionError, match="strided"):
        optest.check(needs_that_order, lambda x: 2 * x, heads)
    optest.check(
        needs_that_order, lambda x: 2 * x, heads, skip_probes="strided", reason="by design"
    )


def test_a_failure_points_at_a_reference_that_computes_in_float32():
    for reference, is_narrow in (lambda x: np.tanh(x.astype("f4")), True), (np.tanh, False):
        with pytest.raises(AssertionError) as failure:
            optest.check(np.sin, reference, X)
        assert ("seems to compute in float32" in str(failure.value)) == is_narrow


def test_out_may_come_before_the_inputs():
    assert "poison" in optest.check(lambda out, x: np.tanh(x, out=out), np.tanh, X).probes
    with pytest.raises(AssertionError, match="unwritten"):
        optest.check(lambda out, x: None, np.tanh, X)
