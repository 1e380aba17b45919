"""Gathers a run's results, on the controller if there are workers, and acts on them at the end."""

from typing import TYPE_CHECKING, Any

import pytest

from optest.ledger import Record
from optest.report.model import OUTCOMES, Cell, Item, Report

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

COLLECTED_OPS = pytest.StashKey[set[str]]()
_LONGEST_REASON = 2000  # characters; the whole failure is in pytest's own output


class Collector:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.items: dict[str, Item] = {}
        self.report = Report(seed=config.getoption("optest_seed"))
        self.problems: list[str] = []
        self.uncollected: dict[str, Item] = {}
        required = config.getoption("optest_require")
        self.required = [name.strip() for names in required for name in names.split(",")]
        target = config.getoption("optest_report")
        self.target = target and config.invocation_params.dir / target.expanduser()
        if self.target and not hasattr(config, "workerinput"):
            from optest.report.storage import require_replaceable

            try:
                require_replaceable(self.target)
            except (OSError, ValueError) as error:
                raise pytest.UsageError(f"--optest-report: {error}") from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
            reason = f"could not be collected: {cause}"[:_LONGEST_REASON]
            self.uncollected[report.nodeid] = Item(report.nodeid, outcome="failed", reason=reason)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        facts = getattr(report, "optest", None)
        if facts is None and report.nodeid not in self.items:
            return
        item = self.items.setdefault(report.nodeid, Item(report.nodeid))
        if facts:
            item.cell = Cell(*facts["cell"]) if "cell" in facts else None
            item.checks += [Record(**check) for check in facts["checks"]]
        outcome, reason = _outcome(report)
        if OUTCOMES.index(outcome) > OUTCOMES.index(item.outcome):
            item.outcome, item.reason = outcome, reason[:_LONGEST_REASON]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._absorb(getattr(node, "workeroutput", {}).get("optest", {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["optest"] = self._registry_facts()
            return
        if self.config.option.collectonly:
            return
        self.report.items = [*self.uncollected.values(), *self.items.values()]
        self.problems = [text for name in self.required if (text := self._unmet(name))]
        self.problems += self._unverified()
        if self.target:
            from optest.report.storage import write

            self._absorb(self._registry_facts())
            try:
                write(self.report, self.target)
            except OSError as error:
                self.problems.append(f"--optest-report: cannot write {self.target}: {error}")
        clean = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self.problems and session.exitstatus in clean:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self.items:
            from optest.report.matrix import Matrix
            from optest.report.terminal import render

            writer = self.config.get_terminal_writer()
            terminalreporter.section("optest")
            matrix = Matrix.of(self.report.items)
            terminalreporter.write(render(matrix, width=writer.fullwidth, color=writer.hasmarkup))
        for problem in self.problems:
            terminalreporter.write_line(problem, red=True, bold=True)

    def _registry_facts(self) -> dict[str, Any]:
        """What only a process that collected and ran the tests can tell."""
        if not self.target:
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
        if any(name in (check.place, check.library) for item in items for check in item.checks):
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


def _outcome(report: pytest.TestReport) -> tuple[str, str]:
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
