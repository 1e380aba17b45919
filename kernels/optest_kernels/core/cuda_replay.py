"""Repeats a call on CuPy arrays from a recording, with no validation, planning or packing.

A call is recorded the second time that it is seen. So one that never comes again costs nothing
more, and what the first call prepared for good, such as a filter's layout, is not done each time.
"""

import pickle
import sys
import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .call import CACHED_CALLS, Call
from .cuda_recording import Recording, recorded
from .dtypes import Array
from .execution import execute
from .kernel import Kernel, Packed
from .place import Place

_WIDEST_ACCESS = 16  # bytes; kernels choose their path by an address's remainder
_SCRATCH_ALIGNMENT = 256  # bytes; what cudaMalloc gives


class _Replay:
    """Its slots are the given arrays, then the new results, then one block for all the scratch."""

    def __init__(self, recording: Recording, given: int, results: Sequence[Array]) -> None:
        arrays = recording.arrays
        # The last match, so that an `out` is not taken for the input that it overwrites.
        found = [max(i for i, array in enumerate(arrays) if array is each) for each in results]
        new = [i for i in found if i >= given]
        homes = {i: (slot, 0) for slot, i in enumerate([*range(given), *new])}
        scratch_slot, self._scratch_bytes = len(homes), 0
        for i in sorted(set(range(len(arrays))) - homes.keys()):
            homes[i] = scratch_slot, self._scratch_bytes
            self._scratch_bytes += arrays[i].nbytes + -arrays[i].nbytes % _SCRATCH_ALIGNMENT
        self._cells = [(cell, homes[i][0], homes[i][1] + at) for cell, i, at in recording.cells]
        self._steps, self._constants = recording.steps, recording.constants
        self._sizes = [array.nbytes for array in arrays[:given]]
        self._outs = [i for i in found if i < given]
        self._new = [(arrays[i].shape, arrays[i].dtype) for i in new]
        self._results = [homes[i][0] for i in found]
        self._cupy = sys.modules["cupy"]

    def run(self, arrays: list[Array], addresses: list[int]) -> tuple[Array, ...] | None:
        """The results; None if an `out` partly overlaps another array, which needs a copy."""
        if self._outs and _partly_overlap(addresses, self._sizes, self._outs):
            return None
        for shape, dtype in self._new:
            arrays.append(result := self._cupy.ndarray(shape, dtype))
            addresses.append(result.data.ptr)
        if self._scratch_bytes:
            scratch = self._cupy.cuda.alloc(self._scratch_bytes)
            addresses.append(scratch.ptr)
        for pointer, slot, offset in self._cells:
            pointer.value = addresses[slot] + offset
        for step in self._steps:
            step()
        return tuple(map(arrays.__getitem__, self._results))


_Table = dict[Hashable, _Replay | None]  # None for a call that has been seen but not recorded


class _Tables(threading.local):
    """Each thread has its own, since a replay writes into its cells and uses its cuDNN handle."""

    def __init__(self) -> None:
        self.unpacked: _Table = {}
        # A replay holds its packed input's layouts, which must not outlive that input.
        self.packed: weakref.WeakKeyDictionary[Packed, _Table] = weakref.WeakKeyDictionary()


_tables = _Tables()


@dataclass(slots=True)
class DeviceCall:
    table: _Table
    key: Hashable
    arrays: list[Array]  # the operands and the outs
    addresses: list[int]

    def replay(self) -> tuple[Array, ...] | None:
        """The results; None if the call must take the full path."""
        replay = self.table.get(self.key)
        return replay.run(self.arrays, self.addresses) if replay else None

    def execute(self, call: Call, kernel: Kernel, place: Place, *rest: Any) -> tuple[Array, ...]:
        """`execution.execute`, recorded if this call has come before and can be replayed."""
        is_new = self.key not in self.table
        if is_new:
            if len(self.table) >= CACHED_CALLS:
                self.table.clear()
            self.table[self.key] = None
        if is_new or not (kernel.replayable and call.op.check_values is None and self._is_plain()):
            return execute(call, kernel, place, *rest)
        with recorded(self.arrays) as recording:
            results = execute(call, kernel, place, *rest)
        if recording.is_whole:
            self.table[self.key] = _Replay(recording, len(self.arrays), results)
        return results

    def _is_plain(self) -> bool:
        """Whether each address belongs to one array, and the work runs now on this device."""
        cuda, sizes = sys.modules["cupy"].cuda, [array.nbytes for array in self.arrays]
        return (
            all(sizes)
            and not _partly_overlap(self.addresses, sizes, range(len(sizes)))
            and {array.data.device_id for array in self.arrays} == {cuda.runtime.getDevice()}
            and not cuda.get_current_stream().is_capturing()
        )


def identify(
    choice: Hashable, operands: Sequence[Array], out: Any, attrs: Mapping[str, Any]
) -> DeviceCall | None:
    """All that decides what a call queues; None unless every array is a dense CuPy array."""
    cupy: Any = sys.modules.get("cupy")  # if it was never imported, no array is CuPy's
    ndarray = getattr(cupy, "ndarray", None)
    outs = () if out is None else out if type(out) is tuple else (out,)
    key: list[Any] = [choice, len(operands), out is None]
    arrays, addresses, packed = [], [], None
    for x in (*operands, *outs):
        if x is None:
            key.append(None)
            continue
        if type(x) is Packed and packed is None:
            packed, x = x, x.array
            key.append(Packed)
        if type(x) is not ndarray or not x.flags.c_contiguous:
            return None
        memory = x.data
        address = memory.ptr
        arrays.append(x)
        addresses.append(address)
        first_alias = addresses.index(address)
        key += x.shape, x.dtype, memory.device_id, address % _WIDEST_ACCESS, first_alias
    if not arrays:
        return None
    try:
        # A pickle tells True from 1 from 1.0, and 0.0 from -0.0, and takes lists and dtypes.
        key.append(pickle.dumps(attrs) if attrs else None)
        hash(choice)  # it holds the caller's options, which may be anything
    except Exception:  # an odd attribute or option, which the full path explains
        return None
    device = cupy.cuda.runtime.getDevice()
    key += device, cupy.cuda.get_current_stream(device).ptr
    table = _tables.unpacked if packed is None else _tables.packed.setdefault(packed, {})
    return DeviceCall(table, tuple(key), arrays, addresses)


def _partly_overlap(addresses: Sequence[int], sizes: Sequence[int], slots: Sequence[int]) -> bool:
    """Whether an array in `slots` shares memory with one that starts elsewhere."""
    for slot in slots:
        start, size = addresses[slot], sizes[slot]
        for other, other_size in zip(addresses, sizes, strict=True):
            if other != start and -other_size < other - start < size:
                return True
    return False
