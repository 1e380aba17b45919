"""`optest.judge`."""

import hashlib
import os
import shlex
import threading
import warnings
from pathlib import Path
from typing import Any

from .record import PRECEDENCE, Judgement, Options
from .sources import Source, require_problem, require_solution

_ONE_AT_A_TIME = threading.Lock()  # torch's random state and default dtype belong to the process


def judge(
    problem: str | os.PathLike[str], solution: str | os.PathLike[str], **options: Any
) -> Judgement:
    """The verdict on a solution to a KernelBench problem, given the paths of the two files.

    The result is a dict, whose "verdict" is "right", "fragile", "wrong" or "unjudged". The options
    are those of `optest judge`: allow_framework, grad, seed, timeout, budget and memory. The
    solution runs in a child process, which is no security sandbox.
    """
    sources = Source.read(Path(problem)), Source.read(Path(solution))
    require_problem(sources[0])
    require_solution(sources[1])
    return judged(*sources, Options(**options))


def judged(problem: Source, solution: Source, options: Options) -> Judgement:
    import torch  # after the files have been checked, since it takes seconds

    from .examination import Examination

    emulated = not (torch.version.cuda and torch.cuda.device_count())
    examination = Examination(problem, solution, options, emulated)
    with (
        _ONE_AT_A_TIME,
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        examination.run()
    reasons = sorted(examination.reasons, key=lambda each: PRECEDENCE.index(each["verdict"]))
    sizes = {name: new for name, (_, new) in examination.changes.items()}
    files = [f"./{x.path}" if x.path.startswith("-") else x.path for x in (problem, solution)]
    return Judgement(
        problem=problem.path,
        solution=solution.path,
        verdict=reasons[0]["verdict"] if reasons else "right",
        place="cuda_emulated" if emulated else "cuda",
        sizes={name: list(x) if isinstance(x, tuple) else x for name, x in sizes.items()},
        reasons=reasons,
        notes=examination.notes,
        replay=shlex.join(["optest", "judge", *files, *options.arguments()]),
        digest=digest(problem, solution, options),
    )


def digest(problem: Source, solution: Source, options: Options) -> str:
    return hashlib.sha256(ascii((problem.text, solution.text, options)).encode()).hexdigest()
