"""Loads libcudnn, calls into it, and turns its statuses into exceptions."""

import ctypes
import importlib.util
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from ...core.errors import UnsupportedError
from ...core.nvrtc import INSTALL
from .api import FUNCTIONS, Constant

_SONAME = "libcudnn.so.9"
_TYPES = {"": ctypes.c_void_p, "i": ctypes.c_int, "d": ctypes.c_double, "z": ctypes.c_size_t}
_CATEGORY = 1000  # a status is its category, a multiple of this, plus a detail
_MESSAGE_BYTES = 1024
# cuDNN files these under "not supported", but they must not pass for a case that may be skipped.
_INSTALLATION_FAULTS = {
    Constant.STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER: "does not suit the NVIDIA driver",
    Constant.STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART: "does not suit the CUDA runtime",
    Constant.STATUS_NOT_SUPPORTED_ARCH_MISMATCH: "does not suit this GPU's architecture",
    Constant.STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING: "cannot find a library it needs",
    Constant.STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE: "lacks one of its own libraries",
}


class CudnnError(RuntimeError):
    """cuDNN failed, for a reason other than lacking the case."""


@cache
def missing() -> str | None:
    try:
        library()
    except OSError:
        return f"cuDNN 9 ({_SONAME}) is not installed: {INSTALL}"
    return None


def wheel_folder() -> Path | None:
    """Where pip put cuDNN. cuda.pathfinder would also find it, but insists on cuBLAS."""
    spec = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    folders = map(Path, spec.submodule_search_locations or ()) if spec else ()
    return next((folder for folder in folders if (folder / "lib" / _SONAME).exists()), None)


@cache
def library() -> ctypes.CDLL:
    wheel = wheel_folder()
    loaded = ctypes.CDLL(str(wheel / "lib" / _SONAME) if wheel else _SONAME)
    loaded.cudnnGetErrorString.restype = ctypes.c_char_p
    loaded.cudnnGetLastErrorString.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    return loaded


@cache
def parameters(name: str) -> dict[str, Any]:
    """The ctypes type of each parameter of cudnn<name>, in order."""
    marked = (word.partition(":") for word in FUNCTIONS[name].split())
    return {parameter: _TYPES[mark] for parameter, _, mark in marked}


def call(name: str, *arguments: Any) -> None:
    bound(name, *arguments)()


def bound(name: str, *arguments: Any) -> Callable[[], None]:
    """`call`, to be made later and often. It holds its arguments, so descriptors stay alive."""
    function = _function(name)

    def step() -> None:
        if status := function(*arguments):
            _raise(name, status)

    return step


def _raise(name: str, status: int) -> NoReturn:
    detail = ctypes.create_string_buffer(_MESSAGE_BYTES)
    library().cudnnGetLastErrorString(detail, _MESSAGE_BYTES)
    cause = f"{library().cudnnGetErrorString(status).decode()} {detail.value.decode()}".strip()
    if fault := _INSTALLATION_FAULTS.get(status):
        raise CudnnError(f"the installed cuDNN {fault}: cudnn{name} gave {cause}")
    if status - status % _CATEGORY == Constant.STATUS_NOT_SUPPORTED:
        raise UnsupportedError(f"cuDNN does not support this case: cudnn{name} gave {cause}")
    raise CudnnError(f"cudnn{name} failed with {cause}")


@cache
def _function(name: str) -> Callable[..., int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *parameters(name).values())
    return prototype((f"cudnn{name}", library()))
