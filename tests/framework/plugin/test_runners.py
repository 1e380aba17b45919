"""The same tests under unittest, pytest-xdist and a pytest that lacks the plugin."""

import json
import sys
import unittest

import pytest
from support import toy

import optest

SOURCE = """
class TestIt(Base):
    def test_output(self): self.check_output()
"""


def run_unittest(source):
    namespace = {"__name__": "test_it"}
    exec(toy.HEADER + source, namespace)
    return (
        unittest.TestLoader().loadTestsFromTestCase(namespace["TestIt"]).run(unittest.TestResult())
    )


def test_unittest_runs_one_test_per_variant(run):
    optest.register_kernel("toy", library="bad", dtypes=["float32"])(lambda x, gain: x.copy())
    result = run_unittest(SOURCE)
    assert result.testsRun == len(toy.VARIANTS) + 1
    assert [test.id() for test, _ in result.failures] == [
        "test_it.TestIt.test_output__cpu_bad_float32"
    ]


def test_unittest_selects_a_variant_through_the_environment(run, monkeypatch):
    monkeypatch.setenv("OPTEST_VARIANT", "cpu_onednn_float32")
    result = run_unittest(SOURCE)
    assert (result.testsRun, result.skipped, result.wasSuccessful()) == (1, [], True)
    monkeypatch.setenv("OPTEST_VARIANT", "cpu_onednn_float64")
    assert len(run_unittest(SOURCE).skipped) == 1


def test_unittest_reports_a_bad_class_as_an_error(run):
    result = run_unittest(SOURCE + "    library = 'cudn'\n")
    assert "Did you mean 'cudnn'" in result.errors[0][1]


def test_without_the_plugin_a_wrong_variant_still_fails(run, pytester):
    pytester.makepyfile(test_it=toy.HEADER + SOURCE)
    pytester.runpytest().assert_outcomes(passed=1)
    optest.register_kernel("toy", library="bad", dtypes=["float32"])(lambda x, gain: x.copy())
    pytester.runpytest().assert_outcomes(failed=1)


def test_xdist_gives_a_whole_report_and_junit_carries_the_variant(pytester, importable):
    pytest.importorskip("xdist")
    pytester.makeconftest("from support import toy\ntoy.register()")
    pytester.makepyfile(test_it=toy.HEADER + SOURCE)
    options = ["-n2", "-mplain", "--optest-report=r.json", "--junitxml=j.xml"]
    result = pytester.runpytest_subprocess(
        "-poptest.plugin", "-pxdist.plugin", "--optest-require=cpu", *options
    )
    assert result.ret == 0
    report = json.loads((pytester.path / "r.json").read_text())
    assert {item["variant"] for item in report["items"]} == set(toy.VARIANTS[:2])
    assert len(report["registered"]) == len(toy.VARIANTS)
    assert list(report["devices"]) == ["cpu"]
    assert 'name="variant" value="cpu_plain_float16"' in (pytester.path / "j.xml").read_text()


def test_an_unrelated_project_sees_nothing_and_imports_nothing(pytester, importable):
    pytester.makepyfile("""
        import sys
        def test_it():
            assert not {"numpy", "numba", "rich", "optest_kernels"} & set(sys.modules)
    """)
    result = pytester.runpytest_subprocess("-poptest.plugin", "-q")
    result.assert_outcomes(passed=1)
    assert "optest" not in result.stdout.str()


def test_importing_the_packages_imports_no_back_end(pytester, importable):
    code = (
        "import sys, optest_kernels; assert 'pytest' not in sys.modules; from optest import *;"
        "assert not {'numba', 'cupy', 'torch', 'jax', 'paddle'} & set(sys.modules)"
    )
    assert pytester.run(sys.executable, "-c", code).ret == 0
