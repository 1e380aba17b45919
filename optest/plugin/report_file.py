"""The file of --optest-report, which tells the truth even if the process dies."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

import pytest

from optest.report import storage
from optest.report.model import Item, Report

_NO_TEST_RUNS = (
    "collectonly",
    "help",
    "version",
    "markers",
    "showfixtures",
    "show_fixtures_per_test",
)


class ReportFile:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        """Replace the last run's report with one that says that this run has not finished."""
        self.path = (folder / options.optest_report.expanduser()).resolve()
        self.seed = options.optest_seed
        try:
            storage.require_replaceable(self.path)
            storage.write(self._unfinished(()), self.path)
        except (OSError, ValueError) as error:
            raise pytest.UsageError(f"--optest-report: {error}") from None

    @classmethod
    def claim(cls, config: pytest.Config, options: argparse.Namespace) -> "ReportFile | None":
        if any(getattr(options, name, False) for name in _NO_TEST_RUNS):
            return None
        return cls(options, config.invocation_params.dir)

    def leave_word(self, *items: Item) -> None:
        """Store what the report should hold if the process were to die now."""
        with contextlib.suppress(OSError):  # the last write reports a folder that has gone bad
            storage.write(self._unfinished(items), self.path)

    def write(self, report: Report) -> None:
        storage.write(report, self.path)

    def _unfinished(self, items: Sequence[Item]) -> Report:
        why = "pytest is still running, or its process died"
        return Report(list(items), seed=self.seed, incomplete=why)
