"""torch's `load_inline` and `load`, building for the emulator."""

import contextlib
import ctypes
import inspect
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

from optest_kernels.core.cuda_program import CompileError
from optest_kernels.core.errors import UnsupportedError

from . import building
from .runtime import RUNTIME


def installed() -> contextlib.AbstractContextManager[Any]:
    """Both end in one private function, so this reaches code that has imported them already."""
    real = cpp_extension._jit_compile

    def jit_compile(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        if not any(str(source).endswith(".cu") for source in given["sources"]):
            return real(*args, **kwargs)
        return load(**given)

    return mock.patch.object(cpp_extension, "_jit_compile", jit_compile)


def load(
    name: str,
    sources: Sequence[str],
    extra_cflags: Sequence[str] | None,
    extra_cuda_cflags: Sequence[str] | None,
    extra_include_paths: Sequence[str] | None,
    is_python_module: bool,
    **_: Any,
) -> ModuleType:
    __tracebackhide__ = True
    if not is_python_module:
        raise UnsupportedError(f"{name}: the CUDA emulator builds only Python modules")
    common = [f"-DTORCH_EXTENSION_NAME={name}"]
    common += [f"-I{folder}" for folder in extra_include_paths or ()]
    # torch hands its flags to a shell, so one string may hold several.
    cuda_flags, cpp_flags = (
        shlex.split(" ".join(f or ())) for f in (extra_cuda_cflags, extra_cflags)
    )
    library = building.load_library(
        [Path(source) for source in sources],
        [*common, *cpp_extension.COMMON_NVCC_FLAGS, *cuda_flags],
        [*common, *cpp_flags],
        with_torch=True,
    )
    if not hasattr(library, "optest_define"):
        raise CompileError(f"{name} has no PYBIND11_MODULE; give load_inline its `functions`")
    module = ModuleType(name)
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("optest_define", library))(module)
    return module


def as_tensor(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"the extension needs a tensor, but got {type(value).__name__}")
    return value


def define(
    module: ModuleType, name: str, native: Callable[..., Any], count: int, extras: Sequence[Any]
) -> None:
    """pybind11's `def`. An extra is None for a docstring, or a parameter's name and its default."""
    kind = inspect.Parameter
    parameters = [
        kind(label, kind.POSITIONAL_OR_KEYWORD, default=(*default, kind.empty)[0])
        for label, *default in filter(None, extras)
    ]
    signature = inspect.Signature(
        parameters or [kind(f"arg{n}", kind.POSITIONAL_ONLY) for n in range(count)]
    )

    def function(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        with RUNTIME.lending():
            return native(*bound.args)

    function.__name__ = function.__qualname__ = name
    vars(function)["__signature__"] = signature
    setattr(module, name, function)
