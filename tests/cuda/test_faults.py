"""A kernel that faults on the GPU fails its own test and the run, and never turns into a skip."""

import types

import pytest

from optest_kernels.backends.cuda import place

NO_CONTEXT = 201  # what the driver says before any CUDA work
TESTS = """
import unittest, pytest
from optest_kernels.backends.cuda import place

def test_before():
    pass

class TestCulprit(unittest.TestCase):
    {decorator}
    def test_faults(self):
        place._driver().status = 700  # an illegal address
        {ending}

@pytest.mark.cuda
def test_later_on_the_gpu():
    pass

def test_later_on_the_cpu():
    pass
"""


@pytest.fixture
def driver(monkeypatch):
    stand_in = types.SimpleNamespace(status=NO_CONTEXT, cuCtxSynchronize=lambda: stand_in.status)
    monkeypatch.setattr(place, "_driver", lambda: stand_in)
    monkeypatch.setattr(place, "_not_installed", lambda: None)
    return stand_in


@pytest.mark.parametrize(
    ("decorator", "ending"),
    [
        ("", "pass"),
        ("", "raise RuntimeError"),
        ("", "self.skipTest('no device')"),
        ("@pytest.mark.xfail", "raise RuntimeError"),
    ],
    ids=["never waits", "raises", "skips", "expected to fail"],
)
def test_the_culprit_fails_however_it_ends(pytester, driver, monkeypatch, decorator, ending):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(TESTS.format(decorator=decorator, ending=ending))
    result = pytester.runpytest("-p", "optest.plugin")
    assert place.CUDA.missing() is None
    driver.status = NO_CONTEXT  # or this test would be failed too
    result.assert_outcomes(passed=2, failed=1, errors=1)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    output = result.stdout.str()
    assert "a GPU kernel of this test faulted with cudaErrorIllegalAddress" in output
    assert "TestCulprit::test_faults poisoned this process's CUDA context" in output


@pytest.mark.cuda
def test_a_real_fault_that_nothing_waits_for(pytester, importable):
    if reason := place.CUDA.missing():
        pytest.skip(reason)
    pytester.makepyfile("""
        import cupy, optest

        def test_faults():
            source = "__global__ void k(double* x) { x[1ll << 40] = 1; }"
            optest.RawKernel(source, "k")(1, 1, (cupy.ones(1),))
    """)
    result = pytester.runpytest_subprocess("-p", "optest.plugin")
    result.assert_outcomes(failed=1)
    assert "faulted with cudaErrorIllegalAddress" in result.stdout.str()
