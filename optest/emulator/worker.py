"""Sends launches to the worker process. runtime/protocol.h defines the messages."""

import atexit
import contextlib
import ctypes
import enum
import json
import math
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from optest_kernels.core.cuda_launch import Launch

from . import toolchain
from .executable import PARAMETER_SLOT, SHARED_LIMIT, Arguments, Executable, Pointer, slot_address

_REQUEST, _VARIABLE, _REPLY = struct.Struct("=16I2Q"), struct.Struct("=3Q"), struct.Struct("=2I")
_BUFFER, _ADDRESS = struct.Struct("=4Q"), struct.Struct("=Q")
_TICK_SECONDS = 0.1
_KEPT_ALIGNMENT = 16  # of an array's address: the widest access that a GPU makes

Report = dict[str, Any]  # a finding, as the worker words it


class Races(enum.IntEnum):  # those looked for, as in runtime/protocol.h
    NONE = 0
    BETWEEN_BLOCKS = 1
    OUTSIDE_DYNAMIC_SHARED = 2
    ALL = 3


class Order(enum.IntEnum):  # in which a block's threads take turns, as in runtime/protocol.h
    FORWARDS = 0
    BACKWARDS = 1
    LOCKSTEP = 2


class Checks(NamedTuple):
    timeout: float  # CPU seconds for one block
    races: Races = Races.ALL
    division: bool = True  # whether dividing an integer by zero is a finding
    order: Order = Order.FORWARDS
    # A limit on the launch's accesses to memory and its threads. Unlike time, it is repeatable.
    most_steps: int = 2**64 - 1


@dataclass
class Buffer:
    """The bytes of one array, or of several that overlap."""

    start: int
    end: int
    writable: bool
    pointers: list[Pointer]
    address: int  # in the worker

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def alias(self) -> int:
        """This process's address for it, if the kernel is to use that one; else 0."""
        return self.start if any(pointer.is_stored for pointer in self.pointers) else 0


class Outcome(NamedTuple):
    """What a launch did. Nothing of it shows in this process until it is delivered."""

    buffers: Sequence[Buffer]
    report: Report | None
    printed: bytes = b""
    contents: Sequence[bytes] = ()  # of each writable buffer, unless there is a report

    def deliver(self) -> None:
        if self.printed:
            sys.stdout.write(self.printed.decode(errors="replace"))
        writable = (buffer for buffer in self.buffers if buffer.writable)
        for buffer, content in zip(writable, self.contents, strict=False):
            # A tensor cannot say that it is read-only, so one that is unchanged is left alone.
            if content != _memory(buffer).tobytes():
                _memory(buffer)[:] = content


def run(kernel: Executable, launch: Launch, arguments: Arguments, checks: Checks) -> Outcome:
    buffers = _lay_out(kernel.memory, arguments.pointers)
    parameters = _parameter_bytes(arguments.values, buffers)
    path = os.fsencode(kernel.path)
    header = _REQUEST.pack(
        *launch.grid,
        *launch.block,
        launch.shared_bytes,
        shared_limit(launch),
        checks.races,
        checks.order,
        checks.division,
        min(math.ceil(checks.timeout / _TICK_SECONDS), 2**31 - 2),
        len(path),
        len(kernel.variables),
        len(buffers),
        len(parameters),
        kernel.entry,
        checks.most_steps,
    )
    variables = [_VARIABLE.pack(*variable[:3]) for variable in kernel.variables]
    table = [_BUFFER.pack(each.address, each.size, each.writable, each.alias) for each in buffers]
    return _worker.exchange([header, path, *variables, *table, parameters], buffers)


def shared_limit(launch: Launch) -> int:
    """For static and dynamic shared memory together."""
    return min(launch.shared_limit, SHARED_LIMIT)


def _lay_out(variables: Sequence[Pointer], pointers: Sequence[Pointer]) -> list[Buffer]:
    """Arrays that overlap here overlap in the worker; all others lie far apart."""
    buffers = [_buffer(variable, slot_address(slot)) for slot, variable in enumerate(variables)]
    last = None
    for buffer in sorted((_buffer(each, 0) for each in pointers), key=lambda each: each.start):
        holders = (x for x in buffers[: len(variables)] if x.start <= buffer.start < x.end)
        if variable := next(holders, None):  # its address, taken on the host, is an argument
            variable.pointers += buffer.pointers
            continue
        if last and buffer.start < last.end:
            last.end, last.writable = max(last.end, buffer.end), last.writable or buffer.writable
            last.pointers += buffer.pointers
            continue
        buffer.address = slot_address(len(buffers))
        # A view keeps its offset, but no GPU array starts in the middle of an element.
        if buffer.pointers[0].array.flags.aligned:
            buffer.address += buffer.start % _KEPT_ALIGNMENT
        buffers.append(last := buffer)
    return buffers


def _buffer(pointer: Pointer, address: int) -> Buffer:
    array = pointer.array
    start, writable = array.ctypes.data, array.flags.writeable and not pointer.is_const
    return Buffer(start, start + array.nbytes, writable, [pointer], address)


def _parameter_bytes(values: Sequence[bytes], buffers: Sequence[Buffer]) -> bytes:
    slots = [bytearray(value) + bytes(-len(value) % PARAMETER_SLOT) for value in values]
    for buffer in buffers:
        for pointer in buffer.pointers:
            if pointer.parameter is not None and not buffer.alias:
                slot, shift = slots[pointer.parameter], buffer.address - buffer.start
                (address,) = _ADDRESS.unpack_from(slot, pointer.offset)
                _ADDRESS.pack_into(slot, pointer.offset, address + shift)
    return b"".join(slots)


def _memory(buffer: Buffer) -> memoryview:
    return memoryview((ctypes.c_char * buffer.size).from_address(buffer.start)).cast("B")


class _Worker:
    """The process, started on demand and again after each finding."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, head: Sequence[bytes], buffers: Sequence[Buffer]) -> Outcome:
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
                outcome = _receive(process.stdout, buffers)
            except (BrokenPipeError, EOFError):
                outcome = Outcome(buffers, {"kind": "lost", "status": process.wait()})
            except BaseException:  # an interrupt leaves the conversation in mid-sentence
                self.stop()
                raise
            if outcome.report:
                self.stop()
            return outcome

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


def _receive(pipe: IO[bytes], buffers: Sequence[Buffer]) -> Outcome:
    printed_bytes, finding_bytes = _REPLY.unpack(_read(pipe, _REPLY.size))
    printed = _read(pipe, printed_bytes)
    if finding_bytes:
        return Outcome(buffers, json.loads(_read(pipe, finding_bytes)), printed)
    contents = [_read(pipe, buffer.size) for buffer in buffers if buffer.writable]
    return Outcome(buffers, None, printed, contents)


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise EOFError
    return data


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.disown)
