"""NumPy's BLAS, run on the kernels' threads and not on its own.

After a call, BLAS's workers spin for a while, and so do OpenMP's. Where the two take turns, as in
any network, each pool holds the cores that the other needs, and a 2 ms product takes 8. So BLAS is
held to one thread, and each of ours calls the C loop behind `np.matmul` on a share of the work.
"""

import ctypes
import functools
import math
from typing import Any

import numba
import numpy as np
import threadpoolctl
from llvmlite import ir

from ..core import forks
from ..core.dtypes import INT64, Array, DType
from . import cpu
from .batches import address_of, batch_table, matrix_offsets
from .cpu import Buffer
from .cpu.primitives import primitive

_NEVER_THREADED = 2**13  # products; no BLAS wakes its workers for fewer
PRODUCTS_PER_ELEMENT = 32  # take about as long as a kernel takes to touch one element
# A loop's arguments, laid end to end: 3 addresses; 4 sizes (1, m, k, n); 3 unused and 6 strides.
_SIZES, _STRIDES, _MATRIX_STRIDES, _ARGUMENTS = 3, 7, 10, 16
_CALL = cpu.Scratch(_ARGUMENTS, INT64)


class _UFunc(ctypes.Structure):
    """The start of PyUFuncObject, which is part of NumPy's stable C interface."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("nin_nout_nargs_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
    )


# OpenBLAS stops its workers before a fork, and hangs if another thread is using or restarting them.
@forks.postponed()
def gemm(a: Array, b: Array, out: Array) -> None:
    """out = a @ b, for stacks of one rank and one dtype, which is float32 or float64."""
    products = out.size * a.shape[-1]
    threads = cpu.thread_count(work := products // PRODUCTS_PER_ELEMENT + a.size + b.size)
    # The count is the whole process's. A caller that finds 1 restores nothing, so none is lost.
    pools = _pools() if products >= _NEVER_THREADED else []
    counts = [(pool, count) for pool in pools if (count := pool.get_num_threads()) != 1]
    try:
        for pool, _ in counts:
            pool.set_num_threads(1)
        if threads > 1:
            _share(a, b, out, threads, work)
        else:
            with np.errstate(all="ignore"):  # NaN and overflow are ordinary results
                np.matmul(a, b, out)
    finally:
        for pool, count in counts:
            pool.set_num_threads(count)


def _share(a: Array, b: Array, out: Array, threads: int, work: int) -> None:
    """A task is a whole matrix if there are plenty, else a part of one's longer side."""
    *batch, m, n = out.shape
    matrices = math.prod(batch)
    parts = 1 if matrices >= 4 * threads else min(threads // math.gcd(matrices, threads), max(m, n))
    sizes, strides = (m, a.shape[-1], n), a.strides[-2:] + b.strides[-2:] + out.strides[-2:]
    layout = parts, batch_table(a, b, out), sizes, strides, _CALL
    _multiply.run(matrices * parts, work, _loop(out.dtype), *layout, a, b, out)


@cpu.kernel
def _multiply(
    start: int,
    stop: int,
    loop: int,
    parts: int,
    batches: Buffer,
    sizes: tuple[int, int, int],
    strides: tuple[int, ...],  # in bytes
    call: Buffer,
    a: Buffer,
    b: Buffer,
    out: Buffer,
) -> None:
    m, k, n = sizes
    for i in range(_STRIDES, _ARGUMENTS):
        call[i] = strides[i - _MATRIX_STRIDES] if i >= _MATRIX_STRIDES else 0
    for task in range(start, stop):
        matrix, part = divmod(task, parts)
        top, bottom = (m * part // parts, m * (part + 1) // parts) if m >= n else (0, m)
        left, right = (0, n) if m >= n else (n * part // parts, n * (part + 1) // parts)
        a_at, b_at, out_at = matrix_offsets(batches, matrix)
        call[0] = address_of(a + a_at) + top * strides[0]
        call[1] = address_of(b + b_at) + left * strides[3]
        call[2] = address_of(out + out_at) + top * strides[4] + left * strides[5]
        call[_SIZES], call[_SIZES + 1] = 1, bottom - top
        call[_SIZES + 2], call[_SIZES + 3] = k, right - left
        _call_loop(loop, call, call + _SIZES, call + _STRIDES)


@primitive(lambda *_: numba.types.none)
def _call_loop(builder: Any, result: Any, loop: Any, *arguments: Any) -> None:
    """_call_loop(address, operands, sizes, strides): a ufunc loop that takes no extra data."""
    pointer = arguments[0].value.type
    kind = ir.FunctionType(ir.VoidType(), [pointer] * 4)
    function = builder.inttoptr(loop.value, kind.as_pointer())
    builder.call(function, [*(argument.value for argument in arguments), pointer(None)])


@functools.cache
def _loop(dtype: DType) -> int:
    position = np.matmul.types.index(f"{dtype.char * 2}->{dtype.char}")
    return int(_UFunc.from_address(id(np.matmul)).functions[position])


@functools.cache
def _pools() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)
