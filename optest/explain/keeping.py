"""Saves a failing case, and words the command that replays it."""

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from optest.files import write_atomically

from .saved_case import SavedCase, to_bytes

FOLDER_VARIABLE = "OPTEST_FAILURES"  # empty: nothing is shrunk or saved
_DEFAULT_FOLDER = ".optest/failures"
_paused = ContextVar("paused", default=False)


def is_on() -> bool:
    return not _paused.get() and os.environ.get(FOLDER_VARIABLE) != ""


@contextmanager
def paused() -> Iterator[None]:
    token = _paused.set(True)
    try:
        yield
    finally:
        _paused.reset(token)


def keep(case: SavedCase, options: list[str] | None) -> str:
    """Save the case. Returns the line that says how to replay it with these options."""
    try:
        path = str(_save(case))
    except (OSError, TypeError, ValueError) as error:  # the failure matters more than its file
        return f"The case was not saved: {error}"
    if options is None:
        return (
            f"Saved: {path} (to replay it, name top-level functions with --kernel FILE:NAME and"
            " --reference FILE:NAME)"
        )
    return f"Replay: {shlex.join(['optest', 'replay', path, *options])}"


def options_loading(registered: Sequence[Callable[..., Any]]) -> list[str]:
    """`registered` are the user's functions, whose modules the replay must load first."""
    sources = dict.fromkeys(filter(None, map(_source, registered)))
    return [word for source in sources for word in ("--load", source)]


def options_naming(kernel: Callable[..., Any], reference: Callable[..., Any]) -> list[str] | None:
    options = ["--kernel", _address(kernel), "--reference", _address(reference)]
    return [word for word in options if word] if all(options) else None


def _save(case: SavedCase) -> Path:
    """Named by content, so that no case replaces another and a rerun adds no file."""
    content = to_bytes(case)
    folder = Path(os.environ.get(FOLDER_VARIABLE, _DEFAULT_FOLDER)).absolute()
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    path = folder / f"{case.op or 'check'}-{hashlib.sha256(content).hexdigest()[:12]}.npz"
    write_atomically(path, content)
    return path


def _source(function: Callable[..., Any]) -> str | None:
    """What `--load` takes to import the module that defines `function`."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module is None or not getattr(module, "__file__", None):
        return None
    path = Path(str(module.__file__))
    in_package = path.with_name("__init__.py").exists() and module.__name__ != "__main__"
    return module.__name__ if in_package else str(path)


def _address(function: Callable[..., Any]) -> str | None:
    """SOURCE:NAME, for a function that its module holds under its own name."""
    source, name = _source(function), getattr(function, "__name__", "")
    if source and getattr(sys.modules[function.__module__], name, None) is function:
        return f"{source}:{name}"
    return None
