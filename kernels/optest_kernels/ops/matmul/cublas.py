"""matmul_v2 and mul on cuBLAS, through CuPy's bindings. Sums are float32 or better, never TF32."""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...backends.cuda.contraction import Contraction, Moves, axis
from ...backends.cuda.geometry import CACHED_SHAPES, Axis, merged
from ...backends.cuda.launch import address, clear, empty
from ...backends.cuda.reduction import lines_of, sum_into
from ...core import cuda_recording, registry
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
def _missing() -> str | None:
    try:
        from cupy_backends.cuda.libs import cublas  # noqa: F401
    except ImportError as error:
        return f"cuBLAS cannot be loaded ({error}); install optest's cuda13 or cuda12 extra"
    return None


def _run(gemm: Gemm, *arrays: Array) -> None:
    import cupy
    from cupy_backends.cuda.libs import cublas  # each call takes CuPy's current stream

    handle = cupy.cuda.device.get_cublas_handle()  # CuPy's, for this device and thread
    wide = accumulator(arrays[0].dtype)
    factor = ctypes.c_double if wide == FLOAT64 else ctypes.c_float
    one, zero = factor(1), factor(0)
    compute = cublas.CUBLAS_COMPUTE_64F if wide == FLOAT64 else cublas.CUBLAS_COMPUTE_32F
    matrices = gemm.left, gemm.right, gemm.result
    turns = [cublas.CUBLAS_OP_T if each.transposed else cublas.CUBLAS_OP_N for each in matrices[:2]]
    head = (handle, *turns, gemm.m, gemm.n, gemm.k)
    tail = (gemm.batch, compute, cublas.CUBLAS_GEMM_DEFAULT)
    left, right, result = (
        (DATA_TYPES[arrays[each.operand].dtype], each.leading, each.batch_stride)
        for each in matrices
    )

    def start(matrix: Matrix, offsets: list[int]) -> ctypes.c_void_p:
        array = arrays[matrix.operand]
        return cuda_recording.pointer(address(array) + offsets[matrix.operand] * array.itemsize)

    starts = [[start(each, offsets) for each in matrices] for offsets in gemm.offsets()]

    def step() -> None:
        """Borrows the handle with our modes, and gives it back as it was."""
        math_mode, pointer_mode = cublas.getMathMode(handle), cublas.getPointerMode(handle)
        cublas.setMathMode(handle, _MATH_MODE)
        cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
        try:
            for a, b, c in starts:
                product = (ctypes.addressof(one), a.value, *left, b.value, *right)
                cublas.gemmStridedBatchedEx(
                    *head, *product, ctypes.addressof(zero), c.value, *result, *tail
                )
        finally:
            cublas.setMathMode(handle, math_mode)
            cublas.setPointerMode(handle, pointer_mode)

    cuda_recording.queue(step)


def _multiply(product: Contraction, a: Array, b: Array, out: Array) -> None:
    if 0 in product.sizes:
        clear(out)
    elif (gemm := as_gemm(product)).parts == 1:
        _run(gemm, a, b, out)
    else:
        parts = empty(out, (gemm.parts, out.size), accumulator(out.dtype))
        _run(gemm, a, b, parts)
        sum_into(out, parts, lines_of(parts.shape, (True, False)))


_VARIANTS: dict[str, Any] = {
    "place": "cuda",
    "library": "cublas",
    "dtypes": FLOATS,
    "replayable": True,
}


@registry.kernel("matmul_v2", **_VARIANTS, missing=_missing)
@registry.kernel("mul", **_VARIANTS, missing=_missing)
def forward(plan: MatmulPlan, x: Array, y: Array, out: Array) -> None:
    _multiply(products(plan).out, x, y, out)


@registry.kernel("matmul_v2", **_VARIANTS, missing=_missing, backward=True)
@registry.kernel("mul", **_VARIANTS, missing=_missing, backward=True)
def backward(plan: MatmulPlan, dout: Array, x: Array, y: Array, dx: Array, dy: Array) -> None:
    _multiply(products(plan).dx, dout, y, dx)
    _multiply(products(plan).dy, x, dout, dy)
