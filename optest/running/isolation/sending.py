"""Pickles a kernel for a fresh process, which must import and register what this one has."""

import ctypes
import importlib.util
import io
import pickle
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from optest.running.library import Library
from optest_kernels.core import registry
from optest_kernels.core.place import Place

from .globals_read import settings_read_by


def sent(value: Any) -> bytes:
    """Lambdas and closures go by value, and a module's own functions by name."""
    import cloudpickle  # only this path needs it

    met: list[Any] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            met.append(value)
            return _reduced(value) or super().reducer_override(value)

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    files = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if hasattr(module, "__dict__")
    }
    return pickle.dumps((files, stream.getvalue(), settings_read_by(met)))


def received(content: bytes) -> Any:
    files, pickled, settings = pickle.loads(content)
    sys.meta_path.append(_FileFinder(files))
    value = pickle.loads(pickled)
    for (module, name), setting in settings.items():
        if module in sys.modules:  # else its functions came by value, with their globals
            setattr(sys.modules[module], name, setting)
    return value


class _FileFinder:
    """Finds the modules that the parent loaded by file name, as pytest loads a test's."""

    def __init__(self, files: Mapping[str, str | None]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if file := self._files.get(name):
            return importlib.util.spec_from_file_location(name, file)
        return ModuleSpec(name, None, is_package=True) if name in self._files else None


def _reduced(value: Any) -> tuple[Any, ...] | None:
    """Recipes for what pickle refuses: a C library, its functions, their types, and a place."""
    if isinstance(value, ctypes.CDLL):
        functions = {k: v for k, v in vars(value).items() if isinstance(v, value._FuncPtr)}
        return type(value), (value._name,), functions
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        library = (value._objects or {}).get("0")
        if isinstance(library, ctypes.CDLL):
            signature = value.argtypes, value.restype, value.errcheck
            return _c_function, (type(library), library._name, value.__name__, *signature)
    if isinstance(value, type) and issubclass(value, ctypes._Pointer):
        return ctypes.POINTER, (value._type_,)
    if isinstance(value, type) and hasattr(value, "_dtype_") and issubclass(value, ctypes.c_void_p):
        parts = (getattr(value, f"_{part}_") for part in ("dtype", "ndim", "shape", "flags"))
        return np.ctypeslib.ndpointer, tuple(parts)
    if isinstance(value, Place) and not isinstance(value, Library):
        is_ours = type(value).__module__.partition(".")[0] in ("optest", "optest_kernels")
        return (registry.place, (value.name,)) if is_ours else None
    return None


def _c_function(
    loader: type[ctypes.CDLL], path: str, name: str, argtypes: Any, restype: Any, errcheck: Any
) -> Any:
    function = loader(path)[name]
    function.argtypes, function.restype = argtypes, restype
    if errcheck:
        function.errcheck = errcheck
    return function
