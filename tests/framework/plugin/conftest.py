import textwrap

import pytest
from support import toy

import optest.conformance

# pytester forgets modules that an inner run imports first, so these are imported here.
import optest.frontends.op_test
import optest.plugin.items
import optest.plugin.report_file
import optest.report.terminal  # noqa: F401


@pytest.fixture
def run(pytester, scratch_registry, monkeypatch):
    """Runs a test file, which follows toy.HEADER, in this process."""
    toy.register()
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *options):
        pytester.makepyfile(test_it=toy.HEADER + textwrap.dedent(source))
        result = pytester.runpytest_inprocess("-poptest.plugin", "--strict-markers", *options)
        reports = result.reprec.getreports("pytest_runtest_logreport")
        decisive = [report for report in reports if report.when == "call" or not report.passed]
        result.by_name = {report.nodeid.partition("::")[2]: report.outcome for report in decisive}
        result.variants = [name.rpartition("__")[2] for name in result.by_name]
        result.text = result.stdout.str() + result.stderr.str()
        return result

    return run
