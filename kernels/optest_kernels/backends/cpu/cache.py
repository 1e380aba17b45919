"""Compiles a function for given types, through Numba's disk cache with three faults mended.

Numba notices edits to a function's own file only, so a changed helper leaves stale code. Its
specialisations share an index, so processes that save at once can swap each other's code. And it
runs whatever machine code a damaged file holds. Here each specialisation has its own file, which
is named after everything that went into it and starts with a checksum.
"""

import contextlib
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def compile_cached(function: Callable[..., Any], kinds: tuple[Any, ...], **options: Any) -> Any:
    """Numba's compile result for `function` with arguments of these types."""
    dispatcher = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, not even the user's cache
        dispatcher._cache = _Cache(function)
    dispatcher.compile(kinds)
    (result,) = dispatcher.overloads.values()
    return result


@functools.cache
def source_digest(path: str) -> str:
    """Of the file as first seen. Ask on import, so that a later edit cannot label older code."""
    return _digest(Path(path).read_bytes()) if Path(path).is_file() else path


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


_BACKEND = [source_digest(str(path)) for path in sorted(Path(__file__).parent.glob("*.py"))]


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """The source files and global constants that a function reaches."""
    seen.add(function)
    yield source_digest(function.__code__.co_filename)
    for name in _names(function.__code__):
        value = function.__globals__.get(name)
        if inspect.ismodule(value):
            reached = [vars(value).get(attribute) for attribute in _names(function.__code__)]
        else:
            reached = [value]
        for each in reached:
            each = getattr(each, "__wrapped__", each)
            if isinstance(each, int | float | str | tuple | np.generic):
                yield repr(each)
            elif inspect.isfunction(each) and each not in seen and not _is_backend(each):
                yield from _ingredients(each, seen)


def _is_backend(function: Any) -> bool:
    return Path(function.__code__.co_filename).parent == Path(__file__).parent


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        version = _digest([numba.__version__, _BACKEND, *_ingredients(function, set())])
        self._cache_file = _Files(Path(self.cache_path), name, version)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next start, not this call
            super().save_overload(signature, result)


class _Files:
    def __init__(self, folder: Path, name: str, version: str) -> None:
        self.folder, self.name, self.version = folder, name, version

    def load(self, key: Any) -> Any:
        """None if the file is absent or damaged, which makes Numba compile and save again."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(pickled) if hashlib.sha256(pickled).digest() == checksum else None

    def save(self, key: Any, data: Any) -> None:
        for path in self.folder.glob(f"{self._stem(key)}-*.nb[ic]"):
            path.unlink(missing_ok=True)
        # A process that reads the file half written finds the checksum wrong, so needs no lock.
        pickled = serialize.dumps(data)
        self._path(key).write_bytes(hashlib.sha256(pickled).digest() + pickled)

    def _stem(self, key: Any) -> str:
        kinds, target, _ = key
        fields = [getattr(kind, "fields", None) for kind in kinds]
        return f"{self.name}-{_digest((kinds, fields, target, sys.implementation.cache_tag))}"

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self._stem(key)}-{self.version}.nbc"
