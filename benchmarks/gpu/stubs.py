"""Lets the place `cuda` run with no driver: CuPy's arrays are real, and every C call is empty."""

import contextlib
import ctypes
import itertools
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import cupy
from cupy_backends.cuda import libs

from optest_kernels.backends.cuda import place
from optest_kernels.backends.cudnn import calls, library
from optest_kernels.core import cuda_replay, registry
from optest_kernels.ops.conv2d import cudnn as conv2d
from optest_kernels.ops.matmul import cublas

_BACKENDS = "optest_kernels.backends"
_FAR_APART = 2**32  # bytes between the addresses handed out, which nothing dereferences
_ADDRESSES = 4096  # more than the arrays that are alive at once


def _nothing(*arguments: Any, **keywords: Any) -> int:
    return 0


class Stream(contextlib.nullcontext):
    """A stream, a device and a graph, none of which does anything."""

    ptr = 0
    use = begin_capture = is_capturing = launch = _nothing

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def end_capture(self) -> Any:
        return self


class Cublas:
    """CuPy's module of that name, which cannot even be imported without cuBLAS."""

    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_POINTER_MODE_HOST = 0, 1, 0
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT = 68, 70, -1
    getMathMode = setMathMode = getPointerMode = setPointerMode = gemmStridedBatchedEx = _nothing


def pointer_to(address: int, size: int, owner: Any = None) -> Any:
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device_id=0), 0)


def _cudnn_function(name: str, real: Any = library._function) -> Any:
    """The real function if it needs no GPU. Else ctypes converts the arguments and calls libc."""
    parameters = library.parameters(name)
    if "handle" not in parameters:
        return real(name)
    returns_zero = ("pthread_mutexattr_destroy", ctypes.CDLL(None))
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters.values())(returns_zero)


@contextlib.contextmanager
def stubbed(replacements: Mapping[str, Any] = {}) -> Iterator[None]:
    """`replacements` go by dotted name, and take the place of the stubs."""
    pointers = itertools.cycle([pointer_to(_FAR_APART * (i + 1), 0) for i in range(_ADDRESSES)])
    pool = types.SimpleNamespace(malloc=lambda size: next(pointers))
    stream, kernel = Stream(), types.SimpleNamespace(kernel=Stream)
    module = types.SimpleNamespace(get_function=lambda symbol: kernel)
    runtime = ("getDevice", "deviceSynchronize", "memcpyAsync", "memsetAsync")
    stubs = {
        **{f"cupy.cuda.runtime.{name}": _nothing for name in runtime},
        "cupy.cuda.device.get_cublas_handle": _nothing,
        "cupy.cuda.driver.launchKernel": _nothing,
        "cupy.cuda.get_current_stream": lambda device=0: stream,
        "cupy.cuda.Device": Stream,
        "cupy.cuda.Stream": Stream,
        "cupy.cuda.MemoryPool": lambda: pool,
        "cupy.RawModule": lambda path: module,
        "cupy.asarray": lambda host: cupy.empty(host.shape, host.dtype),
        "cupy.ndarray.copy": lambda array, order="C": cupy.empty(array.shape, array.dtype),
        f"{_BACKENDS}.cuda.place._not_installed": lambda: None,
        f"{_BACKENDS}.cuda.place._capability": lambda device: 90,
        f"{_BACKENDS}.cuda.place._multiprocessors": lambda device: 132,  # an H100's
        f"{_BACKENDS}.cudnn.library._function": _cudnn_function,
        **replacements,
    }
    with contextlib.ExitStack() as patches:
        for cached in place._function, cublas._missing, conv2d._algorithm:
            cached.cache_clear()
            patches.callback(cached.cache_clear)
        for name, stub in stubs.items():
            patches.enter_context(mock.patch(name, stub))
        patches.enter_context(mock.patch.dict(vars(libs), cublas=Cublas))
        patches.enter_context(mock.patch.object(cuda_replay, "_tables", cuda_replay._Tables()))
        patches.enter_context(cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc))
        patches.enter_context(mock.patch.object(calls, "_per_thread", threading.local()))
        patches.enter_context(registry.scope())  # so that dispatch forgets what it could run
        yield
