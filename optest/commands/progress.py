"""The progress bar that `optest verify` shows in place of pytest's rows of dots."""

import time
from collections.abc import Generator
from typing import Any

import pytest
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from optest.plugin import COLLECTOR

_REDRAW_SECONDS = 0.1  # smooth to the eye, and cheap beside tests that take a millisecond


class ProgressBar:
    """A pytest plugin. It draws between tests, when pytest is not capturing the terminal."""

    def __init__(self) -> None:
        console = Console()
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_interactive,
        )
        self.task = self.bar.add_task("", total=None)
        self.operator = ""
        self.drawn = 0.0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self.session = session
        with self.bar:
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport, config: pytest.Config
    ) -> Generator[None, Any, Any]:
        """No letter for any test, and no count of the skips that a missing place explains."""
        category, _, word = yield
        collector: Any = config.pluginmanager.get_plugin(COLLECTOR)
        # The suite has a stand-in test, with no variant, where no kernel has a gradient.
        is_stand_in = report.skipped and not hasattr(report, "optest")
        return ("", "", "") if is_stand_in or collector.is_folded(report) else (category, "", word)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.operator = str(dict(report.user_properties).get("operator", ""))

    def pytest_runtest_logfinish(self) -> None:
        self.bar.advance(self.task)
        if time.monotonic() - self.drawn > _REDRAW_SECONDS:
            failed = self.session.testsfailed
            text = f"{self.operator}; {failed} failed so far" if failed else self.operator
            self.bar.update(
                self.task, total=self.session.testscollected, description=text, refresh=True
            )
            self.drawn = time.monotonic()
