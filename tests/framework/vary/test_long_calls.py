"""The longest varied calls, and the small call that stands in for a large given one."""

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal

import optest
from optest.probes.variation import shapes

X = normal(4, 8)


def twice(x):
    return 2 * x


def test_a_total_beside_a_result_by_row_is_judged_on_a_long_batch():
    def kernel(x):
        return twice(x), x[:8192].sum(0, dtype=float).astype(x.dtype)

    text = failure_of(optest.check, kernel, lambda x: (twice(x), x.sum(0)), X, vary=True)
    assert "output 1" in text
    assert "(65601, 2)" in text


def test_a_slow_reference_with_a_total_still_gets_the_copies(monkeypatch):
    clock = [0.0]

    def reference(x):
        clock[0] += len(x) * 2e-6
        return twice(x), x.sum(0)

    def kernel(x):
        return twice(x[np.arange(len(x)) % 2**16]), x.sum(0, dtype=float).astype(x.dtype)

    monkeypatch.setattr(shapes.time, "process_time", lambda: clock[0])
    assert "(65601, 2)" in failure_of(optest.check, kernel, reference, X, shapes="b n")


def test_the_sizes_of_a_keyword_hold_for_a_named_axis_that_it_follows():
    def kernel(x, n):
        assert n <= 60_000
        return twice(x)

    keywords = {"kwargs": {"n": 4}, "shapes": "b d", "sizes": {"n": range(1, 60_001)}}
    assert optest.check(kernel, lambda x, n: twice(x), X, **keywords).refused == ()


@pytest.mark.parametrize(
    "is_refused",
    [
        lambda x: x.ndim == 2 and len(x) > 65535,
        lambda x: len(x) > 8 and x.shape[-1] in range(3, 8),
    ],
    ids=["copies", "a mixed call"],
)
def test_raising_is_a_refusal_unless_the_shape_was_declared(is_refused):
    def kernel(x):
        assert not is_refused(x)
        return twice(x)

    assert optest.check(kernel, twice, X, vary=True).refused == ("shapes",)
    assert "the kernel raised" in failure_of(optest.check, kernel, twice, X, shapes="b n")


def test_a_size_that_is_timed_twice(monkeypatch):
    """256 is one of the usual sizes, and also twice the given one."""
    clock = [0.0]

    def kernel(x):
        assert x.shape[-1] % 128 == 0
        clock[0] += x.size * 1e-6
        return twice(x)

    monkeypatch.setattr(shapes.time, "monotonic", lambda: clock[0])
    assert optest.check(kernel, twice, normal(64, 128), vary=True).varied == ("shapes",)


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((512, 512), lambda x: x.size),
        ((512, 512), lambda x: x.nbytes),
        ((16, 32, 512), lambda x: x.shape[0] * x.shape[1]),
    ],
    ids=["elements", "bytes", "rows that equal the width"],
)
def test_a_count_follows_a_large_call_that_is_made_small(shape, count):
    def kernel(x, n):
        return twice(x) * (n == count(x))

    x = normal(*shape)
    skipped = {"skip_probes": ["strided", "nan", "infinity"], "reason": "time"}
    result = optest.check(kernel, lambda x, n: twice(x), x, count(x), vary=True, **skipped)
    assert "negative" in result.probes


def test_a_large_call_is_made_small_within_the_sizes_of_a_keyword():
    def kernel(x, n):
        return twice(x) * (np.arange(len(x)) < n // 1000 * 1000)

    keywords = {"kwargs": {"n": 150_000}, "sizes": {"n": range(1000, 200_001, 1000)}}
    result = optest.check(kernel, lambda x, n: twice(x), normal(150_000), **keywords)
    assert "The probes ran on input 0 (18000,)" in str(result)
