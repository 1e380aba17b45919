"""Puts trials before the judges and tallies the verdicts."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence

from rich.box import MARKDOWN
from rich.console import Console
from rich.table import Table

from . import corpus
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
            if re.search(self.pattern, f"{direction}/{pair.kind}/{pair.name}"):
                self._add_pair(direction, pair, seed)

    def add_real(self, seed: int, *, mutate: bool) -> None:
        from . import real  # imports torch and Paddle
        from .real import defects

        for trial in real.trials(seed):
            if not re.search(self.pattern, trial.name):
                continue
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

    def _add_pair(self, direction: str, pair: corpus.Pair, seed: int) -> None:
        for bug in (True, False):
            verdicts = self._verdicts(lambda bug=bug: pair.trial(bug=bug, seed=seed), seed)
            row = "faults: caught" if bug else "twins: flagged"
            self._tally(f"corpus, {direction} {row}", verdicts)
            if "optest" in verdicts and bool(verdicts["optest"]) != bug:
                what = "MISSED" if bug else f"TWIN FLAGGED ({verdicts['optest']})"
                print(f"seed {seed} {direction}/{pair.kind}/{pair.name}: {what}")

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
