"""The `optest` command."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from .loading import load_source

USAGE_ERROR = 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, extra = parser.parse_known_args(arguments)
    if extra and options.command != "verify":
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    options.extra = extra
    for source in getattr(options, "load", ()):
        try:
            load_source(source)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [
                frame.lineno for frame in frames if frame.filename == str(Path(source).resolve())
            ]
            where = f"{source}, line {lines[-1]}" if lines else source
            return _refuse(f"--load {where}: {type(error).__name__}: {error}")
    try:
        return int(importlib.import_module(f"optest.commands.{options.command}").run(options))
    except (ImportError, OSError, ValueError) as error:
        return _refuse(str(error))


def _refuse(message: str) -> int:
    print(f"optest: error: {message}", file=sys.stderr)
    return USAGE_ERROR


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="optest", description="Check every variant of a kernel.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, *, loads: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if loads:
            added.add_argument(
                "--load",
                action="append",
                default=[],
                metavar="FILE",
                help="import this file or module first, to register its kernels",
            )
        return added

    verify = command("verify", "run the shipped cases on every variant and print the matrix")
    verify.usage = "optest verify [OP ...] [--load FILE] [pytest options]"

    listing = command("list", "show operators, variants and places, and why any is missing")
    listing.add_argument("ops", nargs="*", metavar="OP")

    bench = command("bench", "check, then time, each variant beside a memory copy and the peers")
    bench.add_argument("ops", nargs="*", metavar="OP")
    bench.add_argument(
        "-k", default="", metavar="WORDS", help="only rows that have all these words"
    )
    bench.add_argument("--markdown", action="store_true", help="print Markdown tables")

    report = command("report", "merge JSON reports into one matrix", loads=False)
    report.add_argument("files", nargs="+", type=Path, metavar="FILE")
    report.add_argument("--markdown", action="store_true", help="print Markdown")

    emulate = command("emulate", "build a CUDA program and run it in the emulator", loads=False)
    emulate.usage = "optest emulate FILE.cu [more files and nvcc options] [-- ARGUMENTS]"
    emulate.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    judge = command("judge", "give the verdict on a solution to a KernelBench problem", loads=False)
    for name in "problem", "solution":
        judge.add_argument(name, type=Path, metavar=name.upper(), help="a file, or a folder")
    for flag, text in {
        "--strict": "exit with 1 for a fragile solution too",
        "--allow-framework": "accept a solution with no kernel of its own",
        "--grad": "check gradients too",
    }.items():
        judge.add_argument(flag, action="store_true", help=text)
    judge.add_argument("--json", type=Path, metavar="FILE", help="save the judgements here")
    judge.add_argument("--seed", type=int, help="of every random choice")
    judge.add_argument("--timeout", type=float, metavar="SECONDS", help="for one call or build")
    judge.add_argument("--budget", type=float, metavar="SECONDS", help="for one round of probes")
    judge.add_argument("--memory", type=float, metavar="GIB", help="that a solution may allocate")
    judge.add_argument("-j", "--jobs", type=int, default=1, metavar="N", help="judge N at once")
    judge.add_argument("--scheduler", metavar="ADDRESS", help="judge on this Dask cluster")

    replay = command("replay", "run a saved failing case again")
    replay.add_argument("file", type=Path, metavar="FILE")
    for role in "kernel", "reference":
        replay.add_argument(
            f"--{role}", metavar="FILE:NAME", help=f"the {role} of a case that optest.check saved"
        )
    return parser
