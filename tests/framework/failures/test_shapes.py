"""The shapes probe, and shrinking, on operators whose faults the given shape hides."""

import numpy as np
import pytest

import optest
from optest.explain.shrinking import shrink
from optest.frontends.operators.call import OperatorCall
from optest.probes.variation.calls import OutputRange, shapes_of
from optest.probes.variation.dimensions import operator_geometry
from optest.probes.variation.operator_shapes import operator_shapes
from optest_kernels import UnsupportedError
from optest_kernels.core import registry
from optest_kernels.core.dtypes import FLOAT16, FLOAT32

pytestmark = pytest.mark.usefixtures("scratch_registry")

PLAIN = optest.Variant("cpu", "plain", FLOAT32)


def drawn(dtype=FLOAT32, **shapes):
    rng = np.random.default_rng(0)
    return {slot: rng.standard_normal(shape).astype(dtype) for slot, shape in shapes.items()}


def check_mine(kernel, reference, inputs, backward=None, **contract):
    dtype = inputs["X"].dtype
    optest.register_op("mine", inputs=list(inputs), outputs=["Out"], reference=reference)
    optest.register_kernel("mine", dtypes=[dtype], **contract)(kernel)
    if backward:
        optest.register_grad("mine", dtypes=[dtype])(backward)
    return optest.check_op("mine", PLAIN._replace(dtype=dtype), inputs)


def row_sum(x):
    return x.sum(-1)


def whole_vectors_only(x):
    return x[:, : x.shape[1] // 8 * 8].sum(-1)


def last_block_only_if_partial(x):
    return x[:, : -128 if x.shape[1] % 128 == 0 else None].sum(-1)


def squeezes(x):
    return np.squeeze(x).sum(-1)


def peeks_at_the_first_row(x):
    return x.sum(-1) * np.ones_like(x[0, :1].sum())


@pytest.mark.parametrize(
    "kernel", [whole_vectors_only, last_block_only_if_partial, squeezes, peeks_at_the_first_row]
)
def test_a_fault_at_another_size_is_found(kernel):
    with pytest.raises(AssertionError, match="probe 'shapes': X"):
        check_mine(kernel, row_sum, drawn(X=(4, 16)))


def test_a_narrow_accumulator_on_an_outer_axis_is_found():
    def kernel(x):
        return (
            sum(x, np.zeros(x.shape[1], FLOAT16)) if len(x) > 300 else x.sum(0, float).astype("e")
        )

    with pytest.raises(AssertionError, match=r"X \(4097, 2\)"):
        check_mine(kernel, lambda x: x.sum(0), drawn(FLOAT16, X=(4, 16)))


def test_the_backward_kernel_is_probed_too():
    def backward(dy, x):
        return dy[:, None] * np.ones_like(x) * (np.arange(x.shape[1]) < 64)

    with pytest.raises(AssertionError, match=r"probe 'shapes': X \(3, 65\)"):
        check_mine(row_sum, row_sum, drawn(X=(4, 16)), backward)


def test_a_long_sum_in_the_backward_has_one_sign():
    signs = {}

    def backward(dy, x, bias):
        signs.setdefault(len(dy), set(np.sign(dy).flat))
        return dy.copy(), dy.sum(0, float).astype(FLOAT32)

    check_mine(np.add, np.add, drawn(X=(4, 6), Bias=6), backward)
    assert (signs[255], signs[4097]) == ({-1, 1}, {1})


def test_a_right_kernel_passes_and_sees_every_kind_of_size():
    seen = set()

    def kernel(x, y):
        seen.add((*x.shape, y.shape[1]))
        return x @ y

    assert "shapes" in check_mine(kernel, np.matmul, drawn(X=(4, 6), Y=(6, 5))).probes
    for sizes in zip(*seen, strict=True):
        assert {0, 1, 65, 255, 256, 4097} <= set(sizes)


def test_the_probe_can_be_skipped():
    contract = {"skip_probes": ["shapes"], "reason": "rows are whole vectors"}
    result = check_mine(whole_vectors_only, row_sum, drawn(X=(4, 16)), **contract)
    assert "shapes" not in result.probes


def test_a_size_that_the_kernel_refuses_is_no_failure():
    def kernel(x):
        if x.shape[1] % 8:
            raise UnsupportedError("rows are whole vectors")
        return whole_vectors_only(x)

    assert "shapes" in check_mine(kernel, row_sum, drawn(X=(4, 16))).probes


def test_no_broadcast_is_asked_for_and_values_stay_in_the_domain():
    def kernel(x, y):
        assert x.shape == y.shape
        assert not (y < 1).any()
        return x * np.log(y)

    inputs = drawn(X=(4, 4), Y=(4, 4))
    inputs["Y"] = 1 + np.abs(inputs["Y"])
    result = check_mine(kernel, lambda x, y: x * np.log(y), inputs, domain=[None, (1, 9)])
    assert "shapes" in result.probes


def test_an_axis_that_is_split_in_two_stays_even():
    def kernel(x):
        return np.multiply(*np.split(x, 2, -1))

    def reference(x):
        return x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :]

    assert "shapes" in check_mine(kernel, reference, drawn(X=(6, 16))).probes


def test_a_crash_at_another_size_says_how_to_rule_the_size_out():
    with pytest.raises(AssertionError, match="If this shape is not valid"):
        check_mine(peeks_at_the_first_row, row_sum, drawn(X=(4, 16)))


def conv_case(**attrs):
    inputs = drawn(Input=(2, 4, 9, 9), Filter=(6, 4, 3, 3))
    return OperatorCall.of(registry.op("conv2d"), PLAIN, inputs, attrs).forward_case()


def test_axes_that_must_agree_are_one_dimension():
    assert {(0, 1), (1, 1)} in operator_geometry(conv_case()).dimensions
    assert {(0, 2)} in operator_geometry(conv_case()).dimensions


def test_indices_follow_the_axis_that_they_index():
    optest.register_op("take", inputs=["X", "At"], outputs=["Out"], reference=lambda x, at: x[at])
    case = OperatorCall.of(registry.op("take"), PLAIN, drawn(X=40) | {"At": np.arange(30, 37)}, {})
    assert [(3,), (65,)] in [
        shapes_of(each.case)
        for each in operator_shapes(
            case.forward_case(), OutputRange((FLOAT32,), (False,)), np.random.default_rng(0)
        )
    ]


def test_shrinking_keeps_the_values_that_matter():
    case = conv_case()
    case.inputs[0][1, 2, 7, 0] = np.inf
    small = shrink(operator_geometry(case), lambda each: np.isinf(each.inputs[0]).any(), seconds=60)
    assert np.isinf(small.inputs[0]).any()
    assert small.inputs[0].size <= 6
    assert small.inputs[1].shape[:2] == (1, small.inputs[0].shape[1])


def test_shrinking_stops_when_its_time_is_up():
    case = conv_case()
    assert (
        shrink(operator_geometry(case), lambda _: pytest.fail("an attempt was made"), seconds=-1)
        is case
    )
