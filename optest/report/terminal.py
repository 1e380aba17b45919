"""The matrix as terminal text."""

import io

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .matrix import LEGEND, Matrix, Verdict, printable

_STYLES = {"pass": "green", "FAIL": "bold red", "known": "yellow", "no value": "yellow"}
_WIDEST_TABLE = 200  # columns; a long row is better than a verdict cut short


def render(matrix: Matrix, *, width: int, color: bool) -> str:
    output = io.StringIO()
    console = Console(
        file=output, width=max(width, _WIDEST_TABLE), force_terminal=color, no_color=not color
    )
    for why in matrix.incomplete:
        console.print(
            Text(f"This report is incomplete: {printable(why)}", "bold red"), soft_wrap=True
        )
    for header, rows in matrix.tables():
        table = Table(box=None, pad_edge=False)
        for name in header:
            table.add_column(Text(printable(name)), overflow="fold")
        for labels, verdicts in rows:
            table.add_row(*(Text(printable(label)) for label in labels), *map(_cell, verdicts))
        console.print(table, "")
    if matrix.verdicts:
        console.print(Text(LEGEND, "dim"))
    for heading, lines in matrix.notes.items():
        console.print(Text(f"{heading}:", "bold"))
        for line in lines:
            console.print(Text(f"  {printable(line)}"), soft_wrap=True)
    return "".join(f"{line.rstrip()}\n" for line in output.getvalue().splitlines())


def _cell(verdict: Verdict | None) -> Text:
    if verdict is None:
        return Text("-", "dim")
    return Text(str(verdict), _STYLES.get(verdict.status, "dim"))
