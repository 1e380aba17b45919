"""Finds and loads libdnnl, calls into it, and keeps its OpenMP threads safe across a fork."""

import contextlib
import ctypes
import functools
import weakref
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ...core import forks
from ...core.errors import UnsupportedError
from .constants import CPU_ENGINE, Status

_WHEEL = "onednn-cpu-gomp"
_FILE = "libdnnl.so.3"


@functools.cache
def missing() -> str | None:
    """Why oneDNN cannot be used here, and how to get it; None when it can."""
    try:
        dnnl()
    except metadata.PackageNotFoundError:
        return f"oneDNN is not installed: pip install {_WHEEL} (Linux on x86-64 only)"
    except OSError as error:
        return (
            f"oneDNN does not load ({error}): it needs an intact {_WHEEL} wheel and the system's"
            " OpenMP runtime (apt install libgomp1)"
        )
    return None


@functools.cache
def dnnl() -> ctypes.CDLL:
    # The wheel puts the library in <prefix>/lib, outside site-packages and the loader's path.
    paths = [file.locate() for file in metadata.files(_WHEEL) or () if file.name == _FILE]
    if not paths:
        raise FileNotFoundError(f"the wheel lists no {_FILE}")
    _load_paddles_copy_first()
    library = ctypes.CDLL(str(paths[0]))
    library.dnnl_primitive_desc_query_md.restype = ctypes.c_void_p
    library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
    library.dnnl_status2str.restype = ctypes.c_char_p
    # The loader binds oneDNN to an OpenMP that is already global, such as torch's, before its own.
    process = ctypes.CDLL(None)
    openmp = process if hasattr(process, "omp_set_num_threads") else library
    vars(library).update(
        omp_get_max_threads=openmp.omp_get_max_threads,
        omp_set_num_threads=openmp.omp_set_num_threads,
    )
    return library


def _load_paddles_copy_first() -> None:
    """Paddle needs a newer library of the same name, and gets whichever was loaded first."""
    paddle = PathFinder.find_spec("paddle")
    for folder in (paddle and paddle.submodule_search_locations) or ():
        with contextlib.suppress(OSError):  # a build without oneDNN
            ctypes.CDLL(str(Path(folder, "libs", _FILE)))


def call(function: str, *arguments: Any) -> None:
    """Call dnnl_FUNCTION and turn its status into an exception."""
    status = getattr(dnnl(), f"dnnl_{function}")(*arguments)
    if status == Status.SUCCESS:
        return
    message = f"oneDNN's {function} returned '{dnnl().dnnl_status2str(status).decode()}'"
    if status in (Status.UNIMPLEMENTED, Status.INVALID_ARGUMENTS):
        # Calls are validated before they get here, so either status means a case it lacks.
        raise UnsupportedError(f"{message}: it has no kernel for this case on this CPU")
    raise (MemoryError if status == Status.OUT_OF_MEMORY else RuntimeError)(message)


class Handle(ctypes.c_void_p):
    """A oneDNN object, destroyed with its last reference."""


def create(kind: str, function: str, *arguments: Any) -> Handle:
    """The dnnl_KIND_t that dnnl_FUNCTION writes to its first parameter."""
    handle = Handle()
    with forks.postponed():  # creating a primitive locks oneDNN's cache of them
        call(function, ctypes.byref(handle), *arguments)
    destroy = getattr(dnnl(), f"dnnl_{kind}_destroy")
    # Not at exit, when a daemon thread may still be using the object.
    weakref.finalize(handle, destroy, ctypes.c_void_p(handle.value)).atexit = False
    return handle


@functools.cache
def engine() -> ctypes.c_void_p:
    """The CPU engine. It is never destroyed, since every other object points to it."""
    handle = ctypes.c_void_p()
    call("engine_create", ctypes.byref(handle), CPU_ENGINE, ctypes.c_size_t(0))
    return handle


def thread_count() -> int:
    """The threads that oneDNN will use when called from this one."""
    if forks.forked():
        # GNU OpenMP would wait for ever on the parent's workers, which a child does not have.
        dnnl().omp_set_num_threads(1)
    return int(dnnl().omp_get_max_threads())
