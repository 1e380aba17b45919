"""Pointers that lie in device memory, as those of a table of arrays or a linked list do.

The worker holds each buffer at an address of its own, and parameters are changed to match. Memory
has no types, so changing a word there that only looks like an address would corrupt data. Instead,
a buffer whose address turns up in memory keeps this process's address throughout the launch, and
the worker translates each access. A word that is mistaken for an address then changes no result.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from optest_kernels.core.errors import UnsupportedError

from ..executable import Arguments, Executable, Pointer
from ..worker import Outcome

_Array = np.ndarray[Any, Any]
_WORD = np.dtype(np.uint64)
_MOST_BUFFERS = 1000  # each takes a slot, and further slots meet the worker's own memory


def rehearse(
    run: Callable[[Arguments], Outcome],
    kernel: Executable,
    arguments: Arguments,
    allocations: Sequence[_Array],
) -> Outcome:
    """`run` the launch with those of the `allocations` that stored pointers lead to."""
    __tracebackhide__ = True
    pointers = [*arguments.pointers, *_reached([*kernel.memory, *arguments.pointers], allocations)]
    if len(pointers) > _MOST_BUFFERS:
        raise UnsupportedError(
            f"{kernel.name} can reach {len(pointers)} buffers, and the CUDA emulator supports"
            f" {_MOST_BUFFERS}"
        )
    outcome = run(arguments._replace(pointers=pointers))
    # An address of the worker's that the kernel has stored would mean nothing after this launch.
    # Variables are exempt: each has the same one in every launch.
    moved = [buffer for buffer in outcome.buffers[len(kernel.memory) :] if not buffer.alias]
    writable = (buffer for buffer in outcome.buffers if buffer.writable)
    written = (_words(data, x.start) for x, data in zip(writable, outcome.contents, strict=True))
    if stored := _pointed_to([(buffer.address, buffer.size) for buffer in moved], written):
        pointers += [_stored(moved[index].pointers[0]) for index in stored]
        return run(arguments._replace(pointers=pointers))
    return outcome


def _reached(roots: Sequence[Pointer], allocations: Sequence[_Array]) -> list[Pointer]:
    found: dict[int, Pointer] = {}
    spans = [(array.ctypes.data, array.nbytes) for array in allocations]
    pending = list(roots) if spans else []
    for holder in pending:  # which grows
        words = _words(holder.array.view(np.uint8).data, holder.array.ctypes.data)
        for index in _pointed_to(spans, [words]):
            if index not in found:
                name = "the buffer that a stored pointer leads to"
                found[index] = Pointer(name, allocations[index], is_stored=True)
                pending.append(found[index])
    return list(found.values())


def _stored(pointer: Pointer) -> Pointer:
    return pointer._replace(parameter=None, is_stored=True)


def _words(data: bytes | memoryview, address: int) -> _Array:
    """The aligned words of the bytes that start at `address`."""
    data = memoryview(data)[-address % _WORD.itemsize :]
    return np.frombuffer(data, _WORD, len(data) // _WORD.itemsize)


def _pointed_to(spans: Sequence[tuple[int, int]], memories: Iterable[_Array]) -> list[int]:
    """The indices of the spans, each a start and a size, into which some word points."""
    if not spans:
        return []
    starts, sizes = np.array(spans, _WORD).T
    ends = starts + sizes
    low, high, hit = starts.min(), ends.max(), np.zeros(len(spans), bool)
    for words in memories:
        if (near := np.sort(words[(words >= low) & (words <= high)])).size:
            hit |= near.searchsorted(starts) < near.searchsorted(ends, "right")
    return list(map(int, np.flatnonzero(hit)))
