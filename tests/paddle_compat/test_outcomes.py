"""Which Paddle-style tests pass, fail and skip, and under which variant."""

import unittest

import numpy as np
import pytest

import optest
from optest import ledger
from optest import paddle_compat as compat
from optest.frontends.operators import pins
from optest.paddle_compat import core, paddle

X = np.linspace(0, 1, 12).reshape(3, 4)
MEAN = {"op_type": "mean", "inputs": {"X": X.astype(np.float32)}, "_cpu_only": True}


def run(body, base=compat.OpTest, **fields):
    """The outcome on each variant of a test with this body, whose setUp assigns `fields`."""

    class Case(base):
        test = body

        def setUp(self):
            vars(self).update(MEAN | fields)

    result = unittest.TestResult()
    with ledger.recording() as records:
        Case("test").run(result)
    texts = [f"failed: {text}" for _, text in result.failures + result.errors]
    texts += [f"skipped: {text}" for _, text in result.skipped]
    return texts + ["passed"] * (result.testsRun - len(texts)), records


def outcome(body, **fields):
    (text,), _ = run(body, **fields)
    return text


def check_output(self):
    self.check_output()


@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ({"inputs": {"X": compat.convert_float_to_uint16(X)}, "dtype": np.uint16}, "bfloat16"),
        ({"inputs": {"X": compat.convert_float_to_uint16(X)}}, "bfloat16"),
        ({"inputs": {"X": X.astype(np.float16).view(np.uint16)}, "dtype": np.float16}, "float16"),
        ({"inputs": {"X": [("x0", X)]}, "dtype": np.float32}, "float64"),
    ],
)
def test_the_data_decides_which_kernel_runs(fields, dtype):
    texts, records = run(check_output, outputs={"Out": 0.5}, **fields)
    assert (texts, [record.dtype for record in records]) == (["passed"], [dtype])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_wrong_expectations_fail_even_in_16_bits(dtype):
    text = outcome(check_output, inputs={"X": X.astype(dtype)}, outputs={"Out": dtype(0.51)})
    assert text.startswith("failed")
    assert "not with self.outputs in 1 of 1 elements" in text


def test_a_wrong_expected_shape_or_integer_fails():
    assert "self.outputs gives (2,)" in outcome(check_output, outputs={"Out": np.full(2, 0.5)})
    cast = {"op_type": "cast", "attrs": {"out_dtype": paddle.int32}}
    assert outcome(check_output, outputs={"Out": X.astype(np.int32)}, **cast) == "passed"
    assert "11 of 12 elements" in outcome(check_output, outputs={"Out": np.ones((3, 4))}, **cast)


def test_wrong_user_defined_grads_fail():
    def expecting(value):
        return lambda self: self.check_grad(["X"], "Out", user_defined_grads=[X * 0 + value])

    assert outcome(expecting(1.001 / 12)) == "passed"
    assert outcome(expecting(1.1 / 12)).startswith("failed")


def test_tolerances_are_reported_as_hand_set():
    _, (record,) = run(lambda self: self.check_output(atol=1e-3))
    assert "hand-set atol=0.001" in record.loosened[0]


@pytest.mark.parametrize(
    ("body", "fields", "reason"),
    [
        (lambda self: None, {}, "no kernel ran"),
        (lambda self: self.check_output_with_place(core.CUDAPlace(0)), {}, "the place cuda"),
        (lambda self: self.check_grad_with_place("gpu:0", ["X"], "Out"), {}, "the place cuda"),
        (lambda self: self.calc_output(paddle.XPUPlace(0)), {}, "the place xpu"),
        (lambda self: paddle.static.data("x", [1]), {}, "paddle.static.data is Paddle's own API"),
        (check_output, {"attrs": {"fuse_activation": "relu"}}, "asks for a fusion"),
        (check_output, {"op_type": "cast", "attrs": {"out_dtype": paddle.complex64}}, "no complex"),
        (lambda self: core.get_cuda_device_count(), {}, "Paddle's own API"),
    ],
)
def test_what_reaches_no_kernel_skips(body, fields, reason):
    text = outcome(body, **fields)
    assert text.startswith("skipped")
    assert reason in text


IMAGE, FILTER = np.ones((1, 1, 2, 2), np.float32), np.ones((2, 1, 2, 2), np.float32)
CONV = {"Input": IMAGE, "Filter": FILTER}
PER_FILTER = (1, 2, 1, 1)
A, B = np.float32([[1, 2], [3, 4]]), np.float32([[0, 1], [2, 0]])
STATISTICS = {"Scale": [1.0], "Bias": [0.0], "Mean": [0.0], "Variance": [1.0]}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "slot", "right"),
    [
        ("conv2d", CONV, {"fuse_bias": False}, "Output", np.full(PER_FILTER, 4.0)),
        (
            "conv2d",
            CONV | {"Bias": np.float32([-9, 9])},
            {"fuse_bias": True, "fuse_activation": "relu6", "fuse_beta": 6.0},
            "Output",
            np.reshape([0.0, 6.0], PER_FILTER),
        ),
        (
            "fused_conv2d",
            CONV | {"ResidualData": np.ones(PER_FILTER, np.float32)},
            {"fuse_residual_connection": True, "fuse_activation": ""},
            "Output",
            np.full(PER_FILTER, 5.0),
        ),
        (
            "conv2d",
            CONV | {"Input": compat.convert_float_to_uint16(IMAGE)},
            {"mkldnn_data_type": "bfloat16"},
            "Output",
            np.full(PER_FILTER, 4.0),
        ),
        ("scale", {"X": A, "ScaleTensor": np.float32([3])}, {"scale": 2}, "Out", 3 * A),
        ("matmul", {"X": A, "Y": B}, {"transpose_X": True, "alpha": 3.0}, "Out", 3 * A.T @ B),
        (
            "matmul",
            {"X": A[0], "Y": A[1]},
            {"transpose_X": True, "transpose_Y": True},
            "Out",
            np.outer(*A),
        ),
        ("sum", {"X": [("a", A), ("b", B), ("c", A)]}, {}, "Out", 2 * A + B),
        ("reduce_sum", {"X": A}, {"dim": [1], "out_dtype": paddle.float32}, "Out", A.sum(1)),
        (
            "batch_norm",
            {"X": np.float64([[1], [3]]), **STATISTICS},
            {"is_test": True, "trainable_statistics": True, "epsilon": 0},
            "Y",
            np.float64([[-1], [1]]),
        ),
    ],
)
def test_paddles_spelling_of_a_call_is_restated(op_type, inputs, attrs, slot, right):
    call = {"op_type": op_type, "inputs": inputs, "attrs": attrs, "library": "plain"}
    assert outcome(check_output, outputs={slot: right}, **call) == "passed"
    assert "not with self.outputs" in outcome(check_output, outputs={slot: right + 1}, **call)


def test_alpha_reaches_gradients_and_calculated_outputs():
    def expecting(gradient):
        def test(self):
            np.testing.assert_array_equal(self.calc_output()[0], 3 * A @ B)
            self.check_grad(["X"], "Out", user_defined_grads=[gradient[None]])

        return test

    call = {"op_type": "matmul", "inputs": {"X": A, "Y": B}, "attrs": {"alpha": 3.0}}
    call["library"] = "plain"
    of_the_product = np.ones_like(A) @ B.T / A.size
    assert outcome(expecting(3 * of_the_product), **call) == "passed"
    assert outcome(expecting(of_the_product), **call).startswith("failed")


def test_the_tensors_in_a_list_are_checked_by_their_names():
    def second(self):
        self.check_grad(["b"], "Out", no_grad_set={"a"})

    assert outcome(second, op_type="sum", inputs={"X": [("a", A), ("b", B)]}) == "passed"


@pytest.mark.parametrize(
    ("op_type", "attrs", "reason"),
    [
        ("softmax_with_cross_entropy", {"use_softmax": False}, "has only use_softmax=True"),
        ("conv2d", {"fuse_activation": "relu6", "fuse_beta": 5.0}, "asks for a fusion"),
        ("reduce_sum", {"out_dtype": paddle.float64}, "asks for a cast"),
        ("matmul", {"alpha": 0.0}, "alpha=0"),
    ],
)
def test_what_only_paddles_operator_has_skips(op_type, attrs, reason):
    text = outcome(check_output, op_type=op_type, attrs=attrs)
    assert text.startswith("skipped")
    assert reason in text


def test_a_skipped_class_is_never_set_up():
    calls = []

    @unittest.skip("too large")
    class Large(compat.OpTest):
        def setUp(self):
            calls.append(self)

    assert pins.pins_of(Large) is None
    assert not calls


@pytest.mark.parametrize("op", ["mul", "reduce_mean", "batch_norm_grad", "exp"])
def test_an_xpu_file_makes_classes_for_any_operator(op):
    assert "float32" in compat.get_xpu_op_support_types(op)


def test_complex_data_skips():
    texts, records = run(check_output, inputs={"X": X.astype(np.complex64)}, dtype=np.complex64)
    assert set(texts) == {"skipped: mean takes no complex or 8-bit floating data"}
    assert not records


@pytest.mark.skipif(core.is_compiled_with_xpu(), reason="there is an XPU")
def test_xpu_tests_never_run_on_the_cpu():
    (text,), records = run(check_output, compat.XPUOpTest, _cpu_only=False)
    assert text.startswith("skipped: needs a Kunlun card")
    assert not records


def test_the_class_factory_makes_a_class_per_dtype():
    class Wrapper(compat.XPUOpTestWrapper):
        class TestPool(compat.XPUOpTest):
            pass

    made = {}
    for name in compat.get_xpu_op_support_types("pool2d"):
        compat.create_test_class(made, Wrapper, name)
    assert {name: cls.in_type for name, cls in made.items()} == {
        "TestPool_float32": np.float32,
        "TestPool_float16": np.float16,
        "TestPool_bfloat16": np.uint16,
    }
    assert core.get_xpu_device_op_list(core.XPUVersion.XPU1)["pool2d"] == [paddle.float32]


def test_mode_keywords_are_accepted_here_and_nowhere_else():
    def with_a_mode(self):
        self.check_output(check_pir=True)

    assert outcome(with_a_mode) == "passed"
    assert "unknown keyword" in outcome(with_a_mode, base=optest.OpTest, place="cpu")
    assert "Did you mean 'check_pir'" in outcome(lambda self: self.check_output(check_pri=True))
    assert "unknown attribute 'dims'" in outcome(check_output, attrs={"dims": 1})


def test_customized_checks_see_the_outputs():
    seen = []

    def customized(self):
        self.check_output_with_place_customized(seen.extend, core.CPUPlace(), check_pir=True)
        self.check_inplace_output_with_place(core.CPUPlace())

    assert outcome(customized, inputs={"X": compat.convert_float_to_uint16(X * 0 + 3)}) == "passed"
    assert compat.convert_uint16_to_float(seen[0]) == 3


def test_skip_check_grad_ci_only_sets_paddles_flag():
    waived = compat.skip_check_grad_ci(reason="inference")(type("Waived", (compat.OpTest,), {}))
    assert waived.no_need_check_grad
    assert outcome(lambda self: self.check_grad(["X"], "Out"), base=waived) == "passed"
    with pytest.raises(ValueError, match="needs reason"):
        compat.skip_check_inplace_ci()


def test_bfloat16_is_encoded_by_truncation():
    bits = compat.convert_float_to_uint16(np.array([[259.9, -np.inf]]))
    assert bits.dtype == np.uint16
    assert compat.convert_uint16_to_float(bits).tolist() == [[258, -np.inf]]


def test_real_paddles_places_and_dtypes_are_understood():
    real = pytest.importorskip("paddle")
    attrs = {"in_dtype": int(real.float32), "out_dtype": real.float16}

    def on_real_place(self):
        self.check_output_with_place(real.CPUPlace())

    assert outcome(on_real_place, op_type="cast", attrs=attrs) == "passed"


def test_queries_answer_for_this_machine():
    gpu = core.is_compiled_with_cuda()
    assert compat.get_device() == ("gpu" if gpu else "cpu")
    assert compat.get_device_place() == (core.CUDAPlace(0) if gpu else core.CPUPlace())
    assert gpu or not core.is_bfloat16_supported(core.CUDAPlace(0))
    assert core.op_support_gpu("pool2d")
    np.testing.assert_allclose(compat.randomize_probability(2, 5).sum(axis=1), 1, rtol=1e-6)
