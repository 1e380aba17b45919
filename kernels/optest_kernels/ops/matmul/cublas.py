"""matmul_v2 and mul on cuBLAS, through CuPy's bindings. Sums are float32 or better, never TF32."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends.cuda.contraction import Contraction, Moves, axis
from ...backends.cuda.geometry import CACHED_SHAPES, Axis, merged
from ...backends.cuda.launch import address, clear, empty
from ...backends.cuda.reduction import lines_of, sum_into
from ...core import registry
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, Array, accumulator
from ...core.errors import UnsupportedError
from .contractions import products
from .op import MatmulPlan

DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}  # cudaDataType
# CUBLAS_DEFAULT_MATH, which excludes TF32, with CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION:
# without that flag cuBLAS may add the parts of a split sum in 16 bits. CuPy has no name for it.
_MATH_MODE = 16
_MAX_SIZE = 2**31 - 1  # cuBLAS takes sizes as int


class Matrix(NamedTuple):
    """One operand of a batch of products, in cuBLAS's column-major terms."""

    operand: int  # 0 for a, 1 for b, 2 for out
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """Calls of cublasGemmStridedBatchedEx: result (m, n) = left (m, k) @ right (k, n)."""

    m: int
    n: int
    k: int
    batch: int
    left: Matrix
    right: Matrix
    result: Matrix
    loops: tuple[Axis, ...]  # batch axes beyond the one that a call covers
    parts: int  # copies of the output to add up, where a broadcast does not fold into k

    def offsets(self) -> Iterator[list[int]]:
        """Where each call starts in a, b and out."""
        for index in itertools.product(*(range(loop.size) for loop in self.loops)):
            steps = list(zip(index, self.loops, strict=True))
            yield [sum(i * loop.strides[operand] for i, loop in steps) for operand in range(3)]


def _folded(axes: Sequence[Axis]) -> tuple[list[Axis], Axis]:
    """The matrix's own axis, grown by the batch axes that continue it, and the other ones."""
    *outer, own = axes
    outer = merged(outer)
    if outer and outer[-1].strides == tuple(own.size * stride for stride in own.strides):
        own = Axis(outer.pop().size * own.size, own.strides)
    return outer, own


def _matrix(operand: int, rows: Axis, columns: Axis, batch: Axis) -> Matrix:
    down, across = rows.strides[operand], columns.strides[operand]
    if down == 1 and (across >= rows.size or columns.size == 1):
        return Matrix(operand, False, max(across, rows.size), batch.strides[operand])
    return Matrix(operand, True, max(down, columns.size), batch.strides[operand])


@functools.lru_cache(CACHED_SHAPES)
def as_gemm(product: Contraction) -> Gemm:
    """The calls that compute a product none of whose sizes is 0."""
    (more_rows, rows), (more_depth, depth) = _folded(product.rows), _folded(product.depth)
    (columns,), out_size = product.columns, math.prod(product.sizes[:3])
    batch, parts = [*merged(product.batch), *more_rows], 1
    for size, strides in more_depth:
        batch.append(Axis(size, Moves(*strides)._replace(out=parts * out_size)))
        parts *= size
    *loops, longest = sorted(batch) or [axis(1)]
    first, second = 0, 1
    if _matrix(2, rows, columns, longest).transposed:  # cuBLAS writes no transpose, so use b'a'
        rows, columns, first, second = columns, rows, second, first
    matrices = (
        _matrix(first, rows, depth, longest),
        _matrix(second, depth, columns, longest),
        _matrix(2, rows, columns, longest),
    )
    sizes = (rows.size, columns.size, depth.size, longest.size)
    if (largest := max(*sizes, *(matrix.leading for matrix in matrices))) > _MAX_SIZE:
        raise UnsupportedError(
            f"cuBLAS takes sizes up to {_MAX_SIZE}, and this product has one of {largest};"
            " use library='plain'"
        )
    return Gemm(*sizes, *matrices, tuple(loops), parts)


@functools.cache
def _missing() -> str | None:  # pragma: needs a device
    try:
        from cupy_backends.cuda.libs import cublas  # noqa: F401
    except ImportError as error:
        return f"cuBLAS cannot be loaded ({error}); install optest's cuda13 or cuda12 extra"
    return None


@contextlib.contextmanager
def _handle(cublas: Any) -> Iterator[int]:  # pragma: needs a device
    """CuPy's handle for this device and thread, with our modes while it is borrowed."""
    import cupy

    handle = cupy.cuda.device.get_cublas_handle()
    math_mode, pointer_mode = cublas.getMathMode(handle), cublas.getPointerMode(handle)
    cublas.setMathMode(handle, _MATH_MODE)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        yield handle
    finally:
        cublas.setMathMode(handle, math_mode)
        cublas.setPointerMode(handle, pointer_mode)


def _run(gemm: Gemm, *arrays: Array) -> None:  # pragma: needs a device
    from cupy_backends.cuda.libs import cublas  # each call takes CuPy's current stream

    wide = accumulator(arrays[0].dtype)
    one, zero = np.ones(1, wide), np.zeros(1, wide)
    compute = cublas.CUBLAS_COMPUTE_64F if wide == FLOAT64 else cublas.CUBLAS_COMPUTE_32F

    def described(matrix: Matrix, offsets: list[int]) -> tuple[int, ...]:
        array = arrays[matrix.operand]
        pointer = address(array) + offsets[matrix.operand] * array.itemsize
        return pointer, DATA_TYPES[array.dtype], matrix.leading, matrix.batch_stride

    with _handle(cublas) as handle:
        for offsets in gemm.offsets():
            cublas.gemmStridedBatchedEx(
                handle,
                cublas.CUBLAS_OP_T if gemm.left.transposed else cublas.CUBLAS_OP_N,
                cublas.CUBLAS_OP_T if gemm.right.transposed else cublas.CUBLAS_OP_N,
                *(gemm.m, gemm.n, gemm.k),
                one.ctypes.data,
                *described(gemm.left, offsets),
                *described(gemm.right, offsets),
                zero.ctypes.data,
                *described(gemm.result, offsets),
                gemm.batch,
                compute,
                cublas.CUBLAS_GEMM_DEFAULT,
            )


def _multiply(
    product: Contraction, a: Array, b: Array, out: Array
) -> None:  # pragma: needs a device
    if 0 in product.sizes:
        clear(out)
    elif (gemm := as_gemm(product)).parts == 1:
        _run(gemm, a, b, out)
    else:
        parts = empty(out, (gemm.parts, out.size), accumulator(out.dtype))
        _run(gemm, a, b, parts)
        sum_into(out, parts, lines_of(parts.shape, (True, False)))


_VARIANTS: dict[str, Any] = {"place": "cuda", "library": "cublas", "dtypes": FLOATS}


@registry.kernel("matmul_v2", **_VARIANTS, missing=_missing)
@registry.kernel("mul", **_VARIANTS, missing=_missing)
def forward(plan: MatmulPlan, x: Array, y: Array, out: Array) -> None:  # pragma: needs a device
    _multiply(products(plan).out, x, y, out)


@registry.kernel("matmul_v2", **_VARIANTS, missing=_missing, backward=True)
@registry.kernel("mul", **_VARIANTS, missing=_missing, backward=True)
def backward(  # pragma: needs a device
    plan: MatmulPlan, dout: Array, x: Array, y: Array, dx: Array, dy: Array
) -> None:
    _multiply(products(plan).dx, dout, y, dx)
    _multiply(products(plan).dy, x, dout, dy)
