"""Declares kernels and their helpers, and runs a kernel over a range."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import types
from numba.extending import register_jitable

from ...core.dtypes import DType
from ...core.memory import require_host_memory
from . import threads
from .cache import compile_cached, source_digest
from .primitives import BufferType

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # division by zero raises nothing
_CHUNKS_PER_THREAD = 8  # enough that a thread which is held up delays little of the work
_CACHE_LINE = 64  # bytes; as a number of elements, whole lines and whole vectors in any dtype


class Const(int):
    """An argument compiled in as a constant: each value gets its own specialisation."""


class Scratch(NamedTuple):
    """An argument that arrives as an uninitialised buffer, private to the thread."""

    size: int
    dtype: DType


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
        self._compiled: dict[tuple[Any, ...], Callable[..., bool]] = {}

    def run(self, count: int, work: int, /, *arguments: P.args, **_: P.kwargs) -> None:
        """Cover range(count), on several threads if `work`, the elements touched, repays them.

        An argument is a dense array, a number, None, a Const, a Scratch, or a tuple of integers.
        """
        wanted = min(count, threads.thread_count(work))
        if wanted <= 1 or not threads.pool_lock.acquire(blocking=False):
            self._launch(0, 1, count, count, arguments)
            return
        try:
            self._launch(threads.pool_address(), wanted, count, _chunk(count, wanted), arguments)
        finally:
            threads.pool_lock.release()

    def _launch(self, pool: int, team: int, count: int, chunk: int, given: tuple[Any, ...]) -> None:
        key = tuple([x.dtype if type(x) is np.ndarray else _variety(x) for x in given])
        arguments = tuple([_allocate(x, team) if type(x) is Scratch else x for x in given])
        launch = self._compiled.get(key)
        if launch is None:
            launch = self._compiled[key] = self._compile(tuple(map(_numba_type, arguments)))
        if launch(pool, team, count, chunk, arguments):
            raise RuntimeError(f"the kernel {self.body.__name__} raised an exception")

    def _compile(self, kinds: tuple[Any, ...]) -> Callable[..., bool]:
        signature = threads.seen_by_kernel(kinds)
        body = compile_cached(self.body, signature, no_cpython_wrapper=True, **_OPTIONS)
        address = body.library.get_pointer_to_function(body.fndesc.llvm_func_name)
        # The launcher only passes a Const on, so every value can share one.
        return functools.partial(_launcher(tuple(map(types.unliteral, kinds))).entry_point, address)


@functools.cache
def _launcher(kinds: tuple[Any, ...]) -> Any:
    signature = (*[types.int64] * 5, types.Tuple(kinds))
    return compile_cached(threads.launch, signature, nogil=True, **_OPTIONS)


def _chunk(count: int, team: int) -> int:
    chunk = -(-count // (team * _CHUNKS_PER_THREAD))
    return chunk - chunk % _CACHE_LINE if chunk > _CACHE_LINE**2 else chunk


def _allocate(scratch: Scratch, team: int) -> threads.PerThread:
    stride = scratch.size + _CACHE_LINE  # no two threads write to one line
    require_host_memory(team * stride * scratch.dtype.itemsize, (team, stride))
    return threads.PerThread(np.empty(team * stride, scratch.dtype), stride)


def _variety(argument: Any) -> Any:
    """Equal for arguments that share a specialisation, and quicker to find than their type."""
    kind = type(argument)
    if kind is Const:
        return kind, int(argument)
    if kind is Scratch:
        return kind, argument.dtype
    return (kind, *map(type, argument)) if kind is tuple else (kind,)


def _numba_type(argument: Any) -> Any:
    if type(argument) is np.ndarray:
        return BufferType(argument.dtype)
    if type(argument) is Const:
        return types.literal(int(argument))
    if type(argument) is threads.PerThread:
        return types.NamedTuple([BufferType(argument.block.dtype), types.int64], threads.PerThread)
    return numba.typeof(argument)
