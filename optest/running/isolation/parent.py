"""The parent's side: it starts the child, sends it each call, and notices its death."""

import contextlib
import ctypes
import io
import math
import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray
from optest.model.trees import as_tuple
from optest.model.verdict import KernelCrashed, KernelHung
from optest.running.runner import Runner

from .child import Job, Reply, TorchModes, flush_output, serve_after_fork
from .sending import sent
from .shared_memory import Messages, SharedMemory, unpacked

_LONG_MESSAGE, _LARGEST_SPACE = 2**14, 2**26  # bytes; only NumPy's own dtypes use the space
_GLANCE = 0.1  # seconds between looks at a silent child, whose own children may hold its socket
_FRESH_START = f"""
import sys
sys.path[:] = sys.argv[3:]
from {serve_after_fork.__module__} import serve_fresh
serve_fresh(*map(int, sys.argv[1:3]))
"""


class ChildRunner(Runner):
    """A child that has crashed or hung is replaced at the next call.

    A fork is quick, and has every object and setting that the parent has. But some runtimes stop
    working in a forked process. If one is in use, the kernel goes to a fresh process instead;
    `prefer_fork` risks the fork, unless the kernel's own arrays belong to such a runtime.
    """

    def __init__(self, case: Case, *, prefer_fork: bool = False) -> None:
        self._timeout = case.timeout or math.inf
        common = [value for each in case.scalars for value in (each.value, *(each.choices or ()))]
        self._job = Job(case.kernel_function, common, TorchModes.current())
        self._pickled = _pickled_if_needed(self._job, case.device, prefer_fork)
        self._child: int | None = None  # its process id
        self._calls, self._reply_bytes = 0, _LONG_MESSAGE
        self._held: dict[int, list[weakref.ref[NDArray] | None]] = {}  # our copies, by call

    def __enter__(self) -> Self:
        self._file = _shared_file()
        self._memory = SharedMemory(self._file)
        self._messages = Messages(self._memory, self._job.common)
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._file.close()

    def allocate(self, size: int) -> NDArray:
        return self._memory.allocate(size)

    def call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str) -> Any:
        if self._child is None:
            self._start()
        self._calls += 1
        held = {call: [ref() if ref else None for ref in refs] for call, refs in self._held.items()}
        held = {call: copies for call, copies in held.items() if any(x is not None for x in copies)}
        self._held = {call: self._held[call] for call in held}
        space = self.allocate(self._reply_bytes)
        request = self._messages.dumps((self._calls, arguments, dict(keywords), list(held), space))
        message = self._exchange(request, self._timeout)
        reply: Reply = unpacked(message, space)
        if len(message) > _LONG_MESSAGE:  # some results did not fit, but next time they will
            self._reply_bytes = min(self._reply_bytes + len(message), _LARGEST_SPACE)
        if reply.error is not None:
            error = pickle.loads(reply.error)
            error.add_note(f"In the child process:\n{reply.trace}")
            raise error
        # A later call may overwrite an earlier result, and that must show in our copy of it too.
        for call, results in reply.kept.items():
            for copy, result in zip(held[call], results, strict=True):
                if copy is not None and copy.flags.writeable:
                    copy[...] = result
        self._held[self._calls] = [
            weakref.ref(x) if isinstance(x, np.ndarray) else None for x in as_tuple(reply.returned)
        ]
        return reply.returned

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._child = self._fork(theirs) if self._pickled is None else self._spawn(theirs)
        try:
            problem = pickle.loads(self._exchange(self._pickled, math.inf))
        except KernelCrashed as crash:
            problem = crash.summary
        if problem is not None:
            raise ValueError(f"the kernel cannot be isolated: a fresh process gave {problem}")

    def _fork(self, theirs: Connection) -> int:
        flush_output()
        with warnings.catch_warnings(action="ignore"):  # about threads, which we have weighed
            child = os.fork()
        if child == 0:
            try:
                self._connection.close()
                serve_after_fork(self._job, theirs, self._file)
            finally:
                os._exit(0)
        return child

    def _spawn(self, theirs: Connection) -> int:
        descriptors = theirs.fileno(), self._file.fileno()
        command = [sys.executable, "-c", _FRESH_START, *map(str, descriptors), *sys.path]
        # To duplicate a descriptor onto itself keeps it open in the new program.
        kept = [(os.POSIX_SPAWN_DUP2, each, each) for each in descriptors]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=kept)

    def _exchange(self, request: bytes | None, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        with contextlib.suppress(EOFError, ConnectionError):
            if request is not None:
                self._connection.send_bytes(request)
            while not (answered := self._connection.poll(min(_GLANCE, timeout))) and self._lives():
                if time.monotonic() > deadline:
                    self._stop()
                    raise KernelHung(f"the kernel did not return within {timeout:g} s")
            if answered:
                return self._connection.recv_bytes()
        raise KernelCrashed(_cause_of_death(self._stop()))

    def _lives(self) -> bool:
        assert self._child is not None
        return os.waitid(os.P_PID, self._child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def _stop(self) -> int:
        """Returns the exit status, or minus the signal. A child that is dying keeps its own."""
        child, self._child, self._held = self._child, None, {}
        if child is None:
            return 0
        os.kill(child, signal.SIGKILL)
        self._connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"the kernel ended its process, with exit status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"the kernel crashed with {name} ({signal.strsignal(-status)})"


def _shared_file() -> io.FileIO:
    if sys.platform == "linux":  # in memory, and not bounded by a container's small /dev/shm
        return io.FileIO(os.memfd_create("optest"), "r+")
    return tempfile.TemporaryFile(buffering=0)


def _pickled_if_needed(job: Job, device: str, prefer_fork: bool) -> bytes | None:
    """None if the child is to be forked."""
    library, _, kind = device.rpartition(" ")
    unforkable = "JAX" if library == "jax" else None if kind == "cpu" else f"the place {kind}"
    if not unforkable and (prefer_fork or not _runtime_in_use()):
        return None
    try:
        return sent(job)
    except Exception as error:
        if not unforkable:  # its arrays say that it does not use that runtime
            return None
        raise ValueError(
            f"the kernel cannot be isolated: {unforkable} does not work in a forked process, and"
            f" the kernel cannot be sent to a fresh one ({error!r:.200}). Define it at the top"
            " level of a module, and let it create what cannot be pickled"
        ) from None


def _runtime_in_use() -> bool:
    """Whether this process has started JAX, Numba's OpenMP threads or CUDA."""
    if "jax" in sys.modules:
        return True
    with contextlib.suppress(KeyError, ValueError):  # Numba is absent, or has no threads yet
        if sys.modules["numba"].threading_layer() == "omp":
            return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)  # fails before cuInit
