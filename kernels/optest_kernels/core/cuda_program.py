"""CUDA source as a compiler gets it, and the disk cache of what compilers make of it."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CACHE_VARIABLE = "OPTEST_CACHE_DIR"
_CACHE_FORMAT = 2  # part of every key, so a new layout never reads an old one
_CHECKSUMS = "checksums.json"  # in each entry: the SHA-256 of every file that was built
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
_MACRO_OPTION = re.compile(r"(?:-([DU])|--(d)efine-macro[= ]|--(u)ndefine-macro[= ])\s*(.+)")


class CompileError(ValueError):
    """The compiler refused the source; the message holds its log."""


class Macro(NamedTuple):
    name: str
    directive: str  # the line of source that has the same effect as its option


@dataclass(frozen=True)
class Program:
    code: str
    filename: str  # for messages; no such file need exist
    kernels: tuple[str, ...]  # name expressions that are worth compiling together
    include_dirs: tuple[Path, ...] = ()
    options: tuple[str, ...] = ()  # NVRTC's

    def macros(self) -> list[Macro]:
        """What the -D and -U options say, in order."""
        macros = []
        for option in filter(None, map(_MACRO_OPTION.fullmatch, self.options)):
            head, equals, value = option[4].partition("=")
            defines = (option[1] or option[2] or option[3]).upper() == "D"
            directive = f"#define {head} {value if equals else 1}" if defines else f"#undef {head}"
            macros.append(Macro(head.partition("(")[0], directive))
        return macros

    def fingerprint(self) -> list[str]:
        """Everything of the program's own that decides what it compiles to."""
        headers: dict[Path, str] = {}
        pending = [(self.code, self.include_dirs)]
        while pending:
            text, folders = pending.pop()
            for name in _INCLUDE.findall(text):
                for path in ((folder / name).resolve() for folder in folders):
                    if path not in headers and path.is_file():
                        headers[path] = path.read_text("utf-8", "replace")
                        pending.append((headers[path], (path.parent, *self.include_dirs)))
        return [repr(self), *headers.values()]


def cache_entry(kind: str, key: Iterable[str]) -> Path:
    """The folder for what `key` compiles to, which exists only once it is complete."""
    root = Path(os.environ.get(CACHE_VARIABLE) or _default_cache()).absolute() / kind
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot cache compiled code ({error}); set {CACHE_VARIABLE}") from error
    return root / hashlib.sha256(repr([_CACHE_FORMAT, *key]).encode()).hexdigest()[:32]


def _default_cache() -> Path:
    """The user's cache; for a user with no writable home, one that lasts as long as the process."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optest"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(_temporary_cache().name)


@functools.cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="optest-")


def fill(entry: Path, build: Callable[[Path], None]) -> Path:
    """Build an absent or damaged entry. It is renamed into place, so none is seen half built."""
    if is_intact(entry):
        return entry
    scratch = Path(tempfile.mkdtemp(dir=entry.parent, prefix="building-"))
    try:
        build(scratch)
        files = [path for path in scratch.rglob("*") if path.is_file()]
        checksums = {str(path.relative_to(scratch)): _checksum(path) for path in files}
        (scratch / _CHECKSUMS).write_text(json.dumps(checksums), "utf-8")
        if entry.exists() and not is_intact(entry):
            shutil.rmtree(entry, ignore_errors=True)
        scratch.rename(entry)
    except OSError:
        if not is_intact(entry):  # else another process finished the same work first
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return entry


def is_intact(entry: Path) -> bool:
    """Whether the entry exists and its files are as they were built."""
    try:
        checksums = json.loads((entry / _CHECKSUMS).read_text("utf-8"))
        return all(_checksum(entry / name) == checksum for name, checksum in checksums.items())
    except (OSError, ValueError):
        return False


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
