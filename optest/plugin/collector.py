"""Gathers a run's results, on the controller if there are workers, and acts on them at the end."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import pytest

from optest.ledger import Record
from optest.report.model import OUTCOMES, Cell, Item, Report

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from .report_file import ReportFile

COLLECTED_OPS = pytest.StashKey[set[str]]()
_LONGEST_REASON = 2000  # characters; the whole failure is in pytest's own output
_CHANNEL = "optest_channel"  # a key of pytest-xdist's workerinput
_WORKER_CRASH = "???"  # the phase in the report that pytest-xdist makes up for a dead worker
_ISOLATE = "--optest-isolate names the probe and lets the run go on"


class Collector:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.pid = os.getpid()
        self.items: dict[str, Item] = {}
        self.report = Report(seed=config.getoption("optest_seed"))
        self.problems: list[str] = []
        self.other_failures: dict[str, Item] = {}  # that may have hidden tests of ours
        self.latest: dict[str, Record] = {}  # by test: how its latest check stands
        self.running: set[str] = set()
        self.finished = 0
        self.interruption = ""
        self.missing_places: dict[str, str] = {}  # and why; see is_folded
        required = config.getoption("optest_require")
        self.required = [name.strip() for names in required for name in names.split(",")]
        self.worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self.file: ReportFile | None = None
        if config.option.optest_report and self.worker is None:
            from . import report_file

            self.file = report_file.ReportFile.claim(config, config.option)

    def watch(self, nodeid: str, check: Record) -> None:
        """Get word of a check out of this process at once, since its kernel may kill it."""
        if os.getpid() != self.pid:  # a forked child; its parent will hear how it ended
            return
        self.latest[nodeid] = check
        if self.worker and _CHANNEL in self.worker:
            self.worker[_CHANNEL].send((nodeid, dataclasses.asdict(check)))
        elif self.file:
            reason = f"the process died during this test; {_ISOLATE}"
            self.file.leave_word(Item(nodeid, None, "failed", reason, [check]))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        def hear(message: tuple[str, dict[str, Any]]) -> None:
            self.latest[message[0]] = Record(**message[1])

        node.workerinput[_CHANNEL] = node.gateway.newchannel()
        node.workerinput[_CHANNEL].setcallback(hear)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
            reason = f"could not be collected: {cause}"[:_LONGEST_REASON]
            self.other_failures[report.nodeid] = Item(report.nodeid, None, "failed", reason)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.running.add(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        nodeid, facts = report.nodeid, getattr(report, "optest", None)
        outcome, reason = _outcome(report)
        latest = self.latest.get(nodeid) if report.failed else None
        if facts or latest or nodeid in self.items:
            item = self.items.setdefault(nodeid, Item(nodeid))
            if facts:
                item.cell = Cell(*facts["cell"]) if "cell" in facts else None
                item.checks += [Record(**check) for check in facts["checks"]]
            if latest and latest not in item.checks:  # it raised, or took its worker with it
                item.checks.append(latest)
            if item.cell and self.is_folded(report):
                self.missing_places[item.cell.place] = reason
            _worsen(item, outcome, reason)
        elif report.when == _WORKER_CRASH:
            self.other_failures[nodeid] = Item(nodeid, None, outcome, reason)
        if report.when == _WORKER_CRASH:
            self.pytest_runtest_logfinish(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.running.discard(nodeid)
        self.finished += 1
        if self.latest.pop(nodeid, None) and self.file:
            self.file.leave_word()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interruption = str(excinfo.value) or excinfo.typename

    def is_folded(self, report: pytest.TestReport) -> bool:
        """Whether this is a skip for a missing place, which `optest verify` shows as one line."""
        option, facts = self.config.option, getattr(report, "optest", {})
        is_brief = option.optest_verify and option.verbose < 0 and not option.markexpr
        is_missing = report.skipped and facts.get("place_is_missing")
        return bool(is_brief and is_missing and not set(facts["cell"][1:3]) & set(self.required))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._absorb(getattr(node, "workeroutput", {}).get("optest", {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["optest"] = self._registry_facts()
            return
        if self.config.option.collectonly:
            return
        self.report.incomplete = self._why_incomplete(session)
        for nodeid in self.running & set(self.items):
            _worsen(self.items[nodeid], "skipped", "the run stopped during this test")
        self.report.items = [*self.other_failures.values(), *self.items.values()]
        self.problems = [text for name in self.required if (text := self._unmet(name))]
        self.problems += self._unverified()
        if self.file:
            self._absorb(self._registry_facts())
            try:
                self.file.write(self.report)
            except OSError as error:
                self.problems.append(f"--optest-report: cannot write {self.file.path}: {error}")
        clean = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self.problems and session.exitstatus in clean:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self.items:
            from optest.report.matrix import Matrix
            from optest.report.terminal import render

            writer = self.config.get_terminal_writer()
            terminalreporter.section("optest")
            missing = self.missing_places
            matrix = Matrix.of(
                item
                for item in self.report.items
                if not (item.cell and item.cell.place in missing and item.outcome == "skipped")
            )
            if missing:
                matrix.notes["Not on this machine"] = sorted(map(": ".join, missing.items()))
            if self.report.incomplete:
                matrix.incomplete.append(self.report.incomplete)
            terminalreporter.write(render(matrix, width=writer.fullwidth, color=writer.hasmarkup))
        for problem in self.problems:
            terminalreporter.write_line(problem, red=True, bold=True)

    def _why_incomplete(self, session: pytest.Session) -> str | None:
        ends = pytest.ExitCode
        is_orderly = session.exitstatus in (ends.OK, ends.TESTS_FAILED, ends.NO_TESTS_COLLECTED)
        if is_orderly and self.finished >= session.testscollected:
            return None
        cause = self.interruption or session.shouldfail or f"exit status {int(session.exitstatus)}"
        during = f", during {min(self.running)}" if self.running else ""
        done = f"{self.finished} of {session.testscollected} tests"
        return f"the run stopped after {done}{during} ({cause})"[:_LONGEST_REASON]

    def _registry_facts(self) -> dict[str, Any]:
        """What only a process that collected and ran the tests can tell."""
        if not self.config.option.optest_report:
            return {}
        from optest_kernels.core import registry

        ran = {check.place for item in self.items.values() for check in item.checks}
        places = [registry.place(name) for name in sorted(ran & set(registry.place_names()))]
        return {
            "registered": [
                [op, place, library, dtype.name]
                for op in self.config.stash.get(COLLECTED_OPS, set())
                for place, library, dtype in registry.variants(registry.op(op))
            ],
            "devices": {place.name: place.describe() for place in places if not place.missing()},
        }

    def _absorb(self, facts: dict[str, Any]) -> None:
        self.report.registered.update(Cell(*cell) for cell in facts.get("registered", ()))
        self.report.devices.update(facts.get("devices", {}))

    def _unverified(self) -> list[str]:
        """`optest verify OP` is no pass for an operator that it could not check at all."""
        option = self.config.option
        if option.markexpr or option.keyword:  # a selection may rightly skip everything
            return []
        checked = {check.op for item in self.items.values() for check in item.checks}
        return [
            f"optest verify: no check ran on {op}" for op in option.optest_op if op not in checked
        ]

    def _unmet(self, name: str) -> str | None:
        """Why --optest-require=NAME is not met."""
        items = self.items.values()
        # A failure that was expected, or caught, may be the reference's, before any kernel ran.
        checks = (
            check
            for item in items
            for check in item.checks
            if (check.passed and check.compared) or item.outcome == "failed"
        )
        if any(name in (check.place, check.library) for check in checks):
            return None
        from optest_kernels.core import registry
        from optest_kernels.core.errors import unknown_name

        selected = [item for item in items if item.cell and name in item.cell[1:3]]
        seen = [part for item in items if item.cell for part in item.cell[1:3]]
        known = [*registry.place_names(), *registry.library_names(), *seen]
        if name not in known:
            why = unknown_name("place or library", name, known)
        elif selected:
            why = next((item.reason for item in selected if item.reason), "its tests made none")
        else:
            why = "no test of it was selected"
        return f"--optest-require={name}: no check ran on {name}: {why}"


def _worsen(item: Item, outcome: str, reason: str) -> None:
    if OUTCOMES.index(outcome) > OUTCOMES.index(item.outcome):
        item.outcome, item.reason = outcome, reason[:_LONGEST_REASON]


def _outcome(report: pytest.TestReport) -> tuple[str, str]:
    if report.when == _WORKER_CRASH:
        return "failed", f"its pytest-xdist worker died; {_ISOLATE}"
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        return "failed", crash.message if crash else report.longreprtext
    if report.skipped and hasattr(report, "wasxfail"):
        return "xfailed", report.wasxfail.removeprefix("reason: ").removeprefix(
            "known difference: "
        )
    if report.skipped and isinstance(report.longrepr, tuple):
        return "skipped", report.longrepr[2].removeprefix("Skipped: ")
    return "passed", ""
