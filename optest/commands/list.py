"""`optest list`: operators, variants and places, with why each missing one is missing."""

import argparse
import itertools

from rich.console import Console
from rich.table import Table

from optest_kernels.core import registry
from optest_kernels.core.dtypes import FLOATS, STANDARD_DTYPES, DType
from optest_kernels.core.op import Op

_COLUMNS = 120  # when the output is a file or a pipe


def run(options: argparse.Namespace) -> int:
    ops = [registry.op(name) for name in options.ops] or registry.ops()
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _COLUMNS
    table = Table("operator", "place", "library", "dtypes", "gradient", "here", box=None)
    missing: dict[str, None] = {}
    for op in ops:
        for row, reasons in _rows(op):
            table.add_row(*row)
            missing |= dict.fromkeys(reasons)
    console.print(table, "\nPlaces:")
    for place in map(registry.place, registry.place_names()):
        reason = place.missing()
        state = f"missing: {reason}" if reason else f"present: {place.describe()}"
        console.print(f"  {place.name}: {state}", soft_wrap=True)
    if missing:
        console.print("\nAlso missing:", *missing, sep="\n  ", soft_wrap=True)
    return 0


def _rows(op: Op) -> list[tuple[list[str], list[str]]]:
    """A row per place and library, with what it lacks apart from its place."""
    rows = []
    differentiable = set(registry.variants(op, backward=True))
    for (place, library), group in itertools.groupby(registry.variants(op), lambda v: v[:2]):
        variants = list(group)
        reasons = [registry.why_unavailable(op, variant) for variant in variants]
        here = "no" if all(reasons) else "partly" if any(reasons) else "yes"
        gradient = "yes" if differentiable.intersection(variants) else "no"
        row = [op.name, place, library, _dtypes([v.dtype for v in variants]), gradient, here]
        kernel = registry.find_kernel(op, variants[0])
        reasons.append(kernel.missing() if kernel and kernel.missing else None)
        own = [text for text in reasons if text and text != registry.place(place).missing()]
        rows.append((row, [f"{library}: {text}" for text in own]))
    return rows or [([op.name, "-", "-", "no kernel", "no", "no"], [])]


def _dtypes(dtypes: list[DType]) -> str:
    if set(STANDARD_DTYPES) <= set(dtypes):
        named = [dtype for dtype in dtypes if dtype in FLOATS or dtype not in STANDARD_DTYPES]
        return f"{' '.join(dtype.name for dtype in named)} bool, all integers"
    return " ".join(dtype.name for dtype in dtypes)
