"""Sums items up into a verdict per operator and variant, ready for any renderer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from optest.ledger import Record

from .model import Cell, Item

FUNCTIONS = "(functions)"  # the row of plain check() and check_grad() calls
LEGEND = (
    "N%: the largest share of the derived bound used; +grad: gradients too;"
    " *: loosened, or not fully probed"
)
_FLOATS = ("float64", "float32", "float16", "bfloat16")
_LISTED = 12  # lines in one note; the JSON report has them all
_LONGEST_LINE = 300


@dataclass
class Verdict:
    checks: list[Record] = field(default_factory=list)
    outcomes: set[str] = field(default_factory=set)

    @property
    def status(self) -> str:
        if "failed" in self.outcomes:
            return "FAIL"
        if "xfailed" in self.outcomes or not all(check.passed for check in self.checks):
            return "known"
        if self.checks:
            return "pass" if any(check.compared for check in self.checks) else "no value"
        return "skip" if "skipped" in self.outcomes else "no check" if self.outcomes else "not run"

    def __str__(self) -> str:
        passed = [check for check in self.checks if check.passed]
        if self.status == "known" and passed:
            return "pass, known"
        if self.status != "pass":
            return self.status
        shares = [check.share for check in passed if check.share is not None]
        text = f"pass {max(shares):.0%}" if shares else "pass"
        text += " +grad" if any(check.backward for check in passed) else ""
        weakened = any(check.loosened or check.refused or check.left_out for check in passed)
        return text + "*" * weakened


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[list[str], list[Verdict | None]]]  # labels, then a verdict per dtype


@dataclass
class Matrix:
    verdicts: dict[Cell, Verdict]
    notes: dict[str, list[str]]  # by heading
    incomplete: list[str] = field(default_factory=list)  # why, for each run that did not finish

    @classmethod
    def of(cls, items: Iterable[Item], registered: Iterable[Cell] = ()) -> "Matrix":
        verdicts = defaultdict(Verdict, {cell: Verdict() for cell in registered})
        items = list(items)
        checks = [(_cell_of(check), check) for item in items for check in item.checks]
        for cell, check in checks:
            verdicts[cell].checks.append(check)
        for item in items:
            for cell in _cells_of(item):
                verdicts[cell].outcomes.add(item.outcome)
        idle = {cell for cell, verdict in verdicts.items() if not verdict.checks}
        notes = {
            "Failed": _listed(_failures(items)),
            "Known differences": _grouped(_reasons(items, "xfailed")),
            "Loosened checks": _grouped((text, cell) for cell, c in checks for text in c.loosened),
            "Probes that the kernel refused": _gaps(items, lambda check: check.refused),
            "Probes that were left out": _gaps(items, lambda check: check.left_out),
            "Cases with empty results": _gaps(
                items, lambda c: [] if c.compared else ["a check compared no value"]
            ),
            "Declared contracts": _grouped(
                (text, cell) for cell, c in checks for text in c.declared
            ),
            "Skipped": _listed(_grouped(_reasons(items, "skipped"))),
            "Variants that no job ran": _by_variant(idle & set(registered)),
        }
        if not checks:
            notes["No check ran"] = ["nothing above says that any kernel is right"]
        return cls(dict(verdicts), {heading: lines for heading, lines in notes.items() if lines})

    def tables(self) -> Iterator[Table]:
        """The floating dtypes, then the others, so that each fits a terminal."""
        present = {cell.dtype for cell in self.verdicts}
        floats = [dtype for dtype in _FLOATS if dtype in present]
        others = sorted(present - set(floats), key=lambda name: (name[:1], len(name), name))
        for dtypes in filter(None, (floats, others)):
            labels = {cell[:3] for cell in self.verdicts if cell.dtype in dtypes}
            ordered = sorted(labels, key=lambda row: (*row[:2], row[2] != "plain", row[2]))
            yield Table(
                ["operator", "place", "library", *dtypes],
                [
                    (list(row), [self.verdicts.get(Cell(*row, dtype)) for dtype in dtypes])
                    for row in ordered
                ],
            )


def printable(text: str) -> str:
    """One line with control characters spelt out, so that users' text cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _cell_of(check: Record) -> Cell:
    return Cell(check.op or FUNCTIONS, check.place, check.library or "-", check.dtype or "any")


def _cells_of(item: Item) -> set[Cell]:
    if item.cell:
        return {item.cell}
    # A failed check explains a failed item; the item's other checks are not to blame.
    failed = [check for check in item.checks if not check.passed]
    return set(map(_cell_of, failed or item.checks))


def _failures(items: list[Item]) -> list[str]:
    failed = [item for item in items if item.outcome == "failed"]
    return [f"{item.id}: {_cause(item)}" for item in failed]


def _cause(item: Item) -> str:
    """The reason of the check that failed the item, if one did; otherwise the item's error."""
    reason = item.checks[-1].reason if item.checks else ""
    return _first_line(reason if reason and reason in (item.reason or "") else item.reason)


def _gaps(items: list[Item], gaps_of: Callable[[Record], Iterable[str]]) -> list[str]:
    """What checks did not cover: by variant, or by test where the kernel is a plain function."""
    by_cell: dict[Cell, set[str]] = defaultdict(set)
    by_test: dict[str, set[str]] = defaultdict(set)
    for item in items:
        for check in item.checks:
            for gap in gaps_of(check):
                (by_cell[_cell_of(check)] if check.op else by_test[item.id]).add(gap)
    variants = _grouped((", ".join(sorted(gaps)), cell) for cell, gaps in by_cell.items())
    tests = [f"{test}: {', '.join(sorted(gaps))}" for test, gaps in by_test.items()]
    return _listed([*variants, *tests])


def _reasons(items: list[Item], outcome: str) -> Iterator[tuple[str, Cell]]:
    for item in items:
        if item.outcome == outcome:
            yield from ((_first_line(item.reason), cell) for cell in _cells_of(item))


def _first_line(reason: str | None) -> str:
    return (reason or "no reason given").strip().partition("\n")[0][:_LONGEST_LINE]


def _grouped(entries: Iterable[tuple[str, Cell]]) -> list[str]:
    """Each text once, after the operator and libraries it applies to; the commonest first."""
    cells: dict[str, list[Cell]] = defaultdict(list)
    for text, cell in entries:
        cells[text].append(cell)
    lines = []
    for text in sorted(cells, key=lambda text: (-len(cells[text]), text)):
        ops = sorted({cell.op for cell in cells[text]})
        where = ", ".join(sorted({f"{cell.place}/{cell.library}" for cell in cells[text]}))
        lines.append(f"{ops[0] if len(ops) == 1 else f'{len(ops)} operators'} on {where}: {text}")
    return lines


def _by_variant(cells: set[Cell]) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for cell in sorted(cells):
        names[cell.op].append("_".join(cell[1:]))
    return [f"{op}: {', '.join(variants)}" for op, variants in names.items()]


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - _LISTED
    return lines if more <= 0 else [*lines[:_LISTED], f"and {more} more"]
