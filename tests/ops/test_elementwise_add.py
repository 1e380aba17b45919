import numpy as np
import pytest
from support.layers import assert_refused, each_float

import optest_kernels as ok
from optest import OpTest


class TestAdd(OpTest):
    shapes, axis = ((3, 4, 9), (3, 4, 9)), -1

    def setUp(self):
        self.op_type = "elementwise_add"
        x, y = (self.rng.normal(0, 50, shape).astype(self.dtype) for shape in self.shapes)
        self.inputs = {"X": x, "Y": y}
        self.attrs = {"axis": self.axis}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X", "Y"], "Out")


class TestAddChannelBias(TestAdd):
    place = "cpu"
    shapes, axis = ((2, 5, 3, 4), (5,)), 1


class TestAddBothBroadcast(TestAdd):
    place = "cpu"
    shapes = ((4, 1), (3, 1, 9))


@pytest.mark.parametrize("target", [0, 1])
def test_in_place_on_either_operand(target):
    operands = [np.arange(37, dtype=np.float32), np.full(37, 100, np.float32)]
    assert ok.elementwise_add(*operands, out=operands[target]).tolist() == list(range(100, 137))


def test_output_that_holds_a_broadcast_operand():
    x = np.array([[1, 2], [3, 4]], np.float32)
    assert ok.elementwise_add(x, x[0], out=x).tolist() == [[2, 4], [4, 6]]


@each_float
def test_broadcast_gradient_keeps_small_terms_beside_large_ones(dtype):
    grad = np.array([32768, 32768, 1, -32768, -32768], dtype)
    _, dy = ok.elementwise_add_grad(grad, grad, np.zeros(1, dtype))
    assert dy.tolist() == [1]


@pytest.mark.parametrize(
    ("y", "axis", "error", "words"),
    [
        (np.ones(3), -1, ValueError, "line up as (2, 3, 4) and (1, 1, 3)"),
        (np.ones(4), 1, ValueError, "do not broadcast with axis=1"),
        (np.ones((3, 4)), 2, ValueError, "from -1 to 1"),
        (np.ones(4), -2, ValueError, "axis=-2"),
        (np.ones(4, np.float32), -1, TypeError, "X is float64 and Y is float32"),
    ],
)
def test_bad_operand(y, axis, error, words):
    x = np.ones((2, 3, 4))
    assert_refused(error, words, "elementwise_add", x, y, like=[x], axis=axis)
