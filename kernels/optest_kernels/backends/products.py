"""Matrix products for any floating dtype, on top of a library that knows float32 or float64.

The library only ever sees a piece that is small enough to widen and short enough to sum.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from ..core.dtypes import Array, DType, accumulator
from . import blas, gemms

# gemm(a, b, out) on stacks of matrices of one rank. The rows of `out` are contiguous.
Gemm: TypeAlias = Callable[[Array, Array, Array], None]

# No library is left to add more terms than this in a row. float32 counts to 2**24, so it stays
# far from stalling; the pieces are then added pairwise.
LONGEST_SUM = 2**16
_PIECE = 2**20  # elements of one temporary: 4 MB, and a product that dwarfs its conversions
_ROWS, _COLUMNS, _INNER = -3, -2, -1  # positions in (*batch, m, n, k)


def multiply(a: Array, b: Array, out: Array, gemm: Gemm = blas.gemm) -> None:
    """out = a @ b, summed over each batch axis on which `out` has size 1, and rounded once."""
    if not (a.size and b.size):
        out[...] = 0
        return
    if _is_transposed(out):
        a, b, out = b.mT, a.mT, out.mT
    batch = tuple(map(max, a.shape[:-2], b.shape[:-2]))
    sizes = (*batch, *out.shape[-2:], a.shape[-1])
    summed = [axis for axis in range(len(batch)) if out.shape[axis] < batch[axis]]
    terms = math.prod(sizes[axis] for axis in [*summed, _INNER])
    is_wide = a.dtype == accumulator(a.dtype)
    own = _own_gemm(a, b) if gemm is blas.gemm else None
    is_piece = max(a.size, b.size, math.prod(sizes[:-1])) <= _PIECE
    needs_no_copy = own is gemms.multiply_small or (is_wide and not own)
    if (needs_no_copy or (own and is_piece)) and not summed and terms <= LONGEST_SUM:
        (own or gemm)(a, b, out)
    elif terms <= LONGEST_SUM and is_piece:
        products = np.empty(sizes[:-1], accumulator(a.dtype))
        if own:
            own(a, b, products)
        else:
            gemm(widened(a), widened(b), products)
        assign(out, _added(products, tuple(summed)) if summed else products)
    else:
        _multiply_halves(a, b, out, gemm, _axis_to_halve(sizes, summed, out.size, terms))


def _own_gemm(a: Array, b: Array) -> Gemm | None:
    """The kernel of ours that beats BLAS on these operands. It takes them as they are."""
    if a.ndim > 2 and gemms.are_small(a, b):
        return gemms.multiply_small
    return gemms.multiply_packed if gemms.repay_packing(a, b) else None


def _axis_to_halve(sizes: tuple[int, ...], summed: list[int], outputs: int, terms: int) -> int:
    batch = [axis for axis in range(len(sizes) - 3) if sizes[axis] > 1]
    if kept := [axis for axis in batch if axis not in summed]:
        return kept[0]  # whole matrices make the best pieces
    if outputs > _PIECE:  # halving a sum takes temporaries of the output's size
        choices = [_ROWS, _COLUMNS]
    else:
        choices = batch or ([_INNER] if terms > LONGEST_SUM else [_ROWS, _COLUMNS, _INNER])
    return max(choices, key=sizes.__getitem__)


def _multiply_halves(a: Array, b: Array, out: Array, gemm: Gemm, axis: int) -> None:
    if axis == _ROWS:
        pieces = zip(_halves(a, -2), (b, b), _halves(out, -2), strict=True)
    elif axis == _COLUMNS:
        pieces = zip((a, a), _halves(b, -1), _halves(out, -1), strict=True)
    elif axis == _INNER:
        pieces = zip(_halves(a, -1), _halves(b, -2), (out, out), strict=True)
    else:
        pieces = zip(_halves(a, axis), _halves(b, axis), _halves(out, axis), strict=True)
    first, second = pieces
    if first[2] is not second[2]:
        multiply(*first, gemm)
        multiply(*second, gemm)
        return
    total = _wide_product(*first, gemm)
    with np.errstate(all="ignore"):
        total += _wide_product(*second, gemm)
    assign(out, total)


def _wide_product(a: Array, b: Array, like: Array, gemm: Gemm) -> Array:
    out = np.empty(like.shape, accumulator(like.dtype))
    multiply(a, b, out, gemm)
    return out


def _halves(array: Array, axis: int) -> tuple[Array, Array]:
    """An axis of size 1 is broadcast or summed, so it belongs to both halves."""
    if array.shape[axis] == 1:
        return array, array
    first, second = np.array_split(array, 2, axis)
    return first, second


def _added(products: Array, axes: tuple[int, ...]) -> Array:
    with np.errstate(all="ignore"):
        return products.sum(axes, np.float64, keepdims=True)


def _is_transposed(array: Array) -> bool:
    return bool(array.ndim > 1 and array.shape[-1] > 1 and array.strides[-1] != array.itemsize)


def widened(array: Array) -> Array:
    """`array` in the dtype that it is computed in: itself, if it already is."""
    wide = accumulator(array.dtype)
    if array.dtype == wide:
        return array
    return _converted(array.mT, wide).mT if _is_transposed(array) else _converted(array, wide)


@contextlib.contextmanager
def rounded_into(out: Array) -> Iterator[Array]:
    """An array to compute `out` in, which is rounded to it at the end: itself, if it is wide."""
    wide = (
        out if out.dtype == accumulator(out.dtype) else np.empty(out.shape, accumulator(out.dtype))
    )
    yield wide
    if wide is not out:
        assign(out, wide)


def assign(target: Array, source: Array) -> None:
    """target[...] = source for equal shapes, with one rounding, and faster than NumPy's."""
    if target.dtype == source.dtype:
        target[...] = source
    elif target.flags.c_contiguous:
        gemms.convert(np.ascontiguousarray(source), target)
    else:
        target[...] = _converted(source, target.dtype)


def _converted(array: Array, dtype: DType) -> Array:
    result = np.empty(array.shape, dtype)
    assign(result, array)
    return result
