"""Puts trials before the judges and tallies the verdicts."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rich.box import MARKDOWN
from rich.console import Console
from rich.table import Table

from optest_kernels.core.dtypes import FLOAT64

from . import corpus, held_out, reported
from .judges import BACKWARD_ONLY, JUDGES
from .mutants import MUTATIONS, mutants
from .trial import Trial


@dataclasses.dataclass
class Scores:
    judges: Sequence[str]
    pattern: str  # of the names to run
    flagged: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    total: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)

    def add_corpus(self, seed: int) -> None:
        for pair in corpus.PAIRS:
            direction = "backward" if pair.backward else "forward"
            name = f"{direction}/{pair.kind}/{pair.name}"
            for bug in (True, False) if re.search(self.pattern, name) else ():
                make = functools.partial(pair.trial, bug=bug, seed=seed)
                self._add(f"corpus, {direction}", name, make, bug, seed)

    def add_held_out(self, seed: int) -> None:
        for pair in (*held_out.PAIRS, *held_out.RIGHT):
            if re.search(self.pattern, pair.name):
                exact = dataclasses.replace(pair, dtype=FLOAT64).trial(bug=False).kernel
                for bug in (True, False) if pair in held_out.PAIRS else (False,):

                    def make(
                        pair: corpus.Pair = pair, bug: bool = bug, exact: Any = exact
                    ) -> Trial:
                        return dataclasses.replace(
                            pair.trial(bug=bug, seed=seed), exact_backward=exact
                        )

                    self._add("held out", pair.name, make, bug, seed)

    def add_reported(self, row: str, reports: Sequence[reported.Report], seed: int) -> None:
        """With `vary=True`, on the inputs of an ordinary test."""
        for report in reports:
            if re.search(self.pattern, report.name):
                for bug, kernel in (True, report.kernel), (False, report.twin):
                    call = kernel, report.reference, report.inputs(seed), report.backward
                    trial = Trial(
                        report.name, *call, {**report.contract, "vary": True}, report.twin
                    )
                    self._add(row, report.name, lambda trial=trial: trial, bug, seed)

    def add_real(self, seed: int, *, mutate: bool, vary: bool) -> None:
        from . import real  # imports torch and Paddle
        from .real import defects

        for trial in real.trials(seed):
            if not re.search(self.pattern, trial.name):
                continue
            trial = dataclasses.replace(trial, contract={**trial.contract, "vary": vary})
            verdicts = self._verdicts(lambda trial=trial: trial, seed)
            complaint = verdicts.get("optest")
            found = {
                judge: text if text and defects.is_reproduced(trial.name, text) else None
                for judge, text in verdicts.items()
            }
            self._tally("real: defects found", found)
            alarms = {judge: None if found[judge] else text for judge, text in verdicts.items()}
            self._tally("real: false alarms", alarms)
            if complaint:
                kind = "defect" if found["optest"] else "FALSE ALARM"
                print(f"seed {seed} {kind} {trial.name}: {complaint}")
            # A mutant of a kernel that is already flagged would be caught for free.
            if mutate and not complaint:
                self._add_mutants(trial, seed)

    def print(self) -> None:
        table = Table("Kernels", *self.judges, box=MARKDOWN)
        for row in sorted({row for row, _ in self.total}):
            table.add_row(row, *(self._cell(row, judge) for judge in self.judges))
        Console(width=120).print(table)

    def _add(self, row: str, name: str, make: Callable[[], Trial], bug: bool, seed: int) -> None:
        """`make` gives each judge a new trial, since some kernels keep state."""
        verdicts = self._verdicts(make, seed)
        self._tally(f"{row}, {'faults: caught' if bug else 'right kernels: flagged'}", verdicts)
        if "optest" in verdicts and bool(verdicts["optest"]) != bug:
            print(f"seed {seed} {name}: {'MISSED' if bug else 'FLAGGED: ' + verdicts['optest']}")

    def _add_mutants(self, trial: Trial, seed: int) -> None:
        width = 8 * trial.inputs[0].itemsize
        for mutation, mutant in mutants(trial, seed):
            verdicts = self._verdicts(lambda mutant=mutant: mutant, seed)
            self._tally(f"mutants, {width}-bit, {mutation}: caught", verdicts)
            if mutation in MUTATIONS:
                self._tally("mutants, the three mutations in all: caught", verdicts)
            if not verdicts.get("optest", "not asked"):
                print(f"seed {seed} {mutant.name}: MISSED")

    def _verdicts(self, make: Callable[[], Trial], seed: int) -> dict[str, str | None]:
        return {
            judge: JUDGES[judge](trial, seed)
            for judge in self.judges
            if (trial := make()).backward or judge not in BACKWARD_ONLY
        }

    def _tally(self, row: str, verdicts: dict[str, str | None]) -> None:
        for judge, complaint in verdicts.items():
            self.total[row, judge] += 1
            self.flagged[row, judge] += complaint is not None

    def _cell(self, row: str, judge: str) -> str:
        flagged, total = self.flagged[row, judge], self.total[row, judge]
        return f"{flagged}/{total} ({flagged / total:.1%})" if total else ""
