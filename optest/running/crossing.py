"""Calls a function of device arrays with NumPy arrays, so that its side effects show on the host.

The checker plants poison and guard bands around NumPy arrays and looks at them after a call. So
an argument crosses with the memory around it, and whatever the function changed is copied back.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from optest_kernels.core.dtypes import Array
from optest_kernels.core.place import Place

from .buffers import ALIGNMENT

Host: TypeAlias = np.ndarray[Any, Any]

# Bytes that cross on each side of an array: more than any guard band, yet a small view of a
# large array stays cheap.
_MARGIN = 1 << 16


def overrides(place: Place, method: str) -> bool:
    return getattr(type(place), method) is not getattr(Place, method)


def each_array(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert an argument or a result: None, one array, or a tuple or list of those."""
    if isinstance(value, tuple | list):
        items = [each_array(convert, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return None if value is None else convert(value)


def fetch(place: Place, value: Any) -> Any:
    """A NumPy copy of the place's array. Anything else is left for the checker to judge."""
    return np.array(place.to_host(value)) if place.owns(value) else value


@dataclass
class _Mirror:
    """A device array, and the bytes that it held when the host last agreed with it."""

    place: Place
    device: Array
    agreed: Host

    def copy_changes_to(self, host: Host) -> None:
        now = np.array(self.place.to_host(self.device)).reshape(host.shape)
        changed = _bits(now) != _bits(self.agreed)
        if changed.any():
            np.copyto(_unlocked(host), now, where=changed)
            self.agreed = now


class Crossing:
    """`function`, taking and returning NumPy arrays.

    `places` holds the place of each positional argument, or None for one that stays as it is.
    Results and `out` are on `home`.
    """

    def __init__(
        self, function: Callable[..., Any], home: Place, places: Sequence[Place | None] = ()
    ) -> None:
        self._function, self._home, self._places = function, home, places
        # A host array keeps its device address while it lives, or no stale cache would show.
        self._allocations: dict[int, tuple[weakref.ref[Host], Array]] = {}
        self._results: list[tuple[weakref.ref[Host], _Mirror]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts with no arrays on the device."""
        return Crossing, (self._function, self._home, self._places)

    def __call__(self, /, *arguments: Any, out: Any = None, **scalars: Any) -> Any:
        sent: list[tuple[Host, _Mirror]] = []

        def send(place: Place | None, argument: Any) -> Any:
            return each_array(lambda array: self._send(place, array, sent), argument)

        places = self._places or [self._home] * len(arguments)
        keywords = scalars if out is None else {**scalars, "out": send(self._home, out)}
        returned = self._function(*map(send, places, arguments), **keywords)
        for host, mirror in sent:
            mirror.copy_changes_to(host)
        self._refresh_earlier_results()
        return each_array(self._receive, returned)

    def _send(self, place: Place | None, array: Any, sent: list[tuple[Host, _Mirror]]) -> Array:
        if place is None or not isinstance(array, np.ndarray | np.generic):
            return array
        array = np.asarray(array)
        if overrides(place, "view") and _is_laid_out_in_elements(array):
            memory, offset = _surroundings(array)
            device = self._allocation(place, array, memory)
            steps = tuple(stride // array.itemsize for stride in array.strides)
            if (view := place.view(device, offset, array.shape, steps)) is not None:
                sent.append((memory, _Mirror(place, device, memory.copy())))
                return view
        device = place.to_device(array.copy())
        sent.append((array, _Mirror(place, device, array.copy())))
        return device

    def _allocation(self, place: Place, array: Host, memory: Host) -> Array:
        """`memory` on the device, where it was the last time that `array` crossed."""
        self._allocations = {k: v for k, v in self._allocations.items() if v[0]() is not None}
        fresh = place.to_device(memory.copy())
        _, device = self._allocations.setdefault(id(array), (weakref.ref(array), fresh))
        if device is not fresh:
            place.copy(fresh, device)
        return device

    def _receive(self, result: Any) -> Any:
        host = fetch(self._home, result)
        if host is not result:
            self._results.append((weakref.ref(host), _Mirror(self._home, result, host.copy())))
        return host

    def _refresh_earlier_results(self) -> None:
        self._results = [entry for entry in self._results if entry[0]() is not None]
        for reference, mirror in self._results:
            if (host := reference()) is not None:
                mirror.copy_changes_to(host)


def _is_laid_out_in_elements(array: Host) -> bool:
    remainders = [size % array.itemsize for size in (array.ctypes.data, *array.strides)]
    return array.size > 0 and not any(remainders)


def _surroundings(array: Host) -> tuple[Host, int]:
    """A vector over the array and the allocated memory near it, and the array's offset in it."""
    owner, base = array, array.base
    while base is not None:  # as_strided puts an object that is no array into the chain
        owner = base if isinstance(base, np.ndarray) else owner
        base = getattr(base, "base", None)
    (low, high), (floor, ceiling) = byte_bounds(array), byte_bounds(owner)
    before = max(0, min(low - floor, _MARGIN))
    if before >= 2 * ALIGNMENT:  # start aligned, so the array is as aligned on the device as here
        before -= (before - low) % ALIGNMENT
    before //= array.itemsize
    # A kernel that takes a broadcast array for dense reads that much further.
    after = max(0, min(ceiling - high, _MARGIN + array.nbytes)) // array.itemsize
    start, stop = low - before * array.itemsize, high + after * array.itemsize
    return _vector(start, stop, array), (array.ctypes.data - start) // array.itemsize


def _vector(start: int, stop: int, array: Host) -> Host:
    """The elements between two addresses in the allocation of `array`, which it keeps alive."""
    memory: Any = (ctypes.c_char * (stop - start)).from_address(start)
    memory.owner = array
    return np.frombuffer(memory, array.dtype)


def _unlocked(array: Host) -> Host:
    """A writable view. Devices know no read-only flag, and a write must not go unseen."""
    if array.flags.writeable:
        return array
    low, high = byte_bounds(array)
    memory: Any = (ctypes.c_char * (high - low)).from_address(low)
    return np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)


def _bits(array: Host) -> Host:
    """The elements as opaque bytes, among which a NaN equals itself."""
    size = array.itemsize
    return array.view(f"u{size}" if size <= 8 else f"V{size}")
