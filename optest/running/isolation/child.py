"""The child process: it calls the kernel whenever the parent asks."""

import contextlib
import contextvars
import ctypes
import faulthandler
import io
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from optest.emulator.host import block
from optest.model.case import Function
from optest.model.trees import as_tuple

from .sending import received
from .shared_memory import Messages, SharedMemory, packed

_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG in Linux's prctl.h


@dataclass(frozen=True)
class Reply:
    returned: Any = None
    error: bytes | None = None  # the exception, pickled apart since it may not load again
    trace: str | None = None  # set if the kernel raised
    kept: dict[int, Any] = field(default_factory=dict)  # earlier results as they are now, by call


@dataclass(frozen=True)
class TorchModes:
    """torch keeps these for each thread, so they do not come with a kernel by themselves."""

    grad: bool
    inference: bool
    autocasts: dict[str, Any]  # the dtype, by kind of device
    emulates_cuda: bool

    @classmethod
    def current(cls) -> "TorchModes | None":
        if (torch := sys.modules.get("torch")) is None:
            return None
        kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
        autocasts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}
        return cls(
            torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocasts, block.is_open()
        )

    def entered(self) -> AbstractContextManager[Any]:
        stack = contextlib.ExitStack()
        if (torch := sys.modules.get("torch")) is not None:
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            if self.emulates_cuda:
                stack.enter_context(block.emulated_cuda())
            for kind, dtype in self.autocasts.items():
                stack.enter_context(torch.autocast(kind, dtype))
        return stack


@dataclass(frozen=True)
class Job:
    kernel: Function
    common: Sequence[Any]  # as Messages takes them
    torch_modes: TorchModes | None


def serve_after_fork(job: Job, connection: Connection, file: io.FileIO) -> None:
    """In a new thread: GNU OpenMP would wait for ever for the forking thread's lost workers."""
    _prepare_process()
    arguments = (_serve, job, connection, file)
    thread = threading.Thread(target=contextvars.copy_context().run, args=arguments)
    thread.start()
    thread.join()


def serve_fresh(connection_descriptor: int, file_descriptor: int) -> None:
    _prepare_process()
    connection = Connection(connection_descriptor)
    try:
        job = received(connection.recv_bytes())
    except Exception as error:
        connection.send(f"{error!r:.300}")
        return
    _serve(job, connection, io.FileIO(file_descriptor, "r+"))


def _prepare_process() -> None:
    faulthandler.disable()  # the parent reports a crash
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    if sys.platform == "linux":  # so that a kernel which hangs does not outlive a killed parent
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _serve(job: Job, connection: Connection, file: io.FileIO) -> None:
    messages = Messages(SharedMemory(file), job.common)
    results: dict[int, Any] = {}  # by call, while the parent holds its copy
    modes = job.torch_modes.entered() if job.torch_modes else contextlib.nullcontext()
    connection.send(None)  # ready
    with modes, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        while True:
            try:
                number, arguments, keywords, held, space = messages.loads(connection.recv_bytes())
            except EOFError:
                return
            results = {call: results[call] for call in held}
            try:
                returned = job.kernel(*arguments, **keywords)
                reply = packed(Reply(returned, kept=results), space)
                results[number] = as_tuple(returned)
            except BaseException as error:
                reply = packed(Reply(error=_pickled(error), trace=traceback.format_exc()), space)
            flush_output()
            connection.send_bytes(reply)


def flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _pickled(error: BaseException) -> bytes:
    try:
        content = pickle.dumps(error)
        pickle.loads(content)
    except Exception:  # its class is local, or takes other arguments than it stores
        return pickle.dumps(RuntimeError(repr(error)))
    return content
