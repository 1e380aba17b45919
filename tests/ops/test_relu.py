import numpy as np
import pytest
from support.layers import assert_refused, each_float

import optest_kernels as ok
from optest import OpTest
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16


class TestRelu(OpTest):
    def setUp(self):
        self.op_type = "relu"
        self.inputs = {"X": self.rng.standard_normal((3, 5, 7)).astype(self.dtype)}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_16_bit_value_is_kept_or_zeroed(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        zeroed = bits.view(dtype).astype(np.float32) <= 0
    x = bits.view(dtype)
    np.testing.assert_array_equal(ok.relu(x).view(np.uint16), np.where(zeroed, 0, bits))
    np.testing.assert_array_equal(ok.relu_grad(np.ones_like(x), x) == 0, zeroed)


@each_float
def test_gradient_is_selected_so_infinity_does_not_become_nan(dtype):
    x = np.array([-1, 0, 1], dtype)
    assert ok.relu_grad(np.full(3, np.inf, dtype), x).tolist() == [0, 0, np.inf]


def test_in_place():
    x = np.arange(-20, 21, dtype=np.float32)
    assert ok.relu(x, out=x) is x
    assert x.tolist() == [0] * 20 + list(range(21))


@pytest.mark.parametrize("offset", [0, 1])
def test_output_larger_than_the_cache(offset):
    x = np.random.default_rng(0).standard_normal(2**22 + 2**16 + 3, np.float32)
    out = np.empty(x.size + offset, np.float32)[offset:]
    np.testing.assert_array_equal(ok.relu(x, out=out), np.maximum(x, 0))


def test_integers_are_refused():
    x = np.ones(3, np.int32)
    assert_refused(ok.UnsupportedError, "float32", "relu", x, like=[x])
