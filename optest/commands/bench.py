"""`optest bench`: prints each variant's time beside the fastest peer and a memory copy."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table

from optest.bench.measure import Row, jobs, measure
from optest.report import markdown
from optest.threads import limit_threads, thread_count
from optest_kernels.core import registry

_HEADER = ["work", "variant", "ours", "fastest peer", "ours/peer", "ours/copy"]
_COLUMNS = 160


def run(options: argparse.Namespace) -> int:
    ops = [registry.op(name) for name in options.ops] or registry.ops()
    work = [job for op in ops for job in jobs(op, options.k.split())]
    if not work:
        raise ValueError(
            "no benchmark that can run here matches; `optest list` shows the operators"
        )
    limit_threads(thread_count())
    rows: list[Row] = []
    wrong = 0
    for number, job in enumerate(work, 1):
        print(f"[{number}/{len(work)}] {job.label} {job.variants[0].dtype}", file=sys.stderr)
        try:
            rows += measure(job)
        except AssertionError as failure:
            wrong += 1
            print(f"{job.label} is wrong, so it is not timed: {failure}", file=sys.stderr)
    show(rows, as_markdown=options.markdown)
    return 1 if wrong else 0


def show(rows: Sequence[Row], *, as_markdown: bool) -> None:
    lines = [*map(_cells, rows), *_group_means(rows)]
    if as_markdown:
        print("\n".join(markdown.table(_HEADER, lines)), end="\n\n")
    else:
        table = Table(*_HEADER, box=None, pad_edge=False)
        for line in lines:
            table.add_row(*line)
        Console(width=_COLUMNS, markup=False, highlight=False, emoji=False).print(table, "")
    print(f"{thread_count()} thread(s). Every variant passed its check before it was timed.")
    if not any(row.peer_seconds for row in rows):
        print("No peer ran; install torch, onnx, onnxruntime and openvino to compare with them.")
    for label, peer in sorted({(row.job.label, peer) for row in rows for peer in row.disagreeing}):
        print(f"{label}: {peer} gives a different result, so it is left out.")


def _cells(row: Row) -> list[str]:
    peer = row.fastest_peer
    return [
        row.job.label,
        row.variant.name,
        _duration(row.seconds),
        f"{peer} {_duration(row.peer_seconds[peer])}" if peer else "-",
        f"{row.ratio:.2f}" if row.ratio else "-",
        f"{row.seconds / row.copy_seconds:.1f}",
    ]


def _group_means(rows: Sequence[Row]) -> Iterator[list[str]]:
    ratios = defaultdict(list)
    for row in rows:
        if row.job.workload.group and row.ratio:
            name = row.job.label.partition(" ")[0]
            ratios[f"{name} {row.job.workload.group}", row.variant.name].append(row.ratio)
    for (group, variant), each in ratios.items():
        mean = f"{statistics.geometric_mean(each):.2f}"
        yield [f"{group}, geometric mean of {len(each)}", variant, "", "", mean, ""]


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"
