"""The matrix as Markdown, for a CI job summary."""

import html
import re

from .matrix import LEGEND, Matrix, printable

# What could start markup or end a table cell. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def render(matrix: Matrix) -> str:
    lines = ["## optest", ""]
    for why in matrix.incomplete:
        lines += [f"**This report is incomplete:** {_plain(why)}", ""]
    for header, rows in matrix.tables():
        cells = [[*labels, *(str(v or "-") for v in verdicts)] for labels, verdicts in rows]
        lines += [*table(header, cells), ""]
    lines.append(_plain(LEGEND))
    for heading, notes in matrix.notes.items():
        lines += ["", f"### {heading}", "", *(f"- {_plain(note)}" for note in notes)]
    return "\n".join(lines) + "\n"


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    return [_row(header), "|" + "---|" * len(header), *map(_row, rows)]


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(printable(text), quote=False))
