"""`optest report`: merges the JSON reports of several jobs into one matrix."""

import argparse
import shutil
import sys

from optest.report import markdown, storage, terminal
from optest.report.matrix import Matrix


def run(options: argparse.Namespace) -> int:
    reports = [storage.read(path) for path in options.files]
    matrix = Matrix.of(
        (item for report in reports for item in report.items),
        {cell for report in reports for cell in report.registered},
    )
    matrix.incomplete = [
        f"{path}: {report.incomplete}"
        for path, report in zip(options.files, reports, strict=True)
        if report.incomplete
    ]
    devices = {f"{place}: {text}" for report in reports for place, text in report.devices.items()}
    if devices:
        matrix.notes["Devices"] = sorted(devices)
    if options.markdown:
        text = markdown.render(matrix)
    else:
        text = terminal.render(
            matrix, width=shutil.get_terminal_size()[0], color=sys.stdout.isatty()
        )
    sys.stdout.write(text)
    return 0
