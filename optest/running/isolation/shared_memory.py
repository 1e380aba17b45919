"""Memory that a parent and its child both map, and messages that refer to arrays in it."""

import io
import mmap
import pickle
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optest.model.rounding import NDArray
from optest.running.buffers import ALIGNMENT
from optest_kernels.core.dtypes import DType, Shape


class Region(NamedTuple):
    """A part of the shared file."""

    offset: int
    size: int


class SharedArray(NamedTuple):
    region: Region
    start: int  # of the first element, in bytes from the start of the region
    shape: Shape
    dtype: DType
    strides: Shape
    writable: bool


class SharedMemory:
    """The regions of one file. Only the parent allocates."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._size = file, 0
        self._maps: dict[Region, mmap.mmap] = {}
        self._addresses: dict[Region, int] = {}
        # Regions are reused, since the first touch of a shared page costs more than most kernels.
        self._free: defaultdict[int, list[Region]] = defaultdict(list)

    def allocate(self, size: int) -> NDArray:
        rounded = max(1 << (size - 1).bit_length(), mmap.ALLOCATIONGRANULARITY)
        if self._free[rounded]:
            region = self._free[rounded].pop()
        else:
            region = Region(self._size, rounded)
            self._size += rounded
            self._file.truncate(self._size)
        memory = self._bytes(region)
        self._addresses[region] = memory.ctypes.data
        weakref.finalize(memory, self._free[rounded].append, region)
        return memory[:size]

    def locate(self, array: NDArray) -> SharedArray | None:
        address = array.ctypes.data
        for region, base in self._addresses.items():
            if 0 <= address - base < region.size:
                geometry = array.shape, array.dtype, array.strides, array.flags.writeable
                return SharedArray(region, address - base, *geometry)
        return None

    def view(self, shared: SharedArray) -> NDArray:
        memory = self._bytes(shared.region)
        array: NDArray = np.ndarray(
            shared.shape, shared.dtype, memory, shared.start, shared.strides
        )
        array.flags.writeable = shared.writable
        return array

    def _bytes(self, region: Region) -> NDArray:
        if region not in self._maps:
            self._maps[region] = mmap.mmap(self._file.fileno(), region.size, offset=region.offset)
        return np.frombuffer(self._maps[region], np.uint8)


class Messages:
    """Pickles a call. Shared arrays go by position, and so do the objects that both sides hold.

    Those are the given scalars, which may be objects that cannot be pickled.
    """

    def __init__(self, memory: SharedMemory, common: Sequence[Any]) -> None:
        self._memory, self._common = memory, common
        self._positions = {id(each): position for position, each in enumerate(common)}
        self._latest: dict[SharedArray, NDArray] = {}

    def dumps(self, message: Any) -> bytes:
        def reference(value: Any) -> Any:
            shared = self._memory.locate(value) if isinstance(value, np.ndarray) else None
            # Pickled apart, or this function would be asked about the reference's own parts.
            found = shared or self._positions.get(id(value))
            return None if found is None else pickle.dumps(found)

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(reference)

        stream = io.BytesIO()
        Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(message)
        return stream.getvalue()

    def loads(self, content: bytes) -> Any:
        # An array that the previous call had is the same object again, as it is in the parent.
        # A device's copy then keeps its address too, and a cache keyed on that shows.
        previous, self._latest = self._latest, {}

        def resolved(reference: bytes) -> Any:
            found = pickle.loads(reference)
            if isinstance(found, int):
                return self._common[found]
            array = previous[found] if found in previous else self._memory.view(found)
            return self._latest.setdefault(found, array)

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(resolved)

        return Unpickler(io.BytesIO(content)).load()


def packed(reply: Any, space: NDArray) -> bytes:
    """Pickles a reply. Its arrays are left in the shared `space` as far as they fit, which is
    several times quicker than a socket."""
    spans: list[tuple[int, int]] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        content, start = buffer.raw(), -(-spans[-1][1] // ALIGNMENT) * ALIGNMENT if spans else 0
        if start + content.nbytes > space.size:
            return True
        spans.append((start, start + content.nbytes))
        space[start : start + content.nbytes] = np.frombuffer(content, np.uint8)
        return False

    content = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_in_band)
    return pickle.dumps((content, spans))


def unpacked(message: bytes, space: NDArray) -> Any:
    content, spans = pickle.loads(message)
    return pickle.loads(content, buffers=[space[start:stop].data for start, stop in spans])
