import numpy as np
import pytest
from support.layers import assert_refused

import optest
import optest_kernels as ok
from optest import OpTest

X = np.arange(6, dtype=np.float32)


class TestSumOfFour(OpTest):
    dtype = np.float16

    def setUp(self):
        self.op_type = "sum"
        self.inputs = {f"X{i}": self.rng.standard_normal(13).astype(self.dtype) for i in range(4)}

    def test_grad(self):
        self.check_grad(["X3"], "Out")


@pytest.mark.parametrize("position", range(4))
def test_out_may_be_any_input(position):
    for _ in range(2):  # the second call takes the shortcut
        terms = [X * 10**power for power in range(4)]
        ok.sum(*terms, out=terms[position])
        np.testing.assert_array_equal(terms[position], X * 1111)


def test_out_may_be_an_input_that_is_repeated():
    x = X.copy()
    np.testing.assert_array_equal(ok.sum(x, x, x, out=x), 3 * X)


def test_there_is_no_limit_to_the_count():
    np.testing.assert_array_equal(ok.sum(*[X] * 1000), 1000 * X)


def test_a_traced_sum_is_judged():
    with optest.trace() as trace:
        ok.sum(X, X, X)
    trace.check()


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        ((), TypeError, "at least one input"),
        ((X, X, X[:1]), ValueError, "X2 is float32 of shape (1,)"),
        ((X, X.astype(np.float64)), TypeError, "X1 is float64"),
        (([X, X],), TypeError, "X0 must be a NumPy or CuPy array, not list"),
    ],
)
def test_bad_calls(inputs, error, words):
    assert_refused(error, words, "sum", *inputs, like=[X])
