"""What the allowance of a gradient must admit, and what it must never hide."""

import contextlib

import numpy as np
import pytest
from support.maths import layer_norm, layer_norm_grad, matmul_grad, normal, softmax, stored

import optest
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

CAUSAL = np.tri(16, dtype=bool)
halves = pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)


def tells_apart(make, reference, *inputs, match=None, **keywords):
    """`make(False)` is a right kernel, and `make(True)` one that the given inputs show wrong."""
    optest.check_grad(stored(make(False)), reference, *inputs, **keywords)
    with pytest.raises(CheckFailure, match=match) as caught:
        optest.check_grad(stored(make(True)), reference, *inputs, **keywords)
    assert "(probe" not in str(caught.value).splitlines()[0]


def through(x, dtype):
    return x.astype(dtype).astype(FLOAT32)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def logsumexp(x):
    top = x.max(-1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(-1, keepdims=True))


class TestLargeOutputsHideNothing:
    qk = normal(16, 16), normal(16, 16, seed=1)

    @pytest.mark.parametrize("fill", [-1e9, -1e30, -np.inf])
    @pytest.mark.parametrize("added", [False, True])
    def test_a_mask_s_fill(self, fill, added):
        def scores(q, k):
            plain = q @ k.T / 4
            return plain + np.where(CAUSAL, 0, fill) if added else np.where(CAUSAL, plain, fill)

        def make(bug):
            def backward(dy, q, k):
                dy = (dy if added else np.where(CAUSAL, dy, 0)) / (4.04 if bug else 4)
                return dy @ k, dy.T @ q

            return backward

        tells_apart(make, scores, *self.qk, nan="unspecified")

    def test_a_filled_output_takes_no_gradient(self):
        def make(bug):
            return lambda dy, x: dy if bug else np.where(CAUSAL, dy, 0)

        tells_apart(make, lambda x: np.where(CAUSAL, x, -1e9), self.qk[0])

    @halves
    def test_a_fill_in_the_input(self, dtype):
        def make(bug):
            return lambda dy, x: softmax(x) * (dy - (not bug) * (dy * softmax(x)).sum(-1)[:, None])

        tells_apart(make, softmax, np.where(CAUSAL, self.qk[0], -3e4).astype(dtype))

    @pytest.mark.parametrize("high", [20, 40])
    def test_the_top_of_a_wide_range(self, high):
        def make(bug):
            return lambda dy, x: dy * np.exp(np.maximum(x, 0) if bug else x)

        tells_apart(make, np.exp, np.linspace(-5, high, 400, dtype=FLOAT32))

    def test_a_mask_of_zeros_and_ones(self):
        def make(bug):
            def backward(dy, x, keep):
                y = softmax(x - (1 - keep) * 1e9)
                return y * (dy - (dy * y).sum(-1, keepdims=True)) * (1 + bug / 8)

            return backward

        inputs = self.qk[0].astype(BFLOAT16), optest.Fixed(CAUSAL.astype(BFLOAT16))
        tells_apart(make, lambda x, k: softmax(x - (1 - k) * 1e9), *inputs)

    def test_one_huge_input(self):
        def make(bug):
            return lambda dy, x: dy * (x > 0 if bug else sigmoid(x) * (1 + x * sigmoid(-x)))

        x = normal(400)
        x[0] = 1e7
        tells_apart(make, lambda x: x * sigmoid(x), x)

    def test_another_input_s_gradient(self):
        def make(bug):
            return lambda dy, x, z: (dy, dy * 1e-5 * (0 if bug else np.cos(z)))

        inputs = normal(99, dtype=BFLOAT16), normal(99, dtype=BFLOAT16, seed=1)
        tells_apart(make, lambda x, z: x + 1e-5 * np.sin(z), *inputs, match="input 1")

    def test_rows_of_padding_before_a_norm(self):
        x = normal(12, 40, dtype=BFLOAT16)
        x[5:] = 0

        def make(bug):
            factor = np.float32(np.where(np.arange(12) == 2, 1 + bug / 4, 1))[:, None]
            return lambda dy, x: factor * layer_norm_grad(dy, x)

        tells_apart(make, layer_norm, x)


def test_a_factor_whose_error_stays_at_a_roundoff_of_one():
    def backward(decay):
        return lambda dy, x, step: (dy * decay(step), dy * x * np.exp(-step))

    def reference(x, step):
        return -x * np.expm1(-step)

    inputs, domain = (normal(200), np.abs(normal(200, seed=1))), [None, (0, 50)]
    optest.check_grad(backward(lambda s: -np.expm1(-s)), reference, *inputs, domain=domain)
    with pytest.raises(CheckFailure, match="gradient of input 0"):
        optest.check_grad(backward(lambda s: 1 - np.exp(-s)), reference, *inputs, domain=domain)


@halves
class TestAKernelMayReadWhatItStored:
    def test_an_output_that_has_saturated(self, dtype):
        def make(bug):
            def backward(dy, x):
                y = through(sigmoid(x), dtype)
                return dy * y * (1 - y) * (1 + bug / 4)

            return backward

        tells_apart(make, sigmoid, 3 + normal(900, dtype=dtype))

    def test_an_output_that_scales_the_whole_row(self, dtype):
        def make(bug):
            return lambda dy, x: dy * np.exp(x - through(logsumexp(x), dtype) + bug)

        tells_apart(make, logsumexp, 4 * normal(60, 40, dtype=dtype))

    def test_a_term_that_the_reference_cancels_too(self, dtype):
        def make(bug):
            return lambda dy, x: dy * (1 - through(1 - np.tanh(x) ** 2, dtype) + bug / 8)

        tells_apart(make, lambda x: x - np.tanh(x), (normal(400) / 16).astype(dtype))

    def test_scores_with_a_steep_bias(self, dtype):
        bias = -np.arange(60, dtype=FLOAT32) / 2

        def make(bug):
            def backward(dy, x):
                y = softmax(through(x + bias, dtype))
                return y * (dy - (dy * y).sum(-1, keepdims=True)) * (1 + bug / 2)

            return backward

        tells_apart(make, lambda x: softmax(x + bias), normal(8, 60, dtype=dtype))

    def test_a_gate_beside_a_linear_input(self, dtype):
        def make(bug):
            return lambda dy, x, z: dy * (1 - through(sigmoid(z), dtype) + bug / 8)

        inputs = normal(400, dtype=dtype), 3 * normal(400, dtype=dtype, seed=1)
        tells_apart(make, lambda x, z: x * sigmoid(-z), *inputs, wrt=[0])


@pytest.mark.parametrize("wrt", [[0, 1, 2], [2]])
def test_a_kernel_may_recompute_large_exponents(wrt):
    def make(bug):
        def backward(dy, q, k, v):
            weights = np.exp((q * 0.3) @ k.T - logsumexp(q @ k.T * 0.3))
            dscores = weights * (dy @ v.T - (dy * (weights @ v)).sum(-1, keepdims=True)) * 0.3
            gradients = dscores @ k, dscores.T @ q, weights.T @ dy * (1 + bug / 1000)
            return tuple(gradients[i] for i in wrt)

        return backward

    inputs = [normal(12, 8, seed=seed) for seed in range(3)]
    tells_apart(make, lambda q, k, v: softmax(q @ k.T * 0.3) @ v, *inputs, wrt=wrt)


def test_a_reference_whose_long_sums_are_serial():
    def serial_norm(x):
        centred = x - np.add.accumulate(x)[-1] / len(x)
        return centred / np.sqrt(np.add.accumulate(centred**2)[-1] / len(x) + 1e-5)

    def backward(dy, x):
        return layer_norm_grad(dy.astype(FLOAT64), x.astype(FLOAT64))

    optest.check_grad(
        stored(backward), serial_norm, np.random.default_rng(0).random(10**5, FLOAT32)
    )


@pytest.mark.parametrize("angles", [FLOAT32, FLOAT16], ids=str)
def test_angles_at_long_positions_may_be_single_but_not_half(angles):
    def rotated(x, sign, dtype):
        turn = sign * np.arange(4096, dtype=dtype)[:, None] * (0.9 ** np.arange(2)).astype(dtype)
        a, b, cos, sin = x[:, :2], x[:, 2:], np.cos(turn), np.sin(turn)
        return np.hstack([a * cos - b * sin, a * sin + b * cos])

    with pytest.raises(CheckFailure) if angles == FLOAT16 else contextlib.nullcontext():
        optest.check_grad(
            lambda dy, x: rotated(dy, -1, angles), lambda x: rotated(x, 1, FLOAT64), normal(4096, 4)
        )


@pytest.mark.parametrize("shapes", [[(9000,), (9000,)], [(8, 40), (40, 6)]], ids=["product", "sum"])
def test_subnormals_may_be_flushed_unless_they_are_the_point(shapes):
    def flush(x):
        return np.where(np.abs(x) < 2.0**-14, 0, x)

    is_sum = len(shapes[0]) == 2

    def backward(dy, a, b):
        a, b = flush(a), flush(b)
        return tuple(map(flush, matmul_grad(dy, a, b) if is_sum else (dy * b, dy * a)))

    reference = np.matmul if is_sum else np.multiply
    a, b = (normal(*shape, dtype=FLOAT16, seed=seed) for seed, shape in enumerate(shapes))
    a.flat[0] = 3e-5
    optest.check_grad(stored(backward), reference, a, b)
    tiny = (a / 2**14).astype(FLOAT16)
    optest.check_grad(stored(backward), reference, tiny, b, subnormals="flush")
    with pytest.raises(CheckFailure):
        optest.check_grad(stored(backward), reference, tiny, b)


class TestZerosNeverPass:
    def test_where_the_gradient_is_below_the_dtype_s_range(self):
        with pytest.raises(ValueError, match="no call could tell the gradient of input 0"):
            optest.check_grad(lambda dy, x: dy * 0, lambda x: 1e-12 * x, normal(50, dtype=FLOAT16))

    @pytest.mark.parametrize(
        "reference",
        [
            lambda x: layer_norm(x.astype(FLOAT32)),
            lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True).astype(FLOAT32) + 1e-6),
        ],
        ids=["throughout", "in one term"],
    )
    def test_where_the_reference_is_coarse(self, reference):
        with pytest.raises(ValueError, match="too coarse to check the gradient of input 0"):
            optest.check_grad(lambda dy, x: np.zeros_like(x), reference, normal(4, 512))


class TestSelections:
    @pytest.mark.parametrize("last", [False, True])
    def test_a_median_may_pay_any_equal_element_but_only_one(self, last):
        def make(bug):
            def backward(dy, x):
                equal = x == np.median(x, -1, keepdims=True)
                rank = equal.cumsum(-1) - (equal.sum(-1, keepdims=True) if last else 1)
                return dy[:, None] * (equal & (bug | (rank == 0)))

            return backward

        tells_apart(make, lambda x: np.median(x, -1), np.rint(2 * normal(20, 11)) / 2)

    def test_a_symmetric_input_of_which_the_reference_reads_one_triangle(self):
        def make(bug):
            def backward(dy, x):
                vectors = np.linalg.eigh(x)[1]
                return (vectors * (dy[::-1] if bug else dy)) @ vectors.T

            return backward

        x = np.random.default_rng(0).random((10, 10))
        tells_apart(make, np.linalg.eigvalsh, x + x.T, nan="unspecified")

    def test_a_symmetric_input_excuses_no_transposed_gradient(self):
        def make(bug):
            return lambda dy, x: (dy * CAUSAL).T if bug else dy * CAUSAL

        x = normal(16, 16)
        tells_apart(make, lambda x: x * CAUSAL, x + x.T, nan="unspecified")


def test_a_truncated_sum():
    def make(bug):
        def backward(dy, a, b):
            da, db = matmul_grad(dy, a, b)
            return (da.view(np.uint32) >> 16 << 16).view(FLOAT32) if bug else da, db

        return backward

    inputs = normal(5, 20, dtype=BFLOAT16), normal(20, 9, dtype=BFLOAT16, seed=1)
    tells_apart(make, np.matmul, *inputs, match="truncated")


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_a_norm_over_two_values_may_round_their_mean(seed):
    x = normal(64, 2, seed=seed)
    optest.check_grad(layer_norm_grad, layer_norm, x, seed=seed)
    with pytest.raises(AssertionError):
        optest.check_grad(lambda dy, x: layer_norm_grad(dy, x) * np.float32(1.01), layer_norm, x)


def test_terms_that_only_a_varied_shape_cancels():
    def backward(at_width_one):
        def kernel(dy, x):
            # A fused multiply-add keeps the rounding of the term that it subtracts.
            left_over = dy * at_width_one / np.sqrt(FLOAT32.type(1e-5))
            return left_over if x.shape[-1] == 1 else layer_norm_grad(dy, x)

        return kernel

    optest.check_grad(backward(2**-23), layer_norm, normal(16, 64), vary=True)
    with pytest.raises(CheckFailure, match=r"input 0 \(\d+, 1\)"):
        optest.check_grad(backward(2**-12), layer_norm, normal(16, 64), vary=True)
