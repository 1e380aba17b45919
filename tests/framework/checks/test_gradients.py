"""The projected gradient check."""

import dataclasses
import re

import numpy as np
import pytest
from support.cases import case_of, check_backward, first_grad_out
from support.maths import (
    layer_norm,
    layer_norm_grad,
    matmul_grad,
    normal,
    relu,
    softmax,
    softmax_grad,
    stored,
    tanh_grad,
)

import optest
from optest.model.case import Depth, HandSet
from optest.model.verdict import CheckFailure, VacuousCheckWarning
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS


def mean_grad(dy, x):
    return np.full_like(x, dy / x.size)


def sort_grad(dy, x):
    dx = np.empty_like(x)
    np.put_along_axis(dx, x.argsort(-1), dy, -1)
    return dx


def row_max(x):
    return x.max(-1)


def spoiled(backward, index, factor):
    def kernel(*arguments):
        gradient = backward(*arguments)
        gradient[index] *= factor
        return gradient

    return stored(kernel)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("backward", "forward"),
    [(softmax_grad, softmax), (tanh_grad, np.tanh), (mean_grad, np.mean), (sort_grad, np.sort)],
)
def test_correct_gradients_pass(backward, forward, dtype):
    result = optest.check_grad(stored(backward), forward, normal(6, 40, dtype=dtype))
    assert result.share < 0.5  # a kernel that rounds once is far from a false alarm
    assert {"strided", "large", "nan"} <= set(result.probes)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(150,), (2, 3, 4, 25), (32, 256)], ids=str)
def test_a_layer_norm_takes_at_most_100_reference_calls(shape, dtype):
    calls = []

    def reference(x):
        calls.append(None)
        return layer_norm(x)

    optest.check_grad(stored(layer_norm_grad), reference, normal(*shape, dtype=dtype))
    assert len(calls) <= 100


class TestOneWrongElementIsNamed:
    @staticmethod
    def worst(failure):
        found = re.search(r"index (\(.*\)): got (\S+), expected (\S+);", str(failure))
        return found[1], float(found[3])

    def test_a_tenth_off_among_many_in_bfloat16(self):
        x = normal(100, 300, dtype=BFLOAT16)
        x[61, 7] = 0.25
        with pytest.raises(CheckFailure, match="input 0: 1 of 30000") as caught:
            optest.check_grad(spoiled(tanh_grad, (61, 7), 1.1), np.tanh, x)
        index, right = self.worst(caught.value)
        assert index == "(61, 7)"
        assert right == pytest.approx(float(first_grad_out(caught.value)[61, 7]) * 0.94, rel=0.01)

    def test_within_a_row(self):
        x = normal(8, 200)
        with pytest.raises(CheckFailure, match=r"1 of 8 slices.*\[5, :\]") as caught:
            optest.check_grad(spoiled(layer_norm_grad, (5, 123), 1.5), layer_norm, x)
        index, right = self.worst(caught.value)
        assert index == "(5, 123)"
        assert right == pytest.approx(
            layer_norm_grad(first_grad_out(caught.value), x)[5, 123], rel=1e-4
        )

    @pytest.mark.parametrize(("index", "factor"), [(12345, 0), (19999, 2)])
    def test_behind_a_scalar_output(self, index, factor):
        with pytest.raises(CheckFailure, match=rf"index \({index},\)"):
            optest.check_grad(
                spoiled(mean_grad, index, factor), np.mean, normal(20000, dtype=BFLOAT16)
            )

    def test_the_input_too(self):
        def backward(dy, a, b):
            return dy @ b.T, dy.T @ a

        with pytest.raises(CheckFailure, match="gradient of input 1"):
            optest.check_grad(backward, np.matmul, normal(9, 9), normal(9, 9, seed=1))


def test_a_constant_factor_is_recognised():
    with pytest.raises(CheckFailure, match="every slice is 2 times"):
        optest.check_grad(spoiled(softmax_grad, ..., 2), softmax, normal(8, 40))


def test_float32_inside_a_float64_gradient():
    def backward(dy, x):
        return dy * np.cos(x.astype(FLOAT32))

    with pytest.raises(CheckFailure):
        optest.check_grad(backward, np.sin, normal(300, dtype=FLOAT64))


def test_a_truncated_gradient():
    def backward(dy, x):
        wide = dy.astype(FLOAT32) * np.cos(x.astype(FLOAT32))
        return (wide.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)

    with pytest.raises(CheckFailure, match="truncated"):
        optest.check_grad(backward, np.sin, normal(500, dtype=BFLOAT16))


class TestKinks:
    quarters = np.rint(4 * normal(12, 9)) / 4

    @pytest.mark.parametrize("at_zero", [0, 0.5, 1, 2, -1])
    def test_any_subgradient_of_relu_and_nothing_else(self, at_zero):
        def backward(dy, x):
            return dy * np.where(x == 0, np.float32(at_zero), x > 0)

        if 0 <= at_zero <= 1:
            optest.check_grad(backward, relu, self.quarters)
        else:
            with pytest.raises(CheckFailure):
                optest.check_grad(backward, relu, self.quarters)

    def test_kinks_among_values_of_very_different_sizes(self):
        x = normal(256) * np.resize(np.float32([0, 1e-7, 1e-7, 1]), 256)
        optest.check_grad(lambda dy, x: dy * (x >= 0), relu, x)

    @pytest.mark.parametrize("rule", ["first", "split", "all"])
    def test_a_tied_maximum_takes_its_gradient_once(self, rule):
        def backward(dy, x):
            hit = x == x.max(-1, keepdims=True)
            shares = {"first": hit * (hit.cumsum(-1) == 1), "split": hit / hit.sum(-1)[:, None]}
            return dy[:, None] * shares.get(rule, hit)

        if rule == "all":
            with pytest.raises(CheckFailure):
                optest.check_grad(stored(backward), row_max, normal(12, 9))
        else:
            optest.check_grad(stored(backward), row_max, self.quarters)

    def test_tied_inputs_share_it(self):
        inputs = normal(60), normal(60, seed=1)
        optest.check_grad(lambda dy, a, b: (dy * (a >= b), dy * (a < b)), np.maximum, *inputs)
        with pytest.raises(CheckFailure, match="where the inputs tie"):
            optest.check_grad(lambda dy, a, b: (dy * (a >= b), dy * (a <= b)), np.maximum, *inputs)

    def test_the_kernels_own_rounding_may_cross_one(self):
        def backward(dy, x, w, b):
            dy = dy * ((x @ w).astype(BFLOAT16).astype(FLOAT32) + b > 0)
            return *matmul_grad(dy, x, w), dy.sum(0)

        shapes = (128, 8), (8, 24), (24,)
        inputs = [normal(*shape, dtype=BFLOAT16, seed=i) for i, shape in enumerate(shapes)]
        optest.check_grad(stored(backward), lambda x, w, b: relu(x @ w + b), *inputs)

    @pytest.mark.parametrize("step", [np.sign, np.floor])
    def test_a_step_has_no_slope_which_is_worth_a_warning(self, step):
        with pytest.warns(VacuousCheckWarning, match="gradient of input 0"):
            optest.check_grad(lambda dy, x: dy * 0, step, self.quarters)


class TestNonFiniteGradients:
    def test_true_overflow_is_accepted(self):
        x = np.array([0.001, 0.5, 2, -3], FLOAT16)
        optest.check_grad(stored(lambda dy, x: -dy / x**2), lambda x: 1 / x, x)

    def test_any_other_is_not(self):
        def backward(dy, x):
            return dy * np.exp(-x) / (1 + np.exp(-x)) ** 2

        with pytest.raises(CheckFailure, match=r"not finite(.|\n)*got nan, expected"):
            optest.check_grad(backward, lambda x: (1 + np.tanh(x / 2)) / 2, normal(99))

    def test_masked_logits(self):
        x = normal(4, 20)
        x[:, 15:] = -np.inf
        optest.check_grad(softmax_grad, softmax, x)


class TestArguments:
    def test_wrt_and_integer_inputs(self):
        def backward(dy, index, scale, table):
            gradient = np.zeros_like(table)
            np.add.at(gradient, index, dy * scale)
            return gradient

        def reference(index, scale, table):
            return table[index] * scale

        inputs = np.array([3, 0, 3, 1]), normal(6), normal(5, 6, seed=1)
        optest.check_grad(backward, reference, *inputs, wrt=[2])

    def test_several_outputs_and_an_index(self):
        def reference(x):
            return np.sin(x), x.sum(0), x.argmax()

        def backward(dy, x, factor=1):
            return dy[0] * np.cos(x) + factor * dy[1]

        optest.check_grad(backward, reference, normal(5, 7))
        with pytest.raises(CheckFailure):
            optest.check_grad(lambda dy, x: backward(dy, x, 0), reference, normal(5, 7))

    def test_mixed_dtypes(self):
        def backward(dy, x, scale):
            assert dy.dtype == FLOAT16
            return (dy * scale).astype(FLOAT16), (dy * x.astype(FLOAT32)).sum(0)

        optest.check_grad(backward, np.multiply, normal(20, 4, dtype=FLOAT16), normal(4))

    @pytest.mark.parametrize("x", [np.float32(0.7), normal(1), normal(0, 3)], ids=repr)
    def test_scalars_and_empty_arrays(self, x):
        optest.check_grad(tanh_grad, np.tanh, x)

    def test_an_empty_batch_gives_a_zero_weight_gradient(self):
        inputs = normal(0, 3), normal(3, 2)
        optest.check_grad(matmul_grad, np.matmul, *inputs)
        with pytest.raises(CheckFailure, match="gradient of input 1"):
            optest.check_grad(lambda dy, a, b: (a, b), np.matmul, *inputs)

    def test_a_fixed_grad_out_reaches_the_kernel(self):
        seen, seed = [], normal(9, seed=1)

        def backward(dy, x):
            seen.append(dy.copy())
            return tanh_grad(dy, x)

        check_backward(case_of(backward, np.tanh, (normal(9),), probed=False), [0], grad_out=[seed])
        np.testing.assert_array_equal(seen, [seed])

    def test_a_hand_set_tolerance_replaces_the_bound(self):
        case = case_of(spoiled(tanh_grad, ..., 1.02), np.tanh, (normal(50),))
        loose, tight = (HandSet(max_relative_error=error) for error in (0.05, 0.005))
        check_backward(dataclasses.replace(case, tolerance=loose), [0])
        with pytest.raises(CheckFailure):
            check_backward(dataclasses.replace(case, tolerance=tight), [0])

    def test_the_wrong_dtype(self):
        with pytest.raises(CheckFailure, match="the dtype is float64, expected float32"):
            optest.check_grad(stored(tanh_grad, FLOAT64), np.tanh, normal(9))


def test_inputs_that_separate_only_as_given():
    def reference(x):
        return np.where(x > 0, x, x.mean())

    def backward(dy, x):
        return dy * (x > 0) + (dy * (x <= 0)).sum() / np.float32(x.size)

    optest.check_grad(backward, reference, np.abs(normal(4, 9)))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_a_gradient_that_cancels_to_zero(dtype):
    def backward(dy, x, bias):
        dx = layer_norm_grad(dy, x + bias)
        return dx, dx.sum(-1, keepdims=True)

    inputs = normal(4, 50, dtype=dtype), normal(4, 1, dtype=dtype)
    with pytest.warns(VacuousCheckWarning, match="gradient of input 1"):
        optest.check_grad(stored(backward), lambda x, bias: layer_norm(x + bias), *inputs)


class TestAHingeOnTwoLongSums:
    """Row 0 is short of the hinge by less than the rounding of either sum."""

    @staticmethod
    def inputs():
        a, b = (np.abs(normal(4, 256, dtype=FLOAT16, seed=seed)) for seed in range(2))
        a[0], b[0] = 1, 1
        a[0, 0] -= 0.03
        return a, b

    @staticmethod
    def loss(a, b):
        return np.maximum(a.sum(-1) - b.sum(-1), 0).sum()

    @staticmethod
    def backward(dy, a, b):
        near, far = (x.sum(-1, FLOAT32, keepdims=True).astype(FLOAT16) for x in (a, b))
        gradient = np.broadcast_to(dy * (near >= far), a.shape).astype(FLOAT16)
        return gradient, -gradient

    @pytest.mark.filterwarnings("ignore:an all-zero")  # one row is a large share of four
    def test_either_side_passes(self):
        optest.check_grad(self.backward, self.loss, *self.inputs())

    def test_a_row_far_from_it_must_still_be_right(self):
        def ignores_the_hinge(dy, a, b):
            return np.full_like(a, dy), np.full_like(b, -dy)

        with pytest.raises(CheckFailure):
            optest.check_grad(ignores_the_hinge, self.loss, *self.inputs())


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_a_pole_lends_no_room_to_other_elements(dtype, seed):
    def backward(factor):
        return stored(lambda dy, x: factor * dy / np.cos(x) ** 2)

    x = normal(16, 100, dtype=dtype, seed=seed)
    optest.check_grad(backward(1), np.tan, x)
    with pytest.raises(CheckFailure):
        optest.check_grad(backward(1.1), np.tan, x)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_gelu_may_store_its_tanh_but_not_drop_a_term(dtype):
    root, cubic = (2 / np.pi) ** 0.5, 0.044715

    def gelu(x):
        return x / 2 * (1 + np.tanh(root * (x + cubic * x**3)))

    def backward(power):
        def kernel(dy, x):
            gate = np.tanh(root * (x + cubic * x**3)).astype(dtype).astype(FLOAT32)
            return dy * (1 + gate + x * (1 - gate**2) * root * (1 + power * cubic * x**2)) / 2

        return stored(kernel)

    x = 2 * normal(16, 64, dtype=dtype)
    optest.check_grad(backward(3), gelu, x)
    with pytest.raises(CheckFailure):
        optest.check_grad(backward(1), gelu, x)


def test_the_reference_s_own_long_sum_is_no_fault_of_the_kernel():
    def serial_softmax(x):
        return np.exp(x) / np.add.accumulate(np.exp(x))[-1]

    def backward(dy, x):
        y = np.exp(x) / np.exp(x).sum()
        return y * (dy - (dy * y).sum())

    for seed in range(10):
        x = np.abs(normal(2**14, dtype=FLOAT64, seed=seed))
        case = case_of(backward, serial_softmax, (x,), depth=Depth.VARIED)
        check_backward(case, [0], seed=seed, positive=True)
    case = case_of(spoiled(backward, ..., 1.001), serial_softmax, (x,), depth=Depth.VARIED)
    with pytest.raises(CheckFailure):
        check_backward(case, [0], positive=True)
