"""`optest judge`: the verdict on one generated kernel, or on a folder of them."""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from optest.frontends.judge import batch
from optest.frontends.judge.api import digest, judge
from optest.frontends.judge.record import PRECEDENCE, Judgement, Options

WRONG, UNJUDGED, INTERRUPTED = 1, 2, 130  # exit statuses
_DEFAULT_FILE = Path(".optest/judgements.json")
_PLACES = {"cuda": "on a GPU", "cuda_emulated": "in the emulator"}


def run(arguments: argparse.Namespace) -> int:
    given = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
    options = Options(**{name: value for name, value in given.items() if value is not None})
    if arguments.jobs < 1:
        raise ValueError(f"-j must be at least 1, not {arguments.jobs}")
    folders = arguments.problem.is_dir(), arguments.solution.is_dir()
    if any(folders) and not all(folders):
        raise ValueError(
            f"{arguments.problem} and {arguments.solution} must be two files or two folders"
        )
    try:
        judged = _folders(arguments, options) if all(folders) else [_files(arguments, options)]
    except KeyboardInterrupt:
        print("Interrupted." + " The same command goes on from here." * all(folders))
        return INTERRUPTED
    verdicts = {each["verdict"] for each in judged}
    if "wrong" in verdicts or (arguments.strict and "fragile" in verdicts):
        return WRONG
    return UNJUDGED if "unjudged" in verdicts else 0


def _files(arguments: argparse.Namespace, options: Options) -> Judgement:
    if arguments.scheduler:
        raise ValueError("--scheduler takes two folders")
    saved = batch.load(arguments.json) if arguments.json else []
    judgement = judge(arguments.problem, arguments.solution, **vars(options))
    _show(*_described(judgement))
    if arguments.json:
        others = (each for each in saved if _key(each) != _key(judgement))
        batch.save(arguments.json, [judgement, *others])
    return judgement


def _folders(arguments: argparse.Namespace, options: Options) -> list[Judgement]:
    path = arguments.json or _DEFAULT_FILE
    pairs = {
        (p.path, s.path): (p, s) for p, s in batch.pairs_in(arguments.problem, arguments.solution)
    }
    saved = {_key(each): each for each in batch.load(path)}
    batch.save(path, saved.values())  # a path that cannot be written shows before any work
    due = [
        pair
        for key, pair in pairs.items()
        if key not in saved or saved[key]["digest"] != digest(*pair, options)
    ]
    _show(f"{len(due)} to judge; {len(pairs) - len(due)} already in {path}")
    console = Console()
    coming = batch.judgements(due, options, arguments.jobs, arguments.scheduler)
    for judgement in track(
        coming, "", len(due), console=console, transient=True, disable=not console.is_interactive
    ):
        saved[_key(judgement)] = judgement
        batch.save(path, saved.values())
        _show(f"{judgement['verdict']:9} {judgement['solution']}")
    judged = [saved[key] for key in pairs]
    _show("", *_table(judged), "", f"The reasons are in {path}")
    return judged


def _key(judgement: Judgement) -> tuple[str, str]:
    return judgement["problem"], judgement["solution"]


def _described(judgement: Judgement) -> Iterator[str]:
    yield f"{judgement['verdict']}: {judgement['solution']}, {_PLACES[judgement['place']]}"
    sizes = ", ".join(f"{name}={value}" for name, value in judgement["sizes"].items())
    yield f"Sizes: {sizes or 'as in the problem'}"
    for each in judgement["reasons"]:
        headline, *details = each["message"].split("\n")
        yield f"{each['verdict']}, {each['kind']}: {headline}"
        yield from (f"    {line}" for line in details)
        if each["call"]:
            yield f"    Fails on {each['call']}"
    yield from judgement["notes"]
    if judgement["reasons"]:
        yield f"Replay: {judgement['replay']}"


def _table(judged: Collection[Judgement]) -> Iterator[str]:
    """Each solution counts once, under its first reason."""
    for verdict in PRECEDENCE:
        chosen = [each for each in judged if each["verdict"] == verdict]
        yield f"{verdict:22}{len(chosen):6}"
        kinds = Counter(each["reasons"][0]["kind"] for each in chosen if each["reasons"])
        yield from (f"  {kind:20}{count:6}" for kind, count in kinds.most_common())
    places = sorted({_PLACES[each["place"]] for each in judged})
    yield f"{len(judged)} judged {' and '.join(places)}"


def _show(*lines: str) -> None:
    """A solution's text may hold a terminal's control codes, so those are spelt out."""
    for line in lines:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)
