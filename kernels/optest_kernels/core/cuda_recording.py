"""Records what one call queues on the GPU, in a form that can be queued again for other arrays.

A back end hands each piece of device work to `queue`, as a function of no arguments. That function
reads its addresses from cells which `pointer` made. To repeat the call, it is enough to write the
new arrays' addresses into the cells and to call the functions again.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from ctypes import c_void_p
from typing import Any, NamedTuple, TypeAlias

from .dtypes import Array

Step: TypeAlias = Callable[[], Any]


class Cell(NamedTuple):
    pointer: c_void_p
    slot: int  # which of the recording's arrays it points into
    offset: int  # in bytes


class Recording:
    def __init__(self, given: Sequence[Array]) -> None:
        self.arrays = list(given)  # the caller's, then those that the call allocated
        self.constants: list[Array] = []  # that every repeat reads, so they must be kept alive
        self.cells: list[Cell] = []
        self.steps: list[Step] = []
        self.is_whole = True  # false once the call has done something that cannot be repeated

    def track(self, pointer: c_void_p, address: int) -> None:
        for slot, array in enumerate(self.arrays):
            if _holds(array, address):
                self.cells.append(Cell(pointer, slot, address - array.data.ptr))
                return
        if not any(_holds(array, address) for array in self.constants):
            self.is_whole = False  # made by work that we did not see


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextlib.contextmanager
def recorded(given: Sequence[Array]) -> Iterator[Recording]:
    token = _current.set(recording := Recording(given))
    try:
        yield recording
    finally:
        _current.reset(token)


def queue(step: Step) -> None:
    """Queue device work now, and in each repeat of the call."""
    step()
    if recording := _current.get():
        recording.steps.append(step)


def pointer(address: int) -> c_void_p:
    """`address` in a cell, which in a repeat will point to the same part of the new array."""
    cell = c_void_p(address)
    if address and (recording := _current.get()):
        recording.track(cell, address)
    return cell


def allocated(array: Array) -> Array:
    """Declare a result or scratch array, which each repeat allocates afresh."""
    if recording := _current.get():
        recording.arrays.append(array)
    return array


def constant(array: Array) -> Array:
    """Declare an array whose contents depend only on the plan and on packed inputs."""
    if recording := _current.get():
        recording.constants.append(array)
    return array


def unrepeatable() -> None:
    """Declare work that does not go through `queue`, so that the call is never replayed."""
    if recording := _current.get():
        recording.is_whole = False


def _holds(array: Array, address: int) -> bool:
    return bool(0 <= address - array.data.ptr < array.nbytes)
