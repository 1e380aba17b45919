"""Declares kernels and their helpers, and runs a kernel over a range."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import types
from numba.extending import register_jitable

from ...core import forks
from ...core.dtypes import Array, DType
from ...core.memory import require_host_memory
from . import threads
from .cache import compile_cached, source_digest
from .primitives import CACHE_LINE, NATIVE, WIDE, BufferType

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])
_Launch = Callable[..., bool]  # (pool, threads, count, chunk, arguments) -> whether it raised

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # division by zero raises nothing
_CHUNKS_PER_THREAD = 8  # enough that a thread which is held up delays little of the work
_ROUND_CHUNK = 64  # elements that make whole cache lines, and whole vectors, in any dtype
_LAST_LEVEL_CACHE = 2**25  # bytes that one core of a present-day CPU can count on
_LONG_RUN = 4096  # elements, over which a ragged end is repaid
_BYTE: DType = np.dtype(np.uint8)


class Const(int):
    """An argument compiled in as a constant: each value gets its own specialisation."""


class Scratch(NamedTuple):
    """An argument that arrives as an uninitialised buffer, private to the thread.

    It starts on a cache line, and a vector may run past its end.
    """

    size: int
    dtype: DType


class Slot(NamedTuple):
    """For `bind`: an array that each call supplies, whose bytes are read as this dtype."""

    dtype: DType
    streamed: bool = False

    @classmethod
    def for_output(cls, dtype: DType, moved: int, run: int = WIDE) -> "Slot":
        """The last slot, streamed as by `streamed`, of a call that moves this many elements."""
        return cls(dtype, _repays_streaming(moved * dtype.itemsize, run))


class _Streamed(NamedTuple):
    array: Array


def streamed(out: Array, *inputs: Array, run: int = WIDE) -> Any:
    """`out` as an argument whose stores bypass the caches, if the call would overflow them.

    That saves reading each line before it is overwritten, and suits an output written in order.
    Where it is written in runs of `run` elements that end in part of a vector, ordinary stores
    would meet bypassing ones on one cache line, which costs as much as a thousand elements.
    """
    moved = out.nbytes + sum(x.nbytes for x in inputs)
    return _Streamed(out) if _repays_streaming(moved, run) and not _overlaps(out, inputs) else out


def _repays_streaming(nbytes: int, run: int) -> bool:
    return nbytes > _LAST_LEVEL_CACHE and (run % NATIVE == 0 or run >= _LONG_RUN)


def _overlaps(out: Array, inputs: Sequence[Array]) -> bool:
    return any(np.may_share_memory(out, x) for x in inputs)


def helper(function: F) -> F:
    """A function for kernels to call. It is inlined, so constant arguments fold away."""
    source_digest(function.__code__.co_filename)
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


class kernel(Generic[P]):
    """Declares `body(start, stop, *arguments)`, which does that part of a range.

    It is compiled on first use for each mix of argument types, cached on disk, and runs without
    the GIL. Its results must not depend on where the range is cut.
    """

    def __init__(self, body: Callable[Concatenate[int, int, P], None]) -> None:
        if body.__closure__:
            raise TypeError(f"the kernel {body.__name__} is a closure; pass it a Const instead")
        source_digest(body.__code__.co_filename)
        self.body = body
        self._compiled: dict[tuple[Any, ...], _Launch] = {}

    def run(self, count: int, work: int, /, *arguments: P.args, **_: P.kwargs) -> None:
        """Cover range(count), on several threads if `work`, the elements touched, repays them.

        An argument is a dense array, a number, None, a Const, a Scratch, or a tuple of integers.
        """
        unwrapped: list[Any] = []
        key: list[Any] = []  # equal for calls that share a specialisation; quicker than typing them
        for argument in arguments:
            kind: Any = type(argument)
            if isinstance(argument, np.ndarray):
                kind = argument.dtype
            elif kind in _UNWRAP:
                argument, kind = _UNWRAP[kind](argument)
            unwrapped.append(argument)
            key.append(kind)
        launch = self._compiled.get(tuple(key)) or self._specialise(tuple(key), arguments)
        self._launch(launch, count, work, unwrapped, _scratch_positions(arguments))

    def bind(self, count: int, work: int, /, *arguments: Any) -> Callable[..., None]:
        """`run`, made ready for calls that differ only in the last arguments, given as Slots."""
        kinds = tuple(map(_numba_type, arguments))
        launch = self._compiled.get(kinds) or self._specialise(kinds, arguments)
        fixed = tuple(argument for argument in arguments if type(argument) is not Slot)
        scratch, chunk, last = _scratch_positions(fixed), count or 1, arguments[-1]

        def alone(*arrays: Array) -> None:
            if launch(0, 1, count, chunk, fixed + arrays):
                raise self._failure()

        def shared(*arrays: Array) -> None:
            if last.streamed and _overlaps(arrays[-1], arrays[:-1]):
                self.bind(count, work, *arguments[:-1], Slot(last.dtype))(*arrays)
            else:
                self._launch(launch, count, work, [*fixed, *arrays], scratch)

        return shared if scratch or last.streamed or threads.repays_threads(work) else alone

    def _launch(
        self, launch: _Launch, count: int, work: int, arguments: list[Any], scratch: Sequence[int]
    ) -> None:
        team = min(count, threads.thread_count(work))
        has_pool = team > 1 and threads.pool_lock.acquire(blocking=False)
        try:
            for position in scratch:
                arguments[position] = _allocate(arguments[position], team if has_pool else 1)
            if has_pool:
                pool = threads.started_pool().address
                failed = launch(pool, team, count, _chunk(count, team), tuple(arguments))
            else:
                failed = launch(0, 1, count, count or 1, tuple(arguments))
        finally:
            if has_pool:
                threads.pool_lock.release()
        if failed:
            raise self._failure()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"the kernel {self.body.__name__} raised an exception")

    def _specialise(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> _Launch:
        with forks.postponed():  # Numba and LLVM hold locks while they compile
            launch = self._compiled[key] = self._compile(tuple(map(_numba_type, arguments)))
        return launch

    def _compile(self, kinds: tuple[Any, ...]) -> _Launch:
        signature = threads.seen_by_kernel(kinds)
        body = compile_cached(self.body, signature, no_cpython_wrapper=True, **_OPTIONS)
        address = body.library.get_pointer_to_function(body.fndesc.llvm_func_name)
        return functools.partial(_launcher(tuple(map(_erased, kinds))).entry_point, address)


def _erased(kind: Any) -> Any:
    """A launcher only passes addresses and constants on, so one serves every dtype and value."""
    if threads.is_per_thread(kind):
        return _per_thread(_BYTE)
    return BufferType(_BYTE) if isinstance(kind, BufferType) else types.unliteral(kind)


def _per_thread(dtype: DType) -> Any:
    return types.NamedTuple([BufferType(dtype), types.int64], threads.PerThread)


@functools.cache
def _launcher(kinds: tuple[Any, ...]) -> Any:
    signature = (*[types.int64] * 5, types.Tuple(kinds))
    return compile_cached(threads.launch, signature, nogil=True, **_OPTIONS)


def _chunk(count: int, team: int) -> int:
    chunk = -(-count // (team * _CHUNKS_PER_THREAD))
    return chunk - chunk % _ROUND_CHUNK if chunk > _ROUND_CHUNK**2 else chunk


def _scratch_positions(arguments: Sequence[Any]) -> list[int]:
    return [position for position, x in enumerate(arguments) if type(x) is Scratch]


def _allocate(scratch: Scratch, team: int) -> threads.PerThread:
    # Room to move up to a cache line, and then for a vector that starts at the last element.
    shape = (team, scratch.size + 2 * CACHE_LINE)
    stride = shape[1] * scratch.dtype.itemsize
    require_host_memory(team * stride, shape)
    return threads.PerThread(np.empty(shape, scratch.dtype), stride)


# For each wrapper: the argument to pass on, and its part of the key.
_UNWRAP: dict[Any, Callable[[Any], tuple[Any, Any]]] = {
    Const: lambda number: (number, number),
    Scratch: lambda scratch: (scratch, (Scratch, scratch.dtype)),
    _Streamed: lambda out: (out.array, (_Streamed, out.array.dtype)),
    tuple: lambda numbers: (numbers, tuple(map(type, numbers))),
}


def _numba_type(argument: Any) -> Any:
    match argument:
        case np.ndarray():
            return BufferType(argument.dtype)
        case _Streamed():
            return BufferType(argument.array.dtype, streamed=True)
        case Slot():
            return BufferType(*argument)
        case Const():
            return types.literal(int(argument))
        case Scratch():
            return _per_thread(argument.dtype)
        case _:
            return numba.typeof(argument)
