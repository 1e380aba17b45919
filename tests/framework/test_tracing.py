import numpy as np
import pytest

import optest
import optest_kernels as ok

X = np.random.default_rng(0).standard_normal((4, 9), np.float32)


def test_a_trace_keeps_what_each_call_saw_though_buffers_are_reused():
    x = X.copy()
    with optest.trace() as calls:
        ok.scale(x, scale=32752, out=x)
        with optest.trace() as inner:
            ok.relu(x, out=x)
    ok.relu(x)
    assert [(call.op, call.variant.name) for call in calls] == [
        ("scale", "cpu_plain_float32"),
        ("relu", "cpu_plain_float32"),
    ]
    assert len(inner) == 1
    np.testing.assert_array_equal(calls[0].inputs[0], X)
    report = calls.check()
    assert report[1].float16_range == pytest.approx(X.max() / 2)
    assert "layer 1: relu on cpu_plain_float32, giving (4, 9): 0% of the bound" in str(report)


@pytest.mark.parametrize("direction", ["relu", "relu_grad"])
def test_a_fault_that_does_not_repeat_is_still_named(scratch_registry, direction):
    gains = iter([1, 1.5])
    mine = {"library": "mine", "dtypes": ["float32"]}
    optest.register_kernel("relu", **mine)(lambda x: np.maximum(x, 0) * next(gains, 1))
    optest.register_grad("relu", **mine)(lambda g, x: g * (x > 0) * next(gains, 1))
    operands = [X] * (1 + direction.endswith("grad"))
    with optest.trace() as calls:
        for _ in range(3):
            getattr(ok, direction)(*operands, library="mine")
    with pytest.raises(AssertionError, match=f"first wrong layer 1: {direction} on cpu_mine"):
        calls.check()


def test_the_memory_limit_is_an_error_and_tracing_ends_with_the_block():
    with pytest.raises(MemoryError, match="memory limit"), optest.trace(memory_limit=500) as calls:
        for _ in range(9):
            ok.relu(X + len(calls))
    ok.relu(X)
    assert len(calls) == 1


def test_an_empty_trace_is_no_pass():
    with optest.trace() as calls:
        pass
    with pytest.raises(ValueError, match="nothing to check"):
        calls.check()
