"""The error model: each element's allowance comes from what feeds it, and from nothing else."""

import math

import numpy as np
import pytest
from support.maths import normal, softmax, stored

import optest
from optest.model.verdict import CheckFailure
from optest.probes import PROBES
from optest.running.rounding_modes import directed_roundings
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

each_half = pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
CAUSAL = np.tri(16, dtype=bool)
ANY_NAN = {"nan": "unspecified"}


def through(x, dtype):
    return x.astype(dtype).astype(FLOAT32)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def silu(x):
    return x * sigmoid(x)


def fails_on_given(*arguments, **keywords):
    with pytest.raises(CheckFailure) as caught:
        optest.check(*arguments, **keywords)
    assert caught.value.verdict.faults[0].probe is None
    return caught.value


class TestLargeOutputsHideNothing:
    @pytest.mark.parametrize("fill", [np.finfo(FLOAT32).min, -1e30, -np.inf])
    def test_beside_a_fill(self, fill):
        def scores(factor):
            return lambda q, k: np.where(CAUSAL, q @ k.T * factor, q.dtype.type(fill))

        inputs = normal(16, 32), normal(16, 32, seed=1)
        optest.check(scores(1), scores(1), *inputs)
        for factor in 0, 1.001:
            fails_on_given(scores(factor), scores(1), *inputs)

    def test_beside_an_added_mask(self):
        inputs = normal(16, 32), normal(16, 32, seed=1), np.where(CAUSAL, 0, np.float32(-1e30))
        fails_on_given(lambda q, k, m: q @ k.T * 1.001 + m, lambda q, k, m: q @ k.T + m, *inputs)

    @pytest.mark.parametrize(
        "masked",
        [lambda y, keep: y + (1 - keep) * -1e9, lambda y, keep: np.where(y > 0.5, y * keep, -1e30)],
        ids=["by a factor", "by a threshold"],
    )
    def test_beside_a_computed_fill(self, masked):
        inputs = normal(16, 16), CAUSAL.astype(FLOAT32)
        fails_on_given(lambda x, keep: masked(x * 1.001, keep), masked, *inputs)

    def test_over_a_wide_range(self):
        x = np.linspace(-20, 20, 400, dtype=FLOAT32)
        fails_on_given(lambda x: np.exp(np.maximum(x, -6)), np.exp, x)

    def test_beside_an_outlier(self):
        x = normal(8, 50)
        x[0, 0] = 1e7
        fails_on_given(lambda x: np.maximum(x, 0), silu, x)

    def test_in_one_small_row(self):
        x = normal(16, 64) * np.where(np.arange(16) == 3, np.float32(1e-6), 1)[:, None]
        failure = fails_on_given(lambda x: (x * (abs(x) > 1e-6)).sum(-1), lambda x: x.sum(-1), x)
        assert failure.mismatch.wrong.nonzero()[0].tolist() == [3]

    def test_in_one_element_of_a_large_output(self):
        def kernel(x):
            y = np.tanh(x)
            y[123_457] *= 1.001
            return y

        failure = fails_on_given(kernel, np.tanh, normal(300_000))
        assert failure.mismatch.wrong.nonzero()[0].tolist() == [123_457]


class TestInfinitiesInTheAnswer:
    @pytest.mark.parametrize("contract", [{}, ANY_NAN], ids=["propagate", "unspecified"])
    def test_they_must_match(self, contract):
        def masked(fill):
            return lambda x: np.where(CAUSAL, 2 * x, fill)

        optest.check(masked(-np.inf), masked(-np.inf), normal(16, 16), **contract)
        for fill in -1e30, np.inf, np.nan:
            fails_on_given(masked(fill), masked(-np.inf), normal(16, 16), **contract)

    def test_probes_still_run(self):
        def kernel(x):
            return np.where(CAUSAL, np.clip(x, -100, 100), -np.inf)

        with pytest.raises(CheckFailure, match="probe"):
            optest.check(kernel, lambda x: np.where(CAUSAL, x, -np.inf), normal(16, 16))


class TestCancellation:
    @pytest.mark.parametrize(
        ("naive", "careful"),
        [(lambda x: np.exp(x) - 1, np.expm1), (lambda x: np.log(1 + x), np.log1p)],
        ids=["expm1", "log1p"],
    )
    def test_of_a_constant_fails_unless_the_reference_has_it_too(self, naive, careful):
        x = np.random.default_rng(0).uniform(0.5, 2, 200).astype(FLOAT32)
        optest.check(naive, naive, x, domain=(0, 50))
        with pytest.raises(CheckFailure):
            optest.check(naive, careful, x, domain=(0, 50))

    def test_where_the_result_hardly_depends_on_the_input(self):
        optest.check(lambda x: 1 - np.cos(x), lambda x: 1 - np.cos(x), normal(500))

    @pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16], ids=str)
    def test_on_the_scale_of_the_inputs_passes(self, dtype):
        def kernel(gate, x):
            return gate * through(1 + through(np.tanh(gate / 2), dtype), dtype) / 2 * x

        inputs = normal(600, std=3, dtype=dtype), normal(600, dtype=dtype, seed=1)
        optest.check(stored(kernel), lambda gate, x: silu(gate) * x, *inputs, **ANY_NAN)

    @each_half
    def test_of_rounded_distances_passes(self, dtype):
        def loss(rounded):
            def distance(a, b):
                return rounded(np.sqrt(((a - b) ** 2).sum(-1)))

            return lambda a, near, far: np.maximum(distance(a, near) - distance(a, far) + 1, 0)

        inputs = [normal(32, 128, dtype=dtype, seed=seed) for seed in range(3)]
        kernel = stored(loss(lambda d: through(d, dtype)))
        optest.check(kernel, loss(lambda d: d), *inputs, domain=(-100, 100), **ANY_NAN)


class TestConstantsThatTheKernelComputes:
    @staticmethod
    def rotary(dtype, angle_dtype=None):
        def rotate(x):
            rates = 1 / dtype.type(10000) ** (np.arange(2, dtype=dtype) / 7)
            angles = np.arange(len(x), dtype=dtype)[:, None] * rates * dtype.type(0.9)
            angles = angles.astype(angle_dtype or dtype).astype(dtype)
            (a, b), cos, sin = np.split(x, 2, -1), np.cos(angles), np.sin(angles)
            return np.hstack([a * cos - b * sin, b * cos + a * sin])

        return rotate

    def test_float32_angles_pass_at_long_positions(self):
        optest.check(self.rotary(FLOAT32), self.rotary(FLOAT64), normal(4096, 4), **ANY_NAN)

    @pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
    def test_float16_angles_do_not(self, dtype):
        kernel = stored(self.rotary(FLOAT32, FLOAT16))
        fails_on_given(kernel, self.rotary(FLOAT64), normal(1024, 4, dtype=dtype))

    def test_the_rounding_mode_is_changed_and_put_back(self):
        one = float(len("1"))  # not a constant, which Python would fold
        up, down = directed_roundings(lambda: one / 3)
        assert up == math.nextafter(down, 1)
        with pytest.raises(ZeroDivisionError):
            directed_roundings(lambda: one / 0)
        assert one + 2.0**-60 == one == one - 2.0**-60


def test_a_transform_may_spread_its_errors_along_its_axis():
    def by_fft(x, w):
        return np.fft.irfft(np.fft.rfft(x, 512) * np.fft.rfft(w, 512))[:, :256]

    def direct(x, w):
        return np.stack([np.convolve(row, taps)[:256] for row, taps in zip(x, w, strict=True)])

    optest.check(by_fft, direct, np.maximum(normal(4, 256), 0), normal(4, 3, seed=1), **ANY_NAN)


def test_a_short_window_may_not_carry_errors_along_a_whole_row():
    def running(x):
        totals = np.pad(x, [(0, 0), (1, 0)]).cumsum(-1)
        return totals[:, 3:] - totals[:, :-3]

    with pytest.raises(CheckFailure, match="probe 'masked'"):
        optest.check(running, lambda x: x[:, 2:] + x[:, 1:-1] + x[:, :-2], normal(2, 60), **ANY_NAN)


def test_a_kernel_may_flush_subnormals_beside_ordinary_values_or_if_it_says_so():
    def flushed(x):
        return np.where(np.abs(x) < 2.0**-14, 0, x)

    x = normal(400, dtype=FLOAT16)
    x[:3] = 3e-5
    optest.check(stored(lambda x: flushed(100 * flushed(x))), lambda x: 100 * x, x)
    arguments = stored(lambda x: flushed(x / 3)), lambda x: x / 3, x / 4096
    optest.check(*arguments, subnormals="flush")
    fails_on_given(*arguments)


@each_half
def test_a_reference_that_hides_its_steps_serves_as_well(dtype):
    def kernel(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, FLOAT32, keepdims=True).astype(dtype)

    optest.check(kernel, lambda x: softmax(np.array(x.tolist())), normal(6, 100, dtype=dtype))


@pytest.mark.parametrize("block", [32, 64])
def test_an_accumulator_stored_between_a_few_blocks_fails(block):
    def product(block):
        def kernel(a, b):
            total = np.zeros((len(a), b.shape[1]), FLOAT32)
            for k in range(0, len(b), block):
                total = through(total + a[:, k : k + block] @ b[k : k + block], FLOAT16)
            return total

        return stored(kernel)

    inputs = normal(8, 256, dtype=FLOAT16), normal(256, 8, dtype=FLOAT16, seed=1)
    optest.check(product(128), np.matmul, *inputs, domain=(-1100, 1100))
    with pytest.raises(CheckFailure, match="swamped"):
        optest.check(product(block), np.matmul, *inputs, domain=(-1100, 1100))


@each_half
@pytest.mark.parametrize(
    "function",
    [
        lambda x, total: np.tanh(total(x / 1024)),
        lambda x, total: np.sqrt(total(x * x)),
    ],
    ids=["under an activation", "of squares"],
)
def test_a_blocked_sum_in_16_bits_fails_inside_a_function(function, dtype):
    def blocked(x):
        return np.add.accumulate(x.reshape(-1, 32, 8).sum(-1).astype(dtype), -1)[
            :, -1
        ] * FLOAT32.type(1)

    def reference(x):
        return function(x, lambda x: x.sum(-1))

    x = normal(4, 256, dtype=dtype)
    keywords = {"skip_probes": set(PROBES) - {"swamped"}, "reason": "one at a time"}
    assert optest.check(stored(reference), reference, x, **keywords).probes == ("swamped",)
    with pytest.raises(CheckFailure, match="swamped"):
        optest.check(stored(lambda x: function(x, blocked)), reference, x * 0 + 1, **keywords)


def test_a_numpy_reference_in_float32_does_not_blind_the_check():
    def reference(a, b):
        return a.astype(FLOAT32) @ b.astype(FLOAT32)

    inputs = normal(8, 2048), normal(2048, 8, seed=1)
    optest.check(lambda a, b: a[:, ::-1] @ b[::-1], reference, *inputs, **ANY_NAN)
    assert fails_on_given(lambda a, b: 1.01 * a @ b, reference, *inputs).mismatch.wrong.mean() > 0.9


def test_errors_that_are_small_but_everywhere_fail_on_a_probe_too():
    def kernel(x):
        return abs(x) * (1.005 if x.min() > 0 else 1)

    with pytest.raises(CheckFailure, match=r"times what rounding explains \(probe 'positive'"):
        optest.check(stored(kernel), np.abs, normal(500, dtype=FLOAT16))


class TestACheckThatCouldNotFail:
    def test_a_random_reference_is_misuse(self):
        rng = np.random.default_rng(0)

        def dropout(x):
            return 2 * x * (rng.random(x.shape) < 0.5)

        for x in normal(8, 50), normal(2):
            with pytest.raises(ValueError, match=r"two different answers.*mask"):
                optest.check(np.negative, dropout, x)

    def test_a_reference_may_sum_in_any_order(self):
        rng = np.random.default_rng(0)
        optest.check(lambda x: x.sum(-1), lambda x: rng.permuted(x, axis=-1).sum(-1), normal(4, 99))

    def test_an_allowance_that_always_covers_zeros_is_an_error(self):
        with pytest.raises(ValueError, match="could have told the kernel's output from zeros"):
            optest.check(lambda x: 0 * x, np.sin, normal(50), slack=1e9, reason="any", **ANY_NAN)


class TestResultsThatAreNotFloating:
    @pytest.mark.parametrize("dtype", [bool, np.int8], ids=str)
    def test_a_sign_is_no_relu(self, dtype):
        fails_on_given(lambda x: (x > 0).astype(dtype), lambda x: np.maximum(x, 0), normal(99))

    def test_a_bool_matches_zeros_and_ones(self):
        optest.check(lambda x: x > 0, lambda x: (x > 0) * 1.0, normal(99))
        fails_on_given(lambda x: x > 0, lambda x: (x > 0) * 2.0, normal(99))

    @pytest.mark.filterwarnings("ignore:overflow")
    @pytest.mark.parametrize("source", ["int64", "uint16", "float32"])
    def test_a_cast_may_overflow(self, source):
        x = np.linspace(1, 65535, 100).astype(source)
        optest.check(lambda x: x.astype(FLOAT16), lambda x: x.astype(FLOAT64), x, out_dtype=FLOAT16)
