"""What a check says as a whole: every failing probe, refusals, and checks that compared nothing."""

import gc
import itertools
import sys
import time
import weakref

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal, softmax

import optest
from optest import ledger
from optest.frontends import conclusion
from optest_kernels import UnsupportedError

X = normal(5, 8)


def twice(x):
    return 2 * x


def test_one_failure_lists_every_probe_that_failed_with_its_way_out():
    def kernel(x):
        assert x.flags.c_contiguous
        assert x.ctypes.data % 16 == 0
        return 2 * np.nan_to_num(x, posinf=np.inf, neginf=-np.inf)

    first, *lines = failure_of(optest.check, kernel, twice, X).splitlines()
    others = lines[lines.index("  2 more probe(s) failed:") + 1 :][:2]
    assert "probe 'strided'" in first
    assert [line.split()[0] for line in others] == ["'unaligned'", "'nan'"]
    assert "align=16" in others[0]
    assert "nan='unspecified'" in others[1]


def test_a_kernels_own_assertion_does_not_read_like_a_verdict():
    def kernel(x):
        raise AssertionError("output: 3 of 40 elements are wrong")

    text = failure_of(optest.check, kernel, twice, X)
    assert text.startswith("the kernel raised AssertionError(")
    assert "no result was compared" in text


@pytest.mark.parametrize(("error", "seen"), [(KeyError, KeyError), (SystemExit, AssertionError)])
def test_a_kernel_that_raises_on_the_given_inputs_is_recorded_as_failed(error, seen):
    def kernel(x):
        raise error(0)

    with ledger.recording() as records, pytest.raises(seen):
        optest.check(kernel, twice, X)
    assert not records[0].passed
    assert error.__name__ in records[0].reason


def test_a_stored_answer_that_refuses_all_else_shows_its_refusals():
    def kernel(x):
        if not np.array_equal(x, X):
            raise UnsupportedError("only those values")
        return 2 * X

    with ledger.recording() as records:
        result = optest.check(kernel, twice, X)
    assert {"changed", "negative", "nan"} <= set(result.refused) == set(records[0].refused)
    assert "negative" not in result.probes
    assert "Refused: changed" in str(result)
    assert optest.check(twice, twice, X).refused == ()


def test_a_check_on_empty_inputs_says_that_it_compared_no_value():
    with ledger.recording() as records, pytest.warns(UserWarning, match="compared no value"):
        result = optest.check(np.cos, np.tanh, X[:0])
    assert not records[0].compared
    assert str(result).startswith("Compared no value")


def test_a_result_that_was_not_varied_says_so():
    assert "Not varied" in str(optest.check(twice, twice, X))
    assert "Varied: shapes." in str(optest.check(twice, twice, X, vary=True))


def test_a_budget_runs_the_most_telling_probes_and_names_the_rest(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))  # a second passes at each look
    with ledger.recording() as records:
        result = optest.check(twice, twice, X, budget=20)
    assert result.probes[:2] == ("negative", "large")
    assert "repeat" in result.left_out == records[0].left_out
    assert failure_of(optest.check, np.tanh, twice, X, budget=0.001).startswith("output: 40 of 40")


def test_a_long_check_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(conclusion, "_PATIENCE", 0)
    optest.check(twice, twice, X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    optest.check(twice, twice, X)
    assert "optest: probe 1 of" in capsys.readouterr().err


def test_equal_rows_are_no_evidence_that_values_moved():
    def attention(mask):
        def attend(q, k, v):
            scores = q @ k.T / 4 + np.triu(np.full((64, 64), mask, q.dtype), 1)
            return softmax(scores) @ v

        return attend

    for seed in range(6):
        q, k, v = normal(3, 64, 32, seed=seed)
        q, k = -1000 - 200 * np.abs(q), -1000 - 200 * np.abs(k)
        assert "Likely cause" not in failure_of(
            optest.check, attention(-1e5), attention(-np.inf), q, k, v
        )


def test_a_traceback_shows_the_users_frames_alone(pytester):
    pytester.makepyfile(
        """
        import numpy as np, optest
        def broken(x):
            raise KeyError
        def test_wrong():
            optest.check(np.sin, np.tanh, np.ones(3))
        def test_raises():
            optest.check(broken, np.tanh, np.ones(3))
        def test_raises_on_a_probe():
            optest.check(lambda x: np.tanh(x) if x.all() else broken(x), np.tanh, np.ones(3))
        """
    )
    outcome = pytester.runpytest("--tb=short")
    outcome.assert_outcomes(failed=3)
    outcome.stdout.fnmatch_lines(["*: in broken"])
    outcome.stdout.no_fnmatch_line("*optest/*.py:*")


@pytest.mark.usefixtures("scratch_registry")
def test_a_finished_check_frees_its_arrays_without_the_garbage_collector():
    optest.register_op("twice", inputs=["X"], outputs=["Out"], reference=twice)
    optest.register_kernel("twice", dtypes=["float32"])(twice)
    optest.register_grad("twice", dtypes=["float32"])(lambda dy, x: twice(dy))
    x = normal(5, 8)
    alive = weakref.ref(x)
    gc.disable()
    try:
        optest.check_op("twice", "cpu_plain_float32", {"X": x})
        optest.check(twice, twice, x, vary=True)
        del x
        assert alive() is None
    finally:
        gc.enable()
