"""Sends launches to the worker process. runtime/protocol.h defines the messages."""

import atexit
import contextlib
import ctypes
import json
import math
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np

from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.cuda_signature import Argument

from . import toolchain
from .library import Library

_REQUEST, _TRIPLE, _REPLY = struct.Struct("=14IQ"), struct.Struct("=3Q"), struct.Struct("=2I")
_FIRST_SLOT, _SLOT_BYTES = 1 << 44, 1 << 36
_PARAMETER_SLOT = 16
_TICK_SECONDS = 0.1
_DESCRIBED_LIBRARIES = 128  # more than the operators have
_KEPT_ALIGNMENT = 16  # of an array's address: the widest access that a GPU makes

Report = dict[str, Any]  # a finding, as the worker words it


class Checks(NamedTuple):
    races: bool
    timeout: float  # CPU seconds for one block


@dataclass
class Buffer:
    """The bytes of one array argument, or of several that overlap."""

    start: int
    end: int
    writable: bool
    positions: list[int]
    address: int = 0  # in the worker

    @property
    def size(self) -> int:
        return self.end - self.start


class Pointer(NamedTuple):
    start: int
    position: int
    array: np.ndarray[Any, Any]
    writable: bool


def run(
    library: Library, kernel: str, launch: Launch, arguments: Sequence[Argument], checks: Checks
) -> tuple[Report | None, list[Buffer]]:
    """Run a launch. The arrays change only if it ends with no finding."""
    entry = library.entries[kernel]
    may_write = [not parameter.is_const for parameter in entry.signature.parameters]
    pointers = sorted(
        Pointer(array.ctypes.data, position, array, may_write[position] and array.flags.writeable)
        for position, array in enumerate(arguments)
        if isinstance(array, np.ndarray)
    )
    buffers = _lay_out(pointers)
    parameters = _parameter_bytes(arguments, pointers, buffers)
    path, variables = _describe(library)
    header = _REQUEST.pack(
        *launch.grid,
        *launch.block,
        launch.shared_bytes,
        launch.shared_limit,
        checks.races,
        min(math.ceil(checks.timeout / _TICK_SECONDS), 2**31 - 2),
        len(path),
        len(library.variables),
        len(buffers),
        len(parameters),
        entry.offset,
    )
    table = [_TRIPLE.pack(buffer.address, buffer.size, buffer.writable) for buffer in buffers]
    return _worker.exchange([header, path, variables, *table, parameters], buffers), buffers


def _lay_out(pointers: Sequence[Pointer]) -> list[Buffer]:
    """Arrays that overlap here overlap in the worker; all others lie far apart."""
    buffers: list[Buffer] = []
    for start, position, array, writable in pointers:
        end = start + array.nbytes
        if buffers and start < buffers[-1].end:
            last = buffers[-1]
            last.end, last.writable = max(last.end, end), last.writable or writable
            last.positions.append(position)
        else:
            middle = _FIRST_SLOT + len(buffers) * _SLOT_BYTES + _SLOT_BYTES // 2
            # A view keeps its offset, but no GPU array starts in the middle of an element.
            address = middle + (start % _KEPT_ALIGNMENT if array.flags.aligned else 0)
            buffers.append(Buffer(start, end, writable, [position], address))
    return buffers


def _parameter_bytes(
    arguments: Sequence[Argument], pointers: Sequence[Pointer], buffers: Sequence[Buffer]
) -> bytes:
    values = list(arguments)
    shift = {position: b.address - b.start for b in buffers for position in b.positions}
    for pointer in pointers:
        values[pointer.position] = struct.pack("=Q", pointer.start + shift[pointer.position])
    return b"".join([value + bytes(-len(value) % _PARAMETER_SLOT) for value in values])


@lru_cache(_DESCRIBED_LIBRARIES)
def _describe(library: Library) -> tuple[bytes, bytes]:
    variables = b"".join(_TRIPLE.pack(*variable[:3]) for variable in library.variables)
    return os.fsencode(library.path), variables


def _memory(buffer: Buffer) -> memoryview:
    return memoryview((ctypes.c_char * buffer.size).from_address(buffer.start)).cast("B")


class _Worker:
    """The process, started on demand and again after each finding."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, head: Sequence[bytes], buffers: Sequence[Buffer]) -> Report | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(
                    [toolchain.worker_executable()], stdin=pipe, stdout=pipe
                )
            process = self._process
            assert process.stdin and process.stdout
            try:
                _send(process.stdin, head, buffers)
                report = _receive(process.stdout, buffers)
            except (BrokenPipeError, EOFError):
                report = {"kind": "lost", "status": process.wait()}
            except BaseException:  # an interrupt leaves the conversation in mid-sentence
                self.stop()
                raise
            if report:
                self.stop()
            return report

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # leaving the block closes its pipes and waits for it

    def disown(self) -> None:
        """After a fork, leave the parent's worker to the parent."""
        self._lock, self._inherited, self._process = threading.Lock(), self._process, None


def _send(pipe: IO[bytes], head: Sequence[bytes], buffers: Sequence[Buffer]) -> None:
    pipe.write(b"".join(head))
    for buffer in buffers:
        pipe.write(_memory(buffer))
    pipe.flush()


def _receive(pipe: IO[bytes], buffers: Sequence[Buffer]) -> Report | None:
    printed_bytes, finding_bytes = _REPLY.unpack(_read(pipe, _REPLY.size))
    if printed_bytes:
        sys.stdout.write(_read(pipe, printed_bytes).decode(errors="replace"))
    if finding_bytes:
        report: Report = json.loads(_read(pipe, finding_bytes))
        return report
    for buffer in buffers:
        if buffer.writable and buffer.size:
            _memory(buffer)[:] = _read(pipe, buffer.size)
    return None


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise EOFError
    return data


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.disown)
