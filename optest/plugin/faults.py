"""Fails the test whose GPU work faults, even if it never waited for the result.

After an illegal access, every CUDA call in the process fails. The error arrives late, so left
alone it would be blamed on a later test, or be lost in a skip or an expected failure.
"""

import sys
from collections.abc import Generator

import pytest


class GpuFaults:
    def __init__(self) -> None:
        self._poisoned: str | None = None  # what to tell the tests that come after the fault

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._poisoned and item.get_closest_marker("cuda"):
            pytest.fail(self._poisoned, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        cuda = sys.modules.get("optest_kernels.backends.cuda.place")
        if self._poisoned or cuda is None or not (error := cuda.CUDA.fault()):
            return report
        self._poisoned = (
            f"not run: {item.nodeid} poisoned this process's CUDA context with {error};"
            " deselect it to run the rest"
        )
        message = (
            f"a GPU kernel of this test faulted with {error}, so no later CUDA work in this process"
            " can run; the emulator or compute-sanitizer can name the line"
        )
        if report.failed:
            report.sections.append(("GPU fault", message))
        else:
            report.outcome, report.longrepr = "failed", message
        vars(report).pop("wasxfail", None)  # with it, pytest would not count the failure
        return report
