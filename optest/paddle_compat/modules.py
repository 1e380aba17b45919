"""Makes Paddle's own module names importable, so that its test files run with no edit."""

import contextlib
import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from optest import paddle_compat
from optest.adapters import xpu

from . import paddle
from .absent import NeedsPaddle

# The modules that Paddle keeps beside its tests. All take their names from optest.paddle_compat.
_COMPANIONS = frozenset(
    {"op_test", "op_test_xpu", "get_test_cover_info", "testsuite", "decorator_helper"}
    | {"gradient_checker", "op", "utils"}
)
# Where Paddle's build lets a test find the other test files, from the test's own folder.
_SIBLING_FOLDERS = (".", "..", "../legacy_test", "../deprecated/legacy_test")


@contextlib.contextmanager
def provided() -> Iterator[None]:
    """Inside the block, importing `op_test`, a companion of it, or `paddle` gives a stand-in."""
    # The place xpu runs its kernels through the vendor's build, which must then stay importable.
    finder = _StandIns(_COMPANIONS if xpu.build_is_installed() else _COMPANIONS | {"paddle"})
    hidden, path = finder.unload(), sys.path[:]
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        finder.unload()
        sys.modules.update(hidden)
        sys.path[:] = path


def reach_siblings_of(test_file: Path) -> None:
    folders = [(test_file.parent / folder).resolve() for folder in _SIBLING_FOLDERS]
    sys.path += [str(each) for each in folders if each.is_dir() and str(each) not in sys.path]


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: frozenset[str]) -> None:
        self.packages = packages

    def provides(self, name: str) -> bool:
        return name.partition(".")[0] in self.packages

    def unload(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self.provides(name)}

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if not self.provides(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        package, *parts = module.__name__.split(".")
        if (parts or [package])[-1] in _COMPANIONS:  # older files name them from `paddle` down
            sources = [paddle_compat, NeedsPaddle(module.__name__)]
        else:
            sources = [functools.reduce(getattr, parts, paddle)]
        vars(module)["__getattr__"] = functools.partial(_first_in, sources)
        if module.__name__ == "paddle":
            # The place xpu asks this of whichever `paddle` is imported, and `core` asks the place.
            vars(module)["is_compiled_with_xpu"] = lambda: False


def _first_in(sources: list[Any], name: str) -> Any:
    for source in sources:
        if not name.startswith("__") and hasattr(source, name):
            return getattr(source, name)
    raise AttributeError(name)
