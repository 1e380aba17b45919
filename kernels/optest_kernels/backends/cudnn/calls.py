"""Registers cuDNN kernels, and runs cuDNN's functions on the current device and stream."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from ...core import cuda_recording, registry
from ...core.contract import Contract
from ...core.cuda_launch import launching_place
from ...core.dtypes import FLOAT64, FLOATS, Array
from . import library
from .api import is_result
from .descriptors import Object

# cuDNN blends each result into its output by two factors, alpha and beta. It reads them from the
# host, as doubles for float64 data and as floats for all other; `run` passes the right kind.
ONE, ZERO = object(), object()
_FACTORS = {
    (factor, is_double): ctypes.pointer(
        ctypes.c_double(value) if is_double else ctypes.c_float(value)
    )
    for factor, value in ((ONE, 1), (ZERO, 0))
    for is_double in (False, True)
}
# cuDNN needs 4 bytes even of 16-bit data, and 16 for tensor cores. A view may have neither.
_ALIGNMENT = 16
_per_thread = threading.local()  # a handle may be used by one thread at a time


def cudnn_kernel(
    op: str, *, backward: bool = False, rounds_midway: bool = False, takes_packed: bool = False
) -> Callable[[registry.F], registry.F]:
    """`rounds_midway` declares that an intermediate result is stored in the data's dtype."""

    def register(function: registry.F) -> registry.F:
        for dtype in FLOATS:
            narrow = dtype if rounds_midway and dtype.itemsize == 2 else None
            registry.kernel(
                op,
                place="cuda",
                library="cudnn",
                dtypes=[dtype],
                backward=backward,
                contract=Contract.of(deterministic=True, compute_dtype=narrow),
                missing=library.missing,
                takes_packed=takes_packed,
                replayable=True,
            )(function)
        return function

    return register


def run(name: str, data: Array, /, **arguments: Any) -> None:
    """Call cudnn<name> with its C parameters by name. `data` is an array of the data's dtype."""
    place = launching_place(data)
    given = {"handle": current_handle(), **arguments}
    values, staged = [], {}
    for parameter in library.parameters(name):
        value = given[parameter]
        if value is ONE or value is ZERO:
            value = _FACTORS[value, data.dtype == FLOAT64]
        elif place.is_array(value):
            if place.address(value) % _ALIGNMENT:
                value = staged[parameter] = place.empty(value.shape, value.dtype)
                place.copy(given[parameter], value)
            value = cuda_recording.pointer(place.address(value))
        values.append(value)
    cuda_recording.queue(library.bound(name, *values))
    for parameter, aligned in staged.items():
        if is_result(name, parameter):
            place.copy(aligned, given[parameter])


def query_size(name: str, *arguments: Any) -> int:
    """Call a function that takes a handle first, and writes a size through its last parameter."""
    size = ctypes.c_size_t()
    library.call(name, current_handle(), *arguments, ctypes.byref(size))
    return size.value


def current_queue() -> tuple[int, int]:
    return registry.place("cuda").current_queue()


def current_handle() -> Object:
    device, stream = current_queue()
    handles: dict[int, Object] = vars(_per_thread).setdefault("handles", {})
    if device not in handles:
        handles[device] = Object("")
    cuda_recording.queue(library.bound("SetStream", handles[device], stream))
    return handles[device]
