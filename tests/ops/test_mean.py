import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed

import optest_kernels as ok
from optest import OpTest


class TestMean(OpTest):
    """Runs in the four floating dtypes, and in int32 and int64."""

    def setUp(self):
        self.op_type = "mean"
        self.inputs = {"X": self.rng.normal(0, 50, (10, 10)).astype(self.dtype)}

    def test_output(self):
        self.check_output()


class TestMeanFP16(TestMean):
    def init_dtype(self):
        self.dtype = np.float16

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestChannelMeans(OpTest):
    dtype = np.float32

    def setUp(self):
        self.op_type = "reduce_mean"
        self.inputs = {"X": self.rng.standard_normal((2, 3, 4, 5)).astype(self.dtype)}
        self.attrs = {"dim": [0, 2, 3], "keep_dim": True}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((2, 2**17 + 1029), 1),
        ((67, 1061), 1),
        ((1403, 49), 1),
        ((5, 9), 1),
        ((8, 128), 1),
        ((2**16 + 3, 3), 0),
        ((2, 515, 300), 1),
        ((9, 4100), 0),
        ((1000, 2, 135), (0, 2)),
        ((40, 2, 33, 7), (0, 2)),
    ],
    ids=str,
)
def test_sums_of_several_blocks(shape, dim, dtype):
    x = np.random.default_rng(0).uniform(-(2.0**62), 2.0**63, shape).astype(dtype)
    check_unprobed("reduce_mean", dtype, {"X": x}, {"dim": dim})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [2, 40])
def test_an_overflowing_sum_leaves_tiny_neighbours_alone(axis, length):
    means = np.array([2.0**127, 2.0**-148], np.float32)
    x = np.stack([means] * length, axis)
    np.testing.assert_array_equal(ok.reduce_mean(x, dim=axis), means)


@pytest.mark.parametrize(
    ("x", "dim", "error", "words"),
    [
        (np.ones((2, 3)), 2, ValueError, "run from -2 to 1"),
        (np.ones((2, 3)), (1, -1), ValueError, "twice"),
        (np.ones((2, 3)), 0.0, TypeError, "dim=0.0"),
        (np.ones((2, 3), np.uint8), 0, TypeError, "X is uint8"),
        (np.ones((0, 3), np.int32), 0, ValueError, "mean of nothing"),
    ],
)
def test_bad_calls(x, dim, error, words):
    assert_refused(error, words, "reduce_mean", x, like=[np.ones(3, x.dtype)], dim=dim)
