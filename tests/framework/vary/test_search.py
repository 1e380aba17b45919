"""Which calls `vary` makes, which it must not, and what it says of a failure."""

import ctypes
import enum

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal

import optest
from optest.probes.variation import shapes

A, B = normal(16, 16), normal(16, 16, seed=1)


def calls_of(reference, *inputs, **keywords):
    """The shapes of the arrays, and the scalars, in every call that a right kernel gets."""
    calls = []

    def kernel(*arguments):
        calls.append(tuple(getattr(x, "shape", x) for x in arguments))
        return reference(*arguments)

    optest.check(kernel, reference, *inputs, **{"vary": True} | keywords)
    return list(dict.fromkeys(calls))


def test_axes_that_are_equal_by_chance_move_apart():
    sizes = [(*a, b[1]) for a, b in calls_of(np.matmul, A, B) if len(a) == len(b) == 2]
    for axis in range(3):
        assert {1, 3, 17, 256, 4097} <= {each[axis] for each in sizes if len(set(each)) > 1}


def test_no_broadcast_is_tried_that_the_given_call_lacks():
    assert all(x == y for x, y in calls_of(np.add, A, B))
    assert all(x == y for x, y in calls_of(np.add, A[:1], B[:1]))
    assert all(y == (1, x[-1]) for x, y in calls_of(np.add, A, B[:1]) if len(x) == 2)
    assert all(y == (1, 1, 1) for x, y in calls_of(np.add, A, B[:1, :1, None]) if len(x) == 2)


def test_a_table_is_never_shorter_than_what_slices_it():
    calls = calls_of(lambda x, table: x * table[: len(x)], A[:6], B)
    assert all(table[0] >= x[0] for x, table in calls if len(x) == 2)


@pytest.mark.parametrize(
    ("reference", "size", "holds"),
    [
        (lambda x, n: 2 * x, 16, lambda shape, n: shape[-1] == n),
        (lambda x, n: x.sum(-1) / n, 16, lambda shape, n: shape[-1] == n),
        (lambda x, n: 2 * x, 80, lambda shape, n: np.prod(shape) == n),
        (lambda x, n: 2 * x, 320, lambda shape, n: 4 * np.prod(shape) == n),
        (lambda x, n: 2 * x, 128, lambda shape, n: n == 128),
    ],
    ids=["ignored", "used", "count", "bytes", "block"],
)
def test_an_integer_that_may_be_a_size_stays_true(reference, size, holds):
    calls = calls_of(reference, A[:5], size)
    assert len({shape[-1] for shape, _ in calls}) > 5
    assert all(holds(*call) for call in calls)


def test_sizes_that_an_integer_could_each_be_stay_equal():
    calls = calls_of(lambda x, rows, columns: 2 * x, A, 16, 16)
    assert all(shape[-2:] == (rows, columns) for shape, rows, columns in calls)


def test_an_integer_that_equals_the_batch_by_chance_is_varied():
    assert ((2, 16), 3) in calls_of(lambda x, step: 2 * x[:, ::step], A[:2], 2)


def test_an_array_that_the_reference_ignores_still_fits():
    calls = calls_of(lambda x, saved: 2 * x, A[:5], B[0, :5])
    assert len(calls) > 9
    assert all(saved == x[:-1] for x, saved in calls)


def test_indices_stay_valid_and_repeat_only_if_the_given_ones_do():
    seen = []

    def gather(table, at):
        return table[at]

    def kernel(table, at):
        assert 0 <= at.min() <= at.max() < len(table)  # NumPy's negative indices are no promise
        assert len(np.unique(at)) == at.size
        seen.extend(at.flat if len(table) == 16 else ())
        return table[at]

    result = optest.check(kernel, gather, A[:, :5], np.array([9, 2, 6]), vary=True)
    assert result.refused == ()
    assert {0, 15} <= set(seen)


def test_a_kernel_that_raises_has_refused_unless_the_call_was_declared():
    def kernel(a, b):
        assert a.shape[-1] % 16 == 0
        return a @ b

    assert optest.check(kernel, np.matmul, A, B, vary=True).refused == ("shapes",)
    text = failure_of(optest.check, kernel, np.matmul, A, B, shapes="m k, k n")
    assert "the kernel raised AssertionError" in text
    sizes = {"k": range(16, 2**60, 16)}
    assert optest.check(kernel, np.matmul, A, B, shapes="m k, k n", sizes=sizes).refused == ()


def test_a_number_in_shapes_is_fixed_and_leading_axes_need_no_names():
    calls = calls_of(np.multiply, normal(2, 3, 16), B[0], shapes="... 16, 16")
    assert {x[-1] for x, _ in calls} == {16}
    assert all(len({x[axis] for x, _ in calls}) > 5 for axis in (0, 1))


def test_a_kernel_of_one_width_still_gets_many_rows():
    def kernel(x):
        assert x.shape[1:] == (16,)
        return np.where(np.arange(len(x))[:, None] < 4096, 2 * x, 0)

    assert "(4097, 16)" in failure_of(optest.check, kernel, lambda x: 2 * x, A, vary=True)


def test_only_what_is_named_varies():
    def reference(x, gain):
        return gain * x

    assert {gain for _, gain in calls_of(reference, A, 2.0, vary="shapes")} == {2.0}
    assert {shape for shape, _ in calls_of(reference, A, 2.0, vary=["scalars"])} == {(16, 16)}


def test_a_scalar_keeps_its_type_and_an_enum_its_value():
    mode, seen = enum.IntEnum("Mode", {"UP": 16, "DOWN": 17}).UP, set()

    def kernel(x, shift, mode):
        seen.add((type(shift), int(shift), mode.name))
        return np.roll(x, shift, 0)

    optest.check(
        kernel, lambda x, shift, mode: np.roll(x, shift, 0), A, np.int8(3), mode, vary=True
    )
    assert {(kind, name) for kind, _, name in seen} == {(np.int8, "UP")}
    assert len(seen) > 3


def test_a_reference_that_would_take_too_long_is_not_called(monkeypatch):
    work = [0.0]

    def quadratic(x):
        work[0] += len(x) ** 2 * 1e-8
        return 2 * x

    monkeypatch.setattr(shapes.time, "process_time", lambda: work[0])
    monkeypatch.setattr(shapes.time, "monotonic", lambda: 0.0)
    assert max(shape[0] for (shape,) in calls_of(quadratic, A[0])) == 1409


def test_a_kernel_that_would_take_too_long_is_not_called(monkeypatch):
    clock, sizes = [0.0], []

    def kernel(x):
        clock[0] += len(x) ** 2 * 1e-7
        sizes.append(len(x))
        return x.cumsum(0)

    monkeypatch.setattr(shapes.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(shapes.time, "process_time", lambda: 0.0)
    result = optest.check(kernel, lambda x: x.cumsum(0), A[0], vary=True)
    assert max(sizes) == 4097
    assert "Too slow to try: axis 0 of input 0 from 65601" in str(result)


@pytest.mark.parametrize("paused", ["kernel", "reference"])
def test_one_pause_does_not_end_the_search(paused, monkeypatch):
    clock, sizes = [0.0], []

    def pausing(x):
        clock[0] += 1e-6 + (len(x) == 4097 and 4097 not in sizes)
        sizes.append(len(x))
        return x.cumsum(0)

    for name in "monotonic", "process_time":
        monkeypatch.setattr(shapes.time, name, lambda: clock[0])
    functions = dict.fromkeys(["kernel", "reference"], np.cumsum) | {paused: pausing}
    optest.check(*functions.values(), A[0], vary="shapes", shapes="n")
    assert max(sizes) == 65601


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("is_wrong", "sentence"),
    [
        (lambda k: k % 16, "is not a multiple of 16"),
        (lambda k: k > 16 and k % 16, "is over 16 and not a multiple of it"),
        (lambda k: k > 200, "is over 200"),
        (lambda k: k < 6, "is under 6"),
        (lambda k: k == 1, "is 1"),
        (lambda k: k & (k - 1), "is not a power of two"),
    ],
)
def test_a_failure_is_shrunk_and_says_what_matters(is_wrong, sentence):
    def kernel(a, b):
        return a @ b + np.float32(bool(is_wrong(len(b))))

    text = failure_of(optest.check, kernel, np.matmul, A, B, shapes="m k, k n")
    assert [x.strip() for x in text.splitlines() if "Wrong when" in x] == [
        f"Wrong when k {sentence}"
    ]


class TestLargeInputs:
    x = normal(2048, 256)

    def test_the_given_inputs_run_whole_and_the_probes_on_less(self):
        sizes = []
        result = optest.check(
            lambda x: sizes.append(x.shape) or 2 * x, lambda x: 2 * x, self.x, vary=True
        )
        assert sizes.count(self.x.shape) == 1
        assert "The probes ran on input 0 (128, 256)" in str(result)
        assert "nan" in result.probes

    def test_a_fault_at_the_given_size_alone_is_found(self):
        def kernel(x):
            return (2 + (x.shape == self.x.shape)) * x

        assert "probe" not in failure_of(optest.check, kernel, lambda x: 2 * x, self.x, vary=True)

    def test_a_kernel_of_one_shape_is_probed_at_that_shape(self, monkeypatch):
        clock = [0.0]

        def kernel(x):
            assert x.shape == self.x.shape
            clock[0] += 100 * (x < 0).all()  # the budget ends with the probe that matters
            return 2 * np.abs(x)

        monkeypatch.setattr(shapes.time, "monotonic", lambda: clock[0])
        text = failure_of(
            optest.check, kernel, lambda x: 2 * x, np.abs(self.x), vary=True, budget=2
        )
        assert "probe 'negative'" in text


def test_the_option_varies_a_whole_run(pytester):
    pytester.makepyfile(
        """
        import numpy as np, optest
        def test_it():
            optest.check(lambda x: x[:8].sum(), np.sum, np.arange(8.0))
        """
    )
    pytester.runpytest().assert_outcomes(passed=1)
    pytester.runpytest("--optest-vary").assert_outcomes(failed=1)


@pytest.mark.usefixtures("scratch_registry")
def test_a_registered_operator_has_the_same_search():
    def reference(x, *, gain):
        return gain * x

    optest.register_op(
        "gain", inputs=["X"], outputs=["Out"], attrs={"gain": 2.0}, reference=reference
    )
    optest.register_kernel("gain", dtypes=["float32"])(lambda x, *, gain: x + x)
    call = "gain", "cpu_plain_float32", {"X": A}
    assert optest.check_op(*call).varied == ("shapes",)
    assert "probe 'scalars': gain=" in failure_of(optest.check_op, *call, vary=True)


def test_axes_stay_equal_where_the_reference_merely_ignores_an_excess():
    calls = calls_of(lambda x, y: x[: len(y)] * y[: len(x)], A, B)
    assert all(x == y for x, y in calls)


@pytest.mark.parametrize("integer", [int, np.int64, ctypes.c_int])
def test_a_count_beside_an_axis_of_one_holds_in_either_reading(integer):
    calls = []

    def kernel(x, n):
        calls.append((x.size, x.shape[-1], getattr(n, "value", n)))
        return 2 * x

    optest.check(kernel, lambda x, n: 2 * x, A[:1], integer(16), vary=True)
    assert len(set(calls)) > 5
    assert all(len(set(call)) == 1 for call in calls)


def test_a_kernel_that_is_told_its_sizes_gets_no_batch():
    calls = calls_of(lambda a, b, *_: a @ b, A[:4, :6], B[:6, :5], 4, 5, 6)
    assert all((a, b) == ((m, k), (k, n)) for a, b, m, n, k in calls)


def test_the_longest_segment_stays_within_the_scalar_that_gave_it():
    def kernel(x, offsets, longest):
        assert np.diff(offsets).max() <= longest
        return x[: offsets[-1]].cumsum(0)

    inputs = A[0], np.array([0, 4, 11, 16]), 7
    result = optest.check(kernel, lambda x, o, _: x[: o[-1]].cumsum(0), *inputs, vary=True)
    assert (result.varied, result.refused) == (("shapes", "indices"), ())


def test_every_size_of_a_short_list_is_tried():
    allowed = [16, 80, 96, 112, 128]
    calls = calls_of(np.negative, A, shapes="b d", sizes={"d": allowed})
    assert sorted({shape[1] for (shape,) in calls}) == allowed


def test_large_given_inputs_that_use_up_the_budget_leave_the_probes_theirs(monkeypatch):
    x, clock = normal(2048, 256), [0.0]

    def kernel(y):
        clock[0] += 100 * (y.shape == x.shape)
        return 2 * y

    monkeypatch.setattr(shapes.time, "monotonic", lambda: clock[0])
    assert optest.check(kernel, lambda y: 2 * y, x, vary=True, budget=40).left_out == ()
    assert clock == [100]
