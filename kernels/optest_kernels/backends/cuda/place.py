"""The place `cuda`. CuPy is imported only once a driver is known to exist."""

import ctypes
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from ...core import cuda_recording, nvrtc
from ...core.cuda_launch import Function, LaunchingPlace
from ...core.cuda_program import Program
from ...core.dtypes import BFLOAT16, FLOAT16, MINIFLOATS, Array, DType, Shape, carrier, is_floating
from ...core.errors import UnsupportedError
from .function import DeviceFunction

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OLDEST_CAPABILITY = {FLOAT16: 53, BFLOAT16: 80}  # that has arithmetic in the dtype

# The errors after which, says driver_types.h, all further CUDA work in the process fails.
# The driver gives them the same numbers.
STICKY_ERRORS = {
    214: "cudaErrorECCUncorrectable",
    700: "cudaErrorIllegalAddress",
    702: "cudaErrorLaunchTimeout",
    710: "cudaErrorAssert",
    714: "cudaErrorHardwareStackError",
    715: "cudaErrorIllegalInstruction",
    716: "cudaErrorMisalignedAddress",
    717: "cudaErrorInvalidAddressSpace",
    718: "cudaErrorInvalidPc",
    719: "cudaErrorLaunchFailure",
}


def lacks_dtype(capability: int, dtype: DType) -> str | None:
    if capability >= (oldest := _OLDEST_CAPABILITY.get(dtype, 0)):
        return None
    return f"{dtype} needs a GPU of sm_{oldest} or newer, and this one is sm_{capability}"


def single_device(devices: Sequence[int]) -> int:
    if len(distinct := sorted(set(devices))) > 1:
        raise ValueError(
            f"the arrays are on different GPUs ({', '.join(map(str, distinct))}); copy them to one"
        )
    return distinct[0]


class CudaPlace(LaunchingPlace):
    name = "cuda"

    def missing(self) -> str | None:
        return _not_installed()

    def fault(self) -> str | None:
        """Wait for queued work, then name the error that has poisoned the context, if one has.

        A poisoned GPU is not `missing`: tests skip on a missing device, and must fail on this one.
        """
        return STICKY_ERRORS.get(_context_status())

    def generation(self) -> str | None:
        return None if _not_installed() else f"sm_{_capability(_device())}"

    def unsupported(self, op: str | None, dtype: DType) -> str | None:
        return _not_installed() or lacks_dtype(_capability(_device()), dtype)

    def owns(self, array: object) -> bool:
        cupy = sys.modules.get("cupy")  # if it was never imported, this is no array of its
        return isinstance(array, getattr(cupy, "ndarray", ()))

    def function(self, program: Program, kernel: str) -> Function:
        if reason := _not_installed():
            raise UnsupportedError(reason)
        return _function(program, kernel, _device())

    def describe(self) -> str:  # pragma: needs a device
        name = _cupy().cuda.runtime.getDeviceProperties(_device())["name"].decode()
        return f"{name} ({self.generation()})"

    def device_count(self) -> int:  # pragma: needs a device
        return int(_cupy().cuda.runtime.getDeviceCount())

    def use_device(self, index: int) -> None:  # pragma: needs a device
        _cupy().cuda.Device(index).use()

    def multiprocessors(self) -> int:
        return _multiprocessors(_device())

    def synchronize(self) -> None:
        _cupy().cuda.runtime.deviceSynchronize()

    def activate(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        # An empty array holds no memory, so it is at home on any device.
        devices = [array.device.id for array in arrays if array.size] or [_device()]
        device: AbstractContextManager[Any] = _cupy().cuda.Device(single_device(devices))
        return device

    def current_queue(self) -> tuple[int, int]:
        cuda = _cupy().cuda
        device = cuda.runtime.getDevice()
        return device, cuda.get_current_stream(device).ptr

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        sent = _cupy().asarray(_bits(np.asarray(array, order="C"))).view(array.dtype)
        # A kernel's upload depends on its plan alone, unless `to_host` has shown it some data.
        return cuda_recording.constant(sent)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        cuda_recording.unrepeatable()
        host: np.ndarray[Any, Any] = _bits(array).get().view(array.dtype)
        return host

    def view(
        self, memory: Array, offset: int, shape: Shape, steps: Shape
    ) -> Array:  # pragma: needs a device
        start = memory.data + offset * memory.itemsize
        strides = tuple(step * memory.itemsize for step in steps)
        return _cupy().ndarray(shape, memory.dtype, start, strides)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        if dtype in MINIFLOATS:  # CuPy 14 allocates no such array, but takes a view of one
            return self.empty(shape, carrier(dtype)).view(dtype)
        return cuda_recording.allocated(_cupy().empty(shape, dtype))

    def clear(self, array: Array) -> None:
        fill, (_, stream) = _cupy().cuda.runtime.memsetAsync, self.current_queue()
        start, size = cuda_recording.pointer(array.data.ptr), array.nbytes
        if size:
            cuda_recording.queue(lambda: fill(start.value, 0, size, stream))

    def is_dense(self, array: Array) -> bool:
        if array.data.ptr % array.itemsize:  # even CuPy's copy would fault, and poison the context
            raise ValueError(f"a CuPy array of {array.dtype} is not aligned to its elements")
        return bool(array.flags.c_contiguous)

    def overlap(self, first: Array, second: Array) -> bool:
        # CuPy's may_share_memory misses two views that came through DLPack one by one.
        starts, ends = zip(*map(_cupy().byte_bounds, (first, second)), strict=True)
        return bool(max(starts) < min(ends))

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def copy(self, source: Array, target: Array) -> None:
        alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        dense = source.size and source.flags.c_contiguous and target.flags.c_contiguous
        if not (alike and dense) or self.overlap(source, target):
            cuda_recording.unrepeatable()
            _cupy().copyto(_bits(target), _bits(source))
            return
        runtime, (_, stream) = _cupy().cuda.runtime, self.current_queue()
        to, from_ = (cuda_recording.pointer(array.data.ptr) for array in (target, source))
        how = source.nbytes, runtime.memcpyDefault, stream
        cuda_recording.queue(lambda: runtime.memcpyAsync(to.value, from_.value, *how))


def _bits(array: Array) -> Array:
    """Floats as integers: CuPy's kernels flush subnormals, and some know no bfloat16."""
    return array.view(f"u{array.itemsize}") if is_floating(array.dtype) else array


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_DRIVER)
    except OSError:
        return None


@cache
def _not_installed() -> str | None:
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed: {nvrtc.INSTALL}"
    if _driver() is None:
        return f"no CUDA GPU: the NVIDIA driver ({_DRIVER}) is not installed"
    return _no_device() or nvrtc.missing()  # pragma: needs a device


def _no_device() -> str | None:  # pragma: needs a device
    try:
        _cupy().cuda.runtime.getDeviceCount()  # raises where there is none
    except (ImportError, RuntimeError) as error:
        return f"CuPy finds no usable GPU ({error}); its CUDA version must suit the driver"
    return None


def _context_status() -> int:
    """Asks the driver, which sees torch's kernels too, and starts no context where none exists."""
    driver = _driver()
    return int(driver.cuCtxSynchronize()) if driver else 0


@cache
def _cupy() -> Any:
    import cupy

    return cupy


def _device() -> int:
    return int(_cupy().cuda.runtime.getDevice())


@cache
def _capability(device: int) -> int:  # pragma: needs a device
    return int(_cupy().cuda.Device(device).compute_capability)


@cache
def _multiprocessors(device: int) -> int:  # pragma: needs a device
    return int(_cupy().cuda.Device(device).attributes["MultiProcessorCount"])


@cache
def _function(program: Program, kernel: str, device: int) -> Function:  # pragma: needs a device
    return DeviceFunction(program, kernel, f"sm_{_capability(device)}")


CUDA = CudaPlace()
