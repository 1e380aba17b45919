"""Spreads a compiled function over Numba's thread pool, which on Linux is oneDNN's too.

`prange` would compile each kernel a second time for the serial path, and slowly. Instead, one
small launcher hands the kernel's address to the pool. Each thread starts on its own share of the
range, which its cache may hold from the last call, and then helps with the others' shares.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numba
import threadpoolctl
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ...core import forks
from .formats import I8, I32, I64, Builder, Value, apply
from .primitives import CACHE_LINE

_WORK_PER_THREAD = 2**15  # elements: about the 5 microseconds that waking a thread costs
_POINTER = I8.as_pointer()
# The pool runs NumPy ufunc loops: (operands, sizes, strides, data).
_LOOP = ir.FunctionType(ir.VoidType(), [I64.as_pointer()] * 3 + [_POINTER])
_POOL = ir.FunctionType(ir.VoidType(), [_LOOP.as_pointer(), *_LOOP.args, I64, I64, I32])

# Held while the pool runs. A second Python thread works alone instead of waiting: the cores are
# busy anyway, and Numba's fallback pool aborts when it is entered twice.
pool_lock = threading.Lock()


class PerThread(NamedTuple):
    """An argument of which each thread sees its own part, from the next cache line on."""

    block: Any
    stride: int  # in bytes


class Pool(NamedTuple):
    address: int  # of the function that runs a loop
    size: Callable[[], int]  # numba.get_num_threads, without its two locks


def repays_threads(work: int) -> bool:
    return work >= 2 * _WORK_PER_THREAD and numba.config.NUMBA_NUM_THREADS > 1


def thread_count(work: int) -> int:
    """The threads worth waking for `work` elements; `numba.set_num_threads` is the limit."""
    if not repays_threads(work) or forks.forked():
        return 1
    return min(started_pool().size(), work // _WORK_PER_THREAD)


@functools.cache
def started_pool() -> Pool:
    # Starting the pool sets OpenMP's thread count for every library; leaving the block restores it.
    with forks.postponed(), threadpoolctl.threadpool_limits(user_api="openmp"):
        numba.get_num_threads()
    size = ctypes.PYFUNCTYPE(ctypes.c_int)(binding.address_of_symbol("get_num_threads"))
    return Pool(binding.address_of_symbol("numba_parallel_for"), size)


def seen_by_kernel(kinds: Sequence[Any]) -> tuple[Any, ...]:
    """The kernel's own signature: start, stop, then the arguments."""
    return (types.int64, types.int64, *(k[0] if is_per_thread(k) else k for k in kinds))


def launch(kernel: int, pool: int, threads: int, count: int, chunk: int, arguments: Any) -> Any:
    """Compiled: run `kernel` on range(count) in chunks. True if it raised."""
    return _launch(kernel, pool, threads, count, chunk, arguments)  # pragma: no cover


def is_per_thread(kind: Any) -> bool:
    return getattr(kind, "instance_class", None) is PerThread


class _Job(NamedTuple):
    """The fields of the record that the threads share."""

    kernel: Value
    threads: Value
    total: Value
    chunk: Value
    claimed: Value  # for each share, on a cache line of its own, the chunks taken so far
    failed: Value
    arguments: Value


def _fields(builder: Builder, job: Value) -> _Job:
    return _Job(*(cgutils.gep_inbounds(builder, job, 0, i) for i in range(len(_Job._fields))))


def _type_launch(
    _: Any, kernel: Any, pool: Any, threads: Any, count: Any, chunk: Any, arguments: Any
) -> Any:
    return types.boolean(kernel, pool, threads, count, chunk, arguments), _emit_launch


def _emit_launch(context: Any, builder: Builder, signature: Any, values: Sequence[Value]) -> Value:
    kernel, pool, threads, count, chunk, arguments = values
    claimed = builder.alloca(I8, builder.mul(threads, I64(CACHE_LINE)))
    claimed.align = CACHE_LINE
    cgutils.memset(builder, claimed, builder.mul(threads, I64(CACHE_LINE)), 0)
    fields = _Job(kernel, threads, count, chunk, claimed, I64(0), arguments)
    record = cgutils.make_anonymous_struct(builder, fields)
    job = cgutils.alloca_once_value(builder, record)
    worker = _emit_worker(context, builder.module, job.type, signature.args[-1])
    # A loop over one byte per thread from address 0, so each thread's operand is its number.
    loop = [cgutils.alloca_once_value(builder, value) for value in (I64(0), threads, I64(1))]
    loop.append(builder.bitcast(job, _POINTER))
    with builder.if_else(builder.icmp_signed("==", threads, I64(1))) as (alone, together):
        with alone:
            builder.call(worker, loop)
        with together:
            inner_axes, operands = I64(0), I64(1)
            run = builder.inttoptr(pool, _POOL.as_pointer())
            builder.call(run, [worker, *loop, inner_axes, operands, builder.trunc(threads, I32)])
    return builder.icmp_signed("!=", builder.load(_fields(builder, job).failed), I64(0))


def _emit_worker(context: Any, module: Any, job_type: Any, kinds: Any) -> Value:
    worker = ir.Function(module, _LOOP, "worker")
    worker.linkage = "internal"
    worker.attributes.add("noinline")
    builder = ir.IRBuilder(worker.append_basic_block())
    thread = builder.load(worker.args[0])
    job = _fields(builder, builder.bitcast(worker.args[-1], job_type))
    given = zip(kinds, cgutils.unpack_tuple(builder, builder.load(job.arguments)), strict=True)
    arguments = [_own_part(builder, x, thread) if is_per_thread(kind) else x for kind, x in given]
    signature = seen_by_kernel(kinds)
    function = context.call_conv.get_function_type(types.none, signature)
    kernel = builder.inttoptr(builder.load(job.kernel), function.as_pointer())
    threads = builder.load(job.threads)
    with cgutils.for_range(builder, threads) as turn:
        share = builder.urem(builder.add(thread, turn.index), threads)
        with _each_chunk(builder, job, share) as (start, stop):
            status, _ = context.call_conv.call_function(
                builder, kernel, types.none, signature, [start, stop, *arguments]
            )
            with builder.if_then(status.is_error, likely=False):
                builder.atomic_rmw("or", job.failed, I64(1), "monotonic")
    builder.fence("seq_cst")  # streamed stores are otherwise unordered
    builder.ret_void()
    return worker


def _own_part(builder: Builder, per_thread: Value, thread: Value) -> Value:
    block, stride = cgutils.unpack_tuple(builder, per_thread, 2)
    start = builder.add(builder.ptrtoint(block, I64), builder.mul(thread, stride))
    aligned = builder.and_(builder.add(start, I64(CACHE_LINE - 1)), I64(-CACHE_LINE))
    return builder.inttoptr(aligned, block.type)


@contextlib.contextmanager
def _each_chunk(builder: Builder, job: _Job, share: Value) -> Iterator[tuple[Value, Value]]:
    """Emits a loop over the chunks of one share that no other thread has claimed."""
    threads, total, chunk = map(builder.load, (job.threads, job.total, job.chunk))
    chunks = builder.udiv(builder.add(total, builder.sub(chunk, I64(1))), chunk)
    first, last = (
        builder.udiv(builder.mul(chunks, builder.add(share, I64(i))), threads) for i in (0, 1)
    )
    line = builder.gep(builder.load(job.claimed), [builder.mul(share, I64(CACHE_LINE))])
    claim, body, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(claim)
    builder.position_at_end(claim)
    taken = builder.atomic_rmw("add", builder.bitcast(line, I64.as_pointer()), I64(1), "monotonic")
    number = builder.add(first, taken)
    builder.cbranch(builder.icmp_signed("<", number, last), body, done)
    builder.position_at_end(body)
    start = builder.mul(number, chunk)
    yield start, apply(builder, "smin", builder.add(start, chunk), total)
    builder.branch(claim)
    builder.position_at_end(done)


_launch = intrinsic(_type_launch)
