import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.layers import assert_refused, each_float, needs_onednn

import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import onednn
from optest_kernels.core.dtypes import accumulator


class TestBatchNorm(OpTest):
    shape, layout, is_test = (4, 3, 4, 5), "NCHW", False

    def setUp(self):
        self.op_type = "batch_norm"
        parameters = np.float64 if self.dtype == np.float64 else np.float32
        self.inputs = {"X": self.rng.normal(1, 2, self.shape).astype(self.dtype)}
        for slot in ("Scale", "Bias", "Mean", "Variance"):
            self.inputs[slot] = self.rng.uniform(0.5, 2, 3).astype(parameters)
        self.attrs = {"data_layout": self.layout, "is_test": self.is_test}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X", "Scale", "Bias"], "Y")


class TestBatchNormChannelsLast(TestBatchNorm):
    place = "cpu"
    shape, layout = (4, 4, 5, 3), "NHWC"


class TestBatchNormInference(TestBatchNorm):
    place = "cpu"
    is_test = True


def identity(x):
    """A scale and a variance of 1, with a bias and a mean of 0."""
    return [np.full(x.shape[1], value, accumulator(x.dtype)) for value in (1, 0, 0, 1)]


@each_float
def test_mean_of_2_to_the_25_ones(dtype):
    x = np.ones((2**25, 2), dtype)
    x[0], x[1] = 0, 2  # or centring on the first sample would leave nothing to sum
    saved_mean = ok.batch_norm(x, *identity(x))[3]
    assert saved_mean.tolist() == [1, 1]


@each_float
@pytest.mark.parametrize("plane", [1, 16])
def test_values_at_the_limit_of_the_dtype(dtype, plane):
    largest = float(ml_dtypes.finfo(dtype).max)
    signs = np.broadcast_to(np.array([[1, 1], [-1, 1]])[..., None], (2, 2, plane))
    x = (signs * largest).astype(dtype)
    y, _, _, saved_mean, _ = ok.batch_norm(x, *identity(x))
    expected = np.broadcast_to(np.array([[1, 0], [-1, 0]])[..., None], x.shape).astype(dtype)
    np.testing.assert_array_max_ulp(y.astype(np.float32), expected.astype(np.float32), 1)
    assert saved_mean.tolist() == [0, largest]


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, 2.0**100), (np.float64, 2.0**900)])
def test_gradient_is_unchanged_by_scaling_x_to_the_limit(dtype, factor):
    x, grad = np.random.default_rng(0).standard_normal((2, 40, 3)).astype(dtype)
    dx, dscale, _ = ok.batch_norm_grad(grad, x, *identity(x), epsilon=0)
    small, same, _ = ok.batch_norm_grad(grad, x * dtype(factor), *identity(x), epsilon=0)
    np.testing.assert_array_equal(small * dtype(factor), dx)
    np.testing.assert_array_equal(same, dscale)


def test_inference_where_x_less_the_mean_overflows():
    x = np.full((1, 1), 2.0**127, np.float32)
    scale, bias, _, _ = identity(x)
    y, *_ = ok.batch_norm(x, scale, bias, -x[0], 16 * scale, epsilon=0, is_test=True)
    assert y.tolist() == [[2.0**126]]


def test_inference_gradient_of_x_does_not_depend_on_x():
    x = np.array([[np.inf], [np.nan]], np.float32)
    dx, _, _ = ok.batch_norm_grad(np.ones_like(x), x, *identity(x), epsilon=0, is_test=True)
    assert dx.tolist() == [[1], [1]]


def test_running_statistics_update_in_place():
    x = np.array([[1], [2], [3], [6]], np.float32)
    scale, bias, mean, variance = identity(x)
    out = (x, mean, variance, np.empty_like(mean), np.empty_like(mean))
    ok.batch_norm(x, scale, bias, mean, variance, momentum=0.5, out=out)
    assert (mean.tolist(), variance.tolist()) == ([1.5], [2.25])
    assert x[2, 0] == 0


def test_empty_batch_keeps_the_running_statistics():
    x = np.ones((0, 2), np.float32)
    _, mean, variance, _, _ = ok.batch_norm(x, *identity(x))
    assert (mean.tolist(), variance.tolist()) == ([0, 0], [1, 1])


def test_scratch_does_not_grow_with_the_batch():
    x = np.ones((2**17, 16), np.float16)
    out = ok.batch_norm_grad(x, x, *identity(x))
    tracemalloc.start()
    ok.batch_norm_grad(x, x, *identity(x), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.parametrize(
    ("change", "attrs", "error", "words"),
    [
        ({1: np.ones(4, np.float32)}, {}, ValueError, "Scale has shape (4,); X of shape (2, 3, 4)"),
        ({}, {"data_layout": "NHWC"}, ValueError, "4 channels with data_layout='NHWC'"),
        ({4: np.ones(3, np.float16)}, {}, TypeError, "for float16 X it must be float32"),
        ({0: np.ones(3, np.float16)}, {}, ValueError, "at least 2 axes"),
        ({}, {"epsilon": -1e-5}, ValueError, "epsilon=-1e-05"),
        ({}, {"momentum": 1.5}, ValueError, "from 0 to 1"),
        ({}, {"momentum": np.nan}, ValueError, "momentum=nan"),
    ],
)
def test_bad_call(change, attrs, error, words):
    x = np.ones((2, 3, 4), np.float16)
    good = [x, *identity(x)]
    inputs = [change.get(position, array) for position, array in enumerate(good)]
    assert_refused(error, words, "batch_norm", *inputs, like=good, **attrs)


@needs_onednn
def test_onednn_runs():
    x = np.ones((2, 3, 4), np.float32)
    with onednn.recording() as ran:
        ok.batch_norm(x, *identity(x), library="onednn")
        ok.batch_norm_grad(x, x, *identity(x), library="onednn")
    kinds = [each.kind.removeprefix("batch_normalization_") for each in ran]
    assert kinds == ["forward", "backward"]


@needs_onednn
def test_onednn_leaves_what_it_would_get_wrong_to_the_plain_kernel():
    refused, only = ok.UnsupportedError, {"library": "onednn"}
    x = np.array([[2.0**100], [-(2.0**100)]], np.float32)
    inputs = [x, *identity(x)]
    assert_refused(refused, "too large", "batch_norm", *inputs, like=inputs, **only)
    assert ok.batch_norm(*inputs, use_mkldnn=True)[0].tolist() == [[1], [-1]]


@needs_onednn
@pytest.mark.parametrize("is_test", [False, True])
@pytest.mark.parametrize("samples", [2**10, 2**17 + 1])
def test_onednn_gradient_does_not_drift(samples, is_test):
    """Equal terms, whose rounding errors all point one way, beside terms that cancel."""
    x = np.random.default_rng(0).random((samples, 3), np.float32)
    operands = np.full_like(x, 0.1), x, *identity(x)
    found = ok.batch_norm_grad(*operands, is_test=is_test, library="onednn")
    right = ok.batch_norm_grad(*(each.astype(float) for each in operands), is_test=is_test)
    scales = 0.1 / x.std(), 0.1 * samples, 0.1 * samples
    for ours, exact, scale in zip(found, right, scales, strict=True):
        assert abs(ours - exact).max() < 2**-16 * scale
