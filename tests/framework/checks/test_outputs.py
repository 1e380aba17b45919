"""The forward check on the given inputs: what it accepts, what it rejects, and what it says."""

import dataclasses

import numpy as np
import pytest
from support.cases import case_of, check_forward
from support.maths import layer_norm, normal, relu, softmax, stored

import optest
from optest.judging.expected import check_expected
from optest.judging.noise import Precision, growth_of
from optest.model.case import HandSet
from optest.model.rounding import round_to
from optest.model.verdict import CheckFailure, VacuousCheckWarning
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS


def row_sum(x):
    return x.sum(-1)


def serial_sum(x, dtype=FLOAT32):
    return np.add.accumulate(x.astype(dtype), -1, dtype)[..., -1]


def halved(x):
    return x.astype(FLOAT16).astype(x.dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("function", [softmax, layer_norm, np.tanh, np.mean, np.sort, np.exp])
def test_correct_kernels_pass(function, dtype):
    result = optest.check(stored(function), function, normal(6, 40, dtype=dtype))
    assert result.share < 0.25  # a kernel that rounds once is far from a false alarm
    assert {"strided", "large", "nan", "changed"} <= set(result.probes)


@pytest.mark.parametrize("values", ["positive", "constant", "sorted"])
def test_a_long_serial_sum_passes(values):
    x = {
        "positive": np.abs(normal(2, 8192)),
        "constant": np.full((2, 8192), 0.1, FLOAT32),
        "sorted": np.sort(normal(2, 8192)),
    }[values]
    assert optest.check(serial_sum, row_sum, x).share > 0


def test_a_failure_gives_the_count_the_worst_element_and_the_rerun():
    def kernel(x):
        y = 2 * x
        y[1, 2] += 0.5
        y[0, 0] += 0.01
        return y

    with pytest.raises(CheckFailure) as caught:
        optest.check(kernel, lambda x: 2 * x, np.arange(12, dtype=FLOAT32).reshape(3, 4), seed=7)
    text = str(caught.value)
    assert text.startswith("output: 2 of 12 elements are wrong")
    assert "Worst at index (1, 2): got 12.5, expected 12; error 0.5, limit" in text
    assert "Rerun: " in text
    assert caught.value.verdict.faults[0].probe is None
    assert caught.value.mismatch.wrong.sum() == 2


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.sum(-1, keepdims=True), r"the shape is \(4, 1\), expected \(4,\)"),
        (lambda x: x.sum(-1, dtype=FLOAT64), "the dtype is float64, expected float32"),
        (lambda x: (x.sum(-1), x), r"returned 2 output\(s\), and the reference 1"),
        (lambda x: None, r"returned 0 output\(s\), .* Return the result"),
        (lambda x: np.cumsum(x, -1, out=x)[:, -1], "modified its input 0: 28 of 32"),
    ],
)
def test_structure(kernel, message):
    with pytest.raises(CheckFailure, match=message):
        optest.check(kernel, row_sum, normal(4, 8))


class TestErrorsWithinEachElementsLimit:
    def test_spread(self):
        def kernel(x):
            return (x.astype(FLOAT32) * (1.3 + np.resize([0.002, -0.002], x.shape))).astype(FLOAT16)

        with pytest.raises(CheckFailure, match="times what rounding explains"):
            optest.check(kernel, lambda x: 1.3 * x, normal(2000, dtype=FLOAT16))

    def test_bias(self):
        with pytest.raises(CheckFailure, match="consistently too large"):
            optest.check(
                stored(lambda x: 1.3009 * x), lambda x: 1.3 * x, normal(4000, dtype=FLOAT16)
            )

    def test_truncation(self):
        def kernel(x):
            return (
                ((x.astype(FLOAT32) * 1.3).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
            )

        with pytest.raises(CheckFailure, match="truncated, not rounded"):
            optest.check(kernel, lambda x: 1.3 * x, normal(500, dtype=BFLOAT16))


class TestContract:
    def test_out_dtype(self):
        x, kernel = normal(4, 30, dtype=FLOAT16), stored(row_sum, FLOAT32)
        optest.check(kernel, row_sum, x, out_dtype="float32")
        with pytest.raises(CheckFailure, match="the dtype is float32, expected float16"):
            optest.check(kernel, row_sum, x)

    def test_compute_dtype_loosens(self):
        def kernel(a, b):
            return halved(a) @ halved(b)

        inputs = normal(8, 32), normal(32, 8, seed=1)
        optest.check(kernel, np.matmul, *inputs, compute_dtype=np.float16)
        with pytest.raises(CheckFailure):
            optest.check(kernel, np.matmul, *inputs)

    def test_compute_dtype_tightens(self):
        x, kernel = normal(500, dtype=FLOAT16), stored(lambda x: halved(1.3 * x) * 0.7)
        optest.check(kernel, lambda x: 0.91 * x, x, domain=(-99, 99))
        with pytest.raises(CheckFailure):
            optest.check(kernel, lambda x: 0.91 * x, x, domain=(-99, 99), compute_dtype="float32")

    def test_slack(self):
        arguments = lambda x: x * np.float32(1.30003), lambda x: 1.3 * x, normal(300)
        optest.check(*arguments, slack=16, reason="a five-digit constant")
        with pytest.raises(CheckFailure):
            optest.check(*arguments)

    def test_a_hand_set_tolerance_replaces_the_bound(self):
        case = case_of(lambda x: x * np.float32(1.01), lambda x: x, (normal(50),))
        check_forward(dataclasses.replace(case, tolerance=HandSet(rtol=0.02)))
        with pytest.raises(CheckFailure):
            check_forward(dataclasses.replace(case, tolerance=HandSet(rtol=0.005)))


class TestSeveralOutputs:
    @staticmethod
    def extremes(x):
        return x.max(-1), x.argmin(-1)

    def test_values_and_indices(self):
        optest.check(self.extremes, self.extremes, normal(5, 9))

    def test_the_wrong_one_is_named_unless_unchecked(self):
        case = case_of(lambda x: (x.max(-1), x.argmax(-1)), self.extremes, (normal(5, 9),))
        check_forward(dataclasses.replace(case, unchecked_outputs=frozenset([1])))
        with pytest.raises(CheckFailure, match="output 1: 5 of 5"):
            check_forward(case)

    def test_out_is_a_tuple(self):
        def kernel(x, *, out):
            out[0][...], out[1][...] = self.extremes(x)

        optest.check(kernel, self.extremes, normal(5, 9))


class TestIntegers:
    def test_either_neighbour_of_a_tie_but_no_other(self):
        def quantiser(rounding):
            return lambda x: np.clip(rounding(x * np.float32(10)), -128, 127).astype(np.int8)

        x = np.arange(-400, 400, dtype=FLOAT32) / 20
        for reference in lambda x: 10 * x, lambda x: np.clip(np.rint(10 * x), -128, 127):
            optest.check(quantiser(lambda y: np.floor(y + 0.5)), reference, x)
            with pytest.raises(CheckFailure):
                optest.check(quantiser(np.trunc), reference, x)

    def test_saturation(self):
        with pytest.raises(CheckFailure):
            optest.check(
                lambda x: np.rint(100 * x).astype(np.int32).astype(np.int8),
                lambda x: 100 * x,
                normal(99),
            )

    def test_integer_arithmetic_is_exact(self):
        x = np.array([[2**60, 1], [3, -4]])
        optest.check(row_sum, row_sum, x)
        with pytest.raises(CheckFailure, match="1 of 2"):
            optest.check(lambda x: x.sum(-1, dtype=FLOAT64).astype(np.int64), row_sum, x)

    def test_an_image_is_normalised_in_floats(self):
        def kernel(levels):
            return lambda x: (x * np.float32(4 / levels) - 2).astype(FLOAT16)

        image = np.arange(256, dtype=np.uint8)
        optest.check(kernel(255), lambda x: (x / 255 - 0.5) * 4, image)
        with pytest.raises(CheckFailure):
            optest.check(kernel(256), lambda x: (x / 255 - 0.5) * 4, image)

    def test_a_sort_may_order_ties_freely_but_argmax_takes_the_first(self):
        def backwards(function):
            return lambda x: x.shape[-1] - 1 - function(x[:, ::-1], -1)

        optest.check(backwards(np.argsort), lambda x: x.argsort(-1), normal(4, 12))
        with pytest.raises(CheckFailure, match="probe"):
            optest.check(backwards(np.argmax), lambda x: x.argmax(-1), normal(4, 12))

    def test_a_comparison_is_strict_about_equal_values(self):
        inputs = normal(40), normal(40, seed=1)
        optest.check(np.greater, np.greater, *inputs)
        with pytest.raises(CheckFailure, match="probe"):
            optest.check(np.greater_equal, np.greater, *inputs)


def test_rounding_may_cross_a_step():
    def reference(x):
        return np.floor(x * 3.3) / 4

    x = normal(3000, dtype=FLOAT16, std=4)
    optest.check(stored(lambda x: np.floor(halved(x * 3.3)) / 4), reference, x, domain=(-99, 99))
    with pytest.raises(CheckFailure):
        optest.check(stored(lambda x: np.ceil(x * 3.3) / 4), reference, x)


class TestUnusualInputs:
    @pytest.mark.parametrize("x", [np.float32(0.7), normal(), normal(1), normal(0, 3)], ids=repr)
    def test_scalars_and_empty_arrays(self, x):
        optest.check(np.tanh, np.tanh, x)

    def test_a_wrong_scalar(self):
        with pytest.raises(CheckFailure, match=r"1 of 1 elements is wrong\n.*index \(\)"):
            optest.check(np.sin, np.tanh, np.float32(0.7))

    def test_other_arguments_are_passed_as_they_are(self):
        def scaled_sum(axis, x, factor):
            return x.sum(axis) * factor

        optest.check(scaled_sum, scaled_sum, 1, normal(3, 20, dtype=FLOAT16), 0.5)

    def test_a_mask_and_a_nan(self):
        x = normal(4, 20)
        x[:, 15:], x[0, 0] = -np.inf, np.nan
        optest.check(softmax, softmax, x)
        with pytest.raises(CheckFailure, match="got 0, expected nan"):
            optest.check(lambda x: np.nan_to_num(softmax(x)), softmax, x)

    def test_overflow_is_a_rounding(self):
        x = np.array([1, 30000, 32760, 40000], FLOAT16)
        optest.check(stored(lambda x: 2 * x), lambda x: 2 * x, x)
        with pytest.raises(CheckFailure):
            optest.check(stored(lambda x: np.clip(2 * x, -65504, 65504)), lambda x: 2 * x, x)

    def test_float64_near_its_limit(self):
        x = normal(3, 9, dtype=FLOAT64, std=1e306)
        optest.check(lambda x: serial_sum(x, FLOAT64), row_sum, x)
        with pytest.raises(CheckFailure):
            optest.check(lambda x: row_sum(x[:, 1:]), row_sum, x)

    def test_a_shape_that_depends_on_the_data(self):
        def positives(x):
            return x[x > 0] * 1.3

        optest.check(positives, positives, normal(50))

    def test_a_reference_that_changes_its_input_and_reuses_its_output(self):
        scratch = np.empty(30)

        def reference(x):
            x *= 1.3
            return np.tanh(x, out=scratch)

        x = normal(30, dtype=FLOAT64)
        optest.check(lambda x: np.tanh(1.3 * x), reference, x)
        np.testing.assert_array_equal(x, normal(30, dtype=FLOAT64))


def test_an_exact_subject_minds_the_last_bit_and_the_sign_of_zero():
    x = np.array([-0.0, np.nan, 1 + 2.0**-8 + 2.0**-40])
    case = case_of(None, np.positive, (x,), Contract.of(out_dtype=BFLOAT16), exact=True)
    check_forward(dataclasses.replace(case, kernel_function=lambda x: round_to(x, BFLOAT16)))
    for kernel in (
        lambda x: round_to(x + 0.0, BFLOAT16),
        lambda x: x.astype(FLOAT32).astype(BFLOAT16),
    ):
        with pytest.raises(CheckFailure, match="1 of 3"):
            check_forward(dataclasses.replace(case, kernel_function=kernel))


def test_an_unprobed_check_calls_each_side_once():
    calls = []

    def counted(x):
        calls.append(x.dtype)
        return softmax(x)

    assert check_forward(case_of(counted, counted, (normal(4, 9),), probed=False)).probes == ()
    assert calls == [FLOAT64, FLOAT32]


class TestVacuity:
    def test_a_flat_reference(self):
        with pytest.warns(VacuousCheckWarning, match="flat") as caught:
            optest.check(relu, relu, -np.abs(normal(20)))
        assert caught[0].filename == __file__

    def test_a_wide_allowance(self):
        x = normal(3, 50)
        with pytest.warns(VacuousCheckWarning, match="allowance"):
            optest.check(row_sum, row_sum, np.hstack([x * 1e6, normal(3, 1), x * -1e6]))

    @pytest.mark.filterwarnings("error")
    def test_an_ordinary_check_is_silent(self):
        optest.check(relu, relu, normal(20))


class TestExpectedValues:
    x = normal(4, 300)
    case = case_of(row_sum, row_sum, (x,))

    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_they_carry_their_own_rounding(self, dtype):
        wanted = row_sum(self.x.astype(FLOAT64)).astype(dtype)
        assert check_expected(self.case, [serial_sum(self.x)], [wanted]) < 0.75

    @pytest.mark.parametrize("reference", [row_sum, None])
    @pytest.mark.parametrize(
        ("spoil", "message"), [(lambda y: y * 1.01, "4 of 4"), (lambda y: y[None], "shape")]
    )
    def test_wrong_ones_fail(self, reference, spoil, message):
        case = dataclasses.replace(self.case, reference_function=reference)
        with pytest.raises(CheckFailure, match=f"{message}.*that the test gave"):
            check_expected(case, [row_sum(self.x)], [spoil(row_sum(self.x))])

    def test_integers_may_differ_at_a_tie_only(self):
        case = case_of(None, lambda x: 10 * x, (np.array([0.25, 0.31], FLOAT32),))
        check_expected(case, [np.array([2, 3])], [np.array([3, 3])])
        with pytest.raises(CheckFailure, match="1 of 2"):
            check_expected(case, [np.array([2, 3])], [np.array([2, 4])])


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_softmax_may_round_its_shifted_logits(dtype, seed):
    def kernel(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, FLOAT32, keepdims=True).astype(dtype)

    optest.check(kernel, softmax, 2 * normal(9, 150, dtype=dtype, seed=seed))


def test_ties_must_go_to_even():
    def adds_half_and_truncates(a, b):
        total = (a.astype(FLOAT32) + b).view("u4") + 0x8000
        return (total >> 16).astype("u2").view(BFLOAT16)

    a, b = (normal(2000, dtype=BFLOAT16, seed=seed) for seed in range(2))
    optest.check(np.add, np.add, a, b)
    with pytest.raises(CheckFailure, match="rounds ties away from zero"):
        optest.check(adds_half_and_truncates, np.add, a, b)


def test_chance_never_makes_random_addends_look_alike():
    precision = Precision.of([FLOAT32], FLOAT32, Contract())
    for seed in range(50):
        assert growth_of(2**14, normal(2**15, seed=seed).astype(FLOAT64), precision) == 2**7
    assert growth_of(2**14, np.full(2**15, 0.1), precision) > 2**12
