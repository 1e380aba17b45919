"""Folders of solutions: pairing their files, judging many at once, and the file of judgements."""

import contextlib
import json
import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from pathlib import Path

from optest.files import write_atomically

from .api import judged
from .record import Judgement, Options
from .sources import Source, require_problem

FORMAT, VERSION = "optest judgements", 1
_SOLUTION_NAME = re.compile(r"(?:level_(\d+)_)?problem_(\d+)_.*\.py")

Pair = tuple[Source, Source]


def pairs_in(problems: Path, solutions: Path) -> list[Pair]:
    """`problems` is one level's folder, or the folder that holds level1, level2 and so on."""
    found = []
    for path in solutions.glob("*.py"):
        level, number, candidates = None, 0, [problems / path.name]
        if named := _SOLUTION_NAME.fullmatch(path.name):
            level, number = named[1], int(named[2])
            folder = problems / f"level{level}"
            folder = folder if folder.is_dir() else problems
            if level and re.fullmatch(rf"level(?!{level}$)\d+", folder.resolve().name):
                raise ValueError(f"{path} is for level {level}, but the problems are {folder}")
            candidates = sorted(folder.glob(f"{number}_*.py"))
            if len(candidates) != 1:
                raise ValueError(f"{path} needs one problem {folder}/{number}_*.py")
        if candidates[0].is_file():
            found.append((level or "", number, path, candidates[0]))
    if not found:
        raise ValueError(
            f"{solutions} has no file named as level_1_problem_19_sample_0_kernel.py is, nor as a"
            f" problem in {problems} is. The problems come first"
        )
    pairs = [(Source.read(problem), Source.read(path)) for *_, path, problem in sorted(found)]
    for problem, _ in pairs:
        require_problem(problem)
    return pairs


def judgements(
    pairs: Sequence[Pair], options: Options, jobs: int, scheduler: str | None
) -> Iterator[Judgement]:
    """In the order in which they finish."""
    with _executor(jobs, scheduler) as executor:
        futures = [executor.submit(judged, *pair, options) for pair in pairs]
        try:
            for future in as_completed(futures):
                yield future.result()
        except BrokenExecutor:
            raise OSError("a worker was killed; the same command goes on from here") from None
        finally:
            for future in futures:
                future.cancel()


@contextlib.contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(jobs, context, _end_with_parent) as pool:
            yield pool
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler needs Dask: pip install '.[dask]' in optest's checkout"
        ) from None
    with Client(scheduler, set_as_default=False) as client:
        yield client.get_executor(pure=False)


def _end_with_parent() -> None:
    """A worker would otherwise survive Ctrl-C to start its next pair, and outlive a kill."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def load(path: Path) -> list[Judgement]:
    """Refuses any other file, so that it is not overwritten."""
    if not path.exists():
        return []
    try:
        content = json.loads(path.read_bytes())
        if (content["format"], content["version"]) == (FORMAT, VERSION):
            return [Judgement(**each) for each in content["judgements"] if each["digest"]]  # type: ignore[typeddict-item]
    except (ValueError, LookupError, TypeError):
        pass
    raise ValueError(f"{path} exists, and is not a version {VERSION} file of {FORMAT}")


def save(path: Path, saved: Iterable[Judgement]) -> None:
    content = {"format": FORMAT, "version": VERSION, "judgements": list(saved)}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(content, indent=1).encode())
