"""Each probe catches, with no other's help, a fault that the given inputs do not show."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.maths import layer_norm, layer_norm_grad, normal, relu, softmax, stored, tanh_grad

import optest
from optest.model.verdict import CheckFailure
from optest.probes import PROBES
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from optest_kernels.core.errors import UnsupportedError

ROWS = normal(6, 40)


def row_max(x):
    return x.max(-1)


def row_mean(x):
    return x.mean(-1)


def double(x):
    return 2 * x


def as_dense(x):
    return as_strided(x, strides=np.empty(x.shape, x.dtype).strides)


def every_third_call_is_wrong():
    calls = itertools.count(1)
    return lambda x: 2 * x + (next(calls) % 3 == 0)


def cached_by_address():
    cache = {}
    return lambda x: cache.setdefault(id(x), (x, 2 * x))[1].copy()


def reused_result():
    scratch = np.empty_like(ROWS)
    return lambda x: np.multiply(x, 2, out=scratch)


def skips_to_alignment(x):
    y = 2 * x
    y.flat[: -x.ctypes.data % 16 // x.itemsize] = 0
    return y


def borrows_its_input(x):
    x *= 2
    y = x.copy()
    x /= 2
    return y


def takes_a_maximum_into_out(x, out):
    np.fmax(out, x.max(-1), out=out)


def bfloat16_mean(x):
    return np.add.accumulate(x, -1, BFLOAT16)[:, -1] / BFLOAT16.type(x.shape[-1])


def sum_stored_between_blocks(x):
    total = 0
    for block in np.split(x.astype(FLOAT32), 32, -1):
        total = (total + block.sum(-1)).astype(x.dtype)
    return total


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(relu((x * x).mean(-1, keepdims=True) - mean**2) + 1e-5)


def without_epsilon(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def unit(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True))


def softmax_shifted_by_its_first(x):
    powers = np.exp(x - x[:, :1])
    return powers / powers.sum(-1, keepdims=True)


def sum_of_maxima(x):
    return (x * (x == x.max(-1, keepdims=True))).sum(-1)


def distance_by_products(a, b):
    return np.sqrt((a * a).sum(-1) - 2 * (a * b).sum(-1) + (b * b).sum(-1))


def bag_means(x, bags, least_count):
    return np.bincount(bags, x[0], 3) / np.bincount(bags, minlength=3).clip(least_count)


def faults():
    eights = ROWS.astype("float8_e4m3fn")
    """By probe: the kernel, its reference and the input."""
    halves, middling_last = ROWS.astype(FLOAT16), ROWS * (np.arange(40) < 39)
    balanced = np.resize(np.array([1, -0.5, -0.5], BFLOAT16), (2, 1000))
    return {
        "repeat": (every_third_call_is_wrong(), double, ROWS),
        "changed": (cached_by_address(), double, ROWS),
        "retained": (reused_result(), double, ROWS),
        "strided": (lambda x: 2 * as_dense(x), double, ROWS),
        "unaligned": (skips_to_alignment, double, ROWS),
        "read_only": (borrows_its_input, double, ROWS),
        "poison": (takes_a_maximum_into_out, row_max, ROWS),
        "negative": (lambda x: x.max(-1, initial=0), row_max, ROWS),
        "positive": (bfloat16_mean, row_mean, balanced),
        "swamped": (sum_stored_between_blocks, lambda x: x.sum(-1), normal(2, 512, dtype=BFLOAT16)),
        "constant": (stored(without_epsilon), layer_norm, halves),
        "zeros": (lambda x: x * x / np.abs(x), np.abs, ROWS),
        "ties": (sum_of_maxima, row_max, ROWS),
        "halves": (lambda x: np.floor(x + 0.5), np.rint, ROWS),
        "hundreds": (unit, unit, halves),
        "equal": (distance_by_products, lambda a, b: np.hypot.reduce(a - b, -1), ROWS, -ROWS),
        "small": (stored(without_epsilon), layer_norm, halves),
        "tiny": (unit, unit, halves),
        "subnormal": (lambda x: np.log(x * (x >= 2.0**-14)), np.log, np.abs(halves) + 1),
        "enlarged": (lambda x: np.clip(x, -6, 6) * 2, double, ROWS),
        "large": (unit, unit, halves),
        "very_negative": (lambda x: x.max(-1, initial=-1e9), row_max, ROWS),
        "very_positive": (lambda x: x.min(-1, initial=1e9), lambda x: x.min(-1), ROWS),
        "offset": (one_pass_norm, layer_norm, ROWS),
        "spike": (lambda x: x[:, :-1].max(-1), row_max, middling_last),
        "dip": (lambda x: x[:, :-1].min(-1), lambda x: x.min(-1), middling_last),
        "sparse": (lambda x: 2 * x * x[:, :8].any(-1, keepdims=True), double, ROWS),
        "sorted": (lambda x: x[:, 1:].max(-1), row_max, ROWS * (np.arange(40) > 0)),
        "masked": (softmax_shifted_by_its_first, softmax, ROWS),
        "midpoints": (
            lambda x: x.astype(FLOAT32).astype(FLOAT16),
            np.positive,
            ROWS.astype(FLOAT64),
        ),
        "codes": (lambda x: x.astype("f").clip(-400, 400).astype(x.dtype), np.positive, eights),
        "scales": (
            lambda q: q[0].astype("f"),
            np.positive,
            optest.Quantized(eights, np.float32(1), "float8_e4m3fn"),
        ),
        "integers": (
            lambda x: x.sum(-1, np.int8).astype(int),
            lambda x: x.sum(-1),
            np.eye(9, dtype="i1"),
        ),
        "collisions": (
            lambda x, bags: bag_means(x, bags, 0).astype(FLOAT32),
            lambda x, bags: bag_means(x, bags, 1),
            ROWS,
            np.arange(40) % 3,
        ),
        "nan": (lambda x: np.fmax.reduce(x, -1), row_max, ROWS),
        "infinity": (lambda x: x * (x > 0), relu, ROWS),
        "redrawn": (stored(lambda x: x.mean() * 1.002), np.mean, np.abs(halves)),
        "mantissa": (lambda x: (np.sin(x).view("u4") >> 4 << 4).view(FLOAT32), np.sin, ROWS),
    }


def only(*names):
    return {"skip_probes": set(PROBES) - set(names), "reason": "one at a time"}


# Those that need `vary` have their faults in vary/test_kinds.py.
@pytest.mark.parametrize("name", [name for name in PROBES if not PROBES[name].needs_vary])
def test_each_probe_has_a_fault_of_its_own(name):
    declared = {"midpoints": {"out_dtype": FLOAT16}}.get(name, {})
    assert optest.check(*faults()[name], **only(), **declared).probes == ()
    with pytest.raises(CheckFailure, match=f"probe '{name}'") as caught:
        optest.check(*faults()[name], **only(name), **declared)
    assert PROBES[name].exposes in str(caught.value)


@pytest.mark.parametrize(
    ("name", "backward", "forward", "situation"),
    [
        ("strided", lambda dy, x: tanh_grad(as_dense(dy), x), np.tanh, "grad_out transposed"),
        ("large", lambda dy, x: tanh_grad(dy.clip(-99, 99), x), np.tanh, "applied to grad_out"),
        ("tiny", lambda dy, x: dy * (np.abs(dy) > 1e-9), np.positive, "applied to grad_out"),
        ("nan", lambda dy, x: tanh_grad(np.nan_to_num(dy), x), np.tanh, "in grad_out"),
        ("zeros", lambda dy, x: dy * 2 * x * x / x, np.square, "applied to input 0"),
        ("mantissa", lambda dy, x: (dy.view("u4") >> 4 << 4).view(FLOAT32), np.positive, ""),
        (
            "small",
            stored(lambda dy, x: layer_norm_grad(dy, x * 1.5) * 1.5),
            layer_norm,
            "applied to input 0",
        ),
    ],
)
def test_probes_run_backward_too(name, backward, forward, situation):
    x = ROWS.astype(FLOAT16) if name == "small" else ROWS
    with pytest.raises(CheckFailure, match=f"probe '{name}': .*{situation}"):
        optest.check_grad(backward, forward, x, **only(name))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_four_roundoffs_in_the_gradient_of_a_scalar(dtype):
    factor = 1 + 2 * float(np.spacing(np.ones((), dtype)))
    with pytest.raises(CheckFailure, match="consistently too large"):
        optest.check_grad(
            stored(lambda dy, x: 2 * dy * x * factor / x.size),
            lambda x: (x * x).mean(),
            normal(200, dtype=dtype),
        )


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_a_gradient_stored_between_blocks_unless_declared(dtype):
    def backward(dy, bias):
        return sum_stored_between_blocks(dy.T)

    arguments = backward, lambda bias: np.tile(bias, (512, 1)), normal(3, dtype=dtype)
    with pytest.raises(CheckFailure, match="along axis 0 of grad_out"):
        optest.check_grad(*arguments, **only("swamped"))
    optest.check_grad(*arguments, compute_dtype=dtype)


def test_every_operand_is_probed_in_turn():
    with pytest.raises(CheckFailure, match="input 1 transposed") as caught:
        optest.check(lambda a, b: a + as_dense(b), np.add, ROWS, normal(6, 40, seed=1))
    assert caught.value.verdict.faults[0].probe == "strided"


def test_a_broadcast_operand():
    def kernel(x):
        return 2 * (as_dense(x) if 0 in x.strides else x)

    with pytest.raises(CheckFailure, match="input 0 broadcast"):
        optest.check(kernel, double, ROWS)


def test_a_long_mask_is_tried_once_the_input_holds_one():
    def online(x):
        first = x[:, :8].max(-1, keepdims=True)
        return softmax(x) + 0 * (first - first)

    x = ROWS.copy()
    optest.check(online, softmax, x)
    x[:, -1] = -np.inf
    with pytest.raises(CheckFailure, match="start of every row"):
        optest.check(online, softmax, x)


def test_nan_may_spread_but_not_out_of_what_is_masked():
    def select(x, keep):
        return np.where(keep, x, 0)

    keep = ROWS > 0
    optest.check(select, select, ROWS, keep)
    optest.check(lambda x: x + 0 * x.sum(), np.positive, ROWS)
    with pytest.raises(CheckFailure, match="probe 'nan'"):
        optest.check(np.multiply, select, ROWS, keep)


@pytest.mark.parametrize("indices", [[2, 0, 1], [0, 0, 2], [[0, 1], [1, 0]]], ids=str)
def test_indices_that_may_have_to_differ_or_rise_never_collide(indices):
    assert "collisions" not in optest.check(np.take, np.take, ROWS, np.array(indices)).probes


class TestOut:
    def test_an_unwritten_element(self):
        def kernel(x, out):
            out[:-1] = x[:-1] > 0

        for dtype in FLOAT32, np.uint8, np.bool_:
            with pytest.raises(CheckFailure, match="1 of 9") as caught:
                optest.check(kernel, lambda x: x > 0, np.ones(9, FLOAT32), out_dtype=dtype)
            assert caught.value.mismatch.unwritten[-1]

    @pytest.mark.parametrize(("step", "message"), [(1, "0 elem.* 1 past"), (-1, "1 elem.* 0 past")])
    def test_a_write_outside_it(self, step, message):
        def kernel(x, out):
            out[...] = 2 * x
            as_strided(out[::step], (x.size + 1,))[-1] = 0

        with pytest.raises(CheckFailure, match=f"out of bounds.*{message}"):
            optest.check(kernel, double, normal(9))

    def test_a_write_past_an_input(self):
        def kernel(x):
            as_strided(x, (x.size + 1,))[-1] = 0
            return 2 * x

        with pytest.raises(CheckFailure, match="out of bounds, beside its input 0"):
            optest.check(kernel, double, normal(9))


class TestContract:
    @pytest.mark.parametrize("low, high", [(0.1, 0.9), (0, np.inf), (-np.inf, 3)])
    def test_a_domain_narrows_the_probes(self, low, high):
        seen = []

        def kernel(x):
            seen.append(x.astype(FLOAT64))
            return 2 * x

        x = np.linspace(0.2, 0.8, 50).astype(BFLOAT16)
        assert "large" in optest.check(kernel, double, x, domain=(low, high)).probes
        assert low <= np.min(seen) < 0.15
        assert high >= np.max(seen) > 0.85

    def test_each_input_may_have_its_own(self):
        def kernel(a, b):
            return a.clip(-50, 50) + np.abs(b)

        inputs = ROWS, np.abs(ROWS)
        optest.check(kernel, np.add, *inputs, domain=[(-50, 50), (0, np.inf)])
        with pytest.raises(CheckFailure, match="input 0"):
            optest.check(kernel, np.add, *inputs, domain=[None, (0, np.inf)])

    def test_nan_may_be_unspecified(self):
        assert "nan" not in optest.check(*faults()["nan"], nan="unspecified").probes

    def test_only_a_deterministic_kernel_must_repeat_its_bits(self):
        calls = itertools.count()

        def kernel(x):
            return np.roll(x, next(calls), -1).sum(-1)

        optest.check(kernel, lambda x: x.sum(-1), ROWS)
        with pytest.raises(CheckFailure, match="declared deterministic"):
            optest.check(kernel, lambda x: x.sum(-1), ROWS, deterministic=True)


class TestRefusals:
    @staticmethod
    def refusing(error, when):
        def kernel(x):
            if when(x):
                raise error
            return 2 * x

        return kernel

    def test_an_exception_on_a_probe_is_a_failure_chained_to_it(self):
        error = ValueError("not contiguous")
        kernel = self.refusing(error, lambda x: not x.flags.c_contiguous)
        with pytest.raises(CheckFailure, match="raised ValueError") as caught:
            optest.check(kernel, double, ROWS)
        assert caught.value.__cause__ is error
        optest.check(kernel, double, ROWS, skip_probes="strided", reason="it says so")

    def test_one_on_the_given_inputs_is_left_as_it_is(self):
        with pytest.raises(KeyError):
            optest.check(self.refusing(KeyError(), np.any), double, ROWS)

    def test_an_unsupported_case_skips_the_probe(self):
        kernel = self.refusing(UnsupportedError(), lambda x: not x.flags.writeable)
        assert "read_only" not in optest.check(kernel, double, ROWS).probes

    def test_a_negative_stride_may_be_refused_but_not_misread(self):
        optest.check(self.refusing(ValueError(), lambda x: min(x.strides) < 0), double, ROWS)
        with pytest.raises(CheckFailure, match="reversed"):
            optest.check(lambda x: 2 * (as_dense(x) if x.strides[0] < 0 else x), double, ROWS)

    def test_a_probe_that_the_reference_refuses_is_skipped(self):
        guarded = self.refusing(ValueError(), lambda x: (x < 0).any())
        assert "negative" not in optest.check(guarded, guarded, np.abs(ROWS)).probes


def test_a_probe_keeps_the_allowance_that_the_given_inputs_earn():
    def through_tanh(x):
        return 0.5 + 0.5 * np.tanh(x / 2)

    for dtype in FLOAT32, FLOAT16:
        optest.check(through_tanh, lambda x: 1 / (1 + np.exp(-x)), ROWS.astype(dtype))


def test_the_manual_names_every_probe():
    page = (Path(__file__).parents[3] / "docs" / "probes.md").read_text("utf-8")
    assert [name for name in PROBES if f"`{name}`" not in page] == []


def test_two_integer_factors_are_large_at_once():
    def product(dtype):
        return lambda a, b: (a.astype(dtype) @ b.astype(dtype)).astype(np.int32)

    a = np.random.default_rng(0).integers(-2, 3, (8, 8), np.int8)
    optest.check(product(np.int32), product(np.int64), a, a)
    with pytest.raises(AssertionError, match="'integers': applied to input 0 and input 1"):
        optest.check(product(np.int16), product(np.int64), a, a)
