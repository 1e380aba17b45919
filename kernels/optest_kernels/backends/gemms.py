"""Our own products of stacks of matrices, for the cases in which BLAS is slow or has no kernel."""

import math

import numpy as np

from ..core.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, accumulator
from . import cpu, panels
from .batches import batch_table, matrix_offsets, matrix_strides
from .blas import PRODUCTS_PER_ELEMENT
from .cpu import LANES, NATIVE, Buffer, fma, load, load_native, splat, store
from .cpu.transposes import transpose
from .panels import (
    PAIRS,
    PANEL,
    WORD,
    Blocks,
    Strip,
    list_rows,
    multiply_strip,
    pace_for,
    store_sums,
    strip_height,
    task_ranges,
    word_at,
)

_LONGEST_SMALL_SIDE = 16  # up to here, a call of BLAS for each matrix costs more than its product
_SHORTEST_PACKED_SIDE = (
    16  # a smaller matrix is mostly padding, or does not repay packing the other
)
_BLOCK_ROWS = 96  # enough strips to hide the fetching of the next slab
_ROWS_IN_STEP = 4  # of a small product, which hide the latency of one another's sums


def are_small(a: Array, b: Array) -> bool:
    return bool(max(*a.shape[-2:], b.shape[-1]) <= _LONGEST_SMALL_SIDE)


def multiply_small(a: Array, b: Array, out: Array) -> None:
    """out = a @ b in any floating dtypes, straight from the operands."""
    sizes, strides = (*a.shape[-2:], b.shape[-1]), (*matrix_strides(a), *matrix_strides(b))
    dense = cpu.Scratch(_LONGEST_SMALL_SIDE**2, accumulator(b.dtype))
    arguments = batch_table(a, b, out), sizes, strides, matrix_strides(out)[0], dense, a, b, out
    _multiply_small.run(math.prod(out.shape[:-2]), out.size * sizes[1] // 2, *arguments)


@cpu.kernel
def _multiply_small(
    start: int,
    stop: int,
    batches: Buffer,
    sizes: tuple[int, int, int],
    strides: tuple[int, int, int, int],
    pitch: int,
    dense: Buffer,
    a: Buffer,
    b: Buffer,
    out: Buffer,
) -> None:
    (m, depth, n), (a_down, a_across, b_down, b_across) = sizes, strides
    for matrix in range(start, stop):
        a_at, b_at, out_at = matrix_offsets(batches, matrix)
        for j in range(0, n, LANES):
            columns = b + (b_at + j * b_across)
            for k in range(depth):
                if b_across == 1:
                    store(dense, k * LANES, load(columns, k * b_down, n - j))
                else:
                    for lane in range(LANES):
                        at = k * b_down + min(lane, n - j - 1) * b_across
                        dense[k * LANES + lane] = columns[at]
            for i in range(0, m, _ROWS_IN_STEP):  # past the end, the last row is done again
                i1, i2, i3 = min(i + 1, m - 1), min(i + 2, m - 1), min(i + 3, m - 1)
                s0 = s1 = s2 = s3 = splat(0, dense)
                for k in range(depth):
                    row, column = load(dense, k * LANES), a + (a_at + k * a_across)
                    s0, s1 = fma(row, column[i * a_down], s0), fma(row, column[i1 * a_down], s1)
                    s2, s3 = fma(row, column[i2 * a_down], s2), fma(row, column[i3 * a_down], s3)
                target = out + (out_at + j)
                store(target, i * pitch, s0, n - j)
                store(target, i1 * pitch, s1, n - j)
                store(target, i2 * pitch, s2, n - j)
                store(target, i3 * pitch, s3, n - j)


def repay_packing(a: Array, b: Array) -> bool:
    """BLAS has no bfloat16, and may not know that a recent CPU has AVX-512."""
    if min(b.shape[-2:]) < _SHORTEST_PACKED_SIDE or b.dtype == FLOAT64:
        return False
    is_tall = a.shape[-2] >= _SHORTEST_PACKED_SIDE
    return panels.packed_dtype(b.dtype) == PAIRS or (NATIVE > LANES and is_tall)


def multiply_packed(a: Array, b: Array, out: Array) -> None:
    """out = a @ b on our panels. `out` may be float32."""
    *batch, m, n = out.shape
    dtype, products = panels.packed_dtype(b.dtype), math.prod(batch)
    is_by_rows = b.strides[-1] == b.itemsize
    packed = panels.pack_columns(b, dtype) if is_by_rows else panels.pack_rows(b.mT, dtype)
    a, blocks = _rows_of_words(a, dtype), Blocks.cut(m, _BLOCK_ROWS, n, products)
    words, word_panels = a.shape[-1] * a.itemsize // WORD, packed.view(FLOAT32)
    sizes = words, panels.slab_of(1, words)[1], word_panels.shape[-1] // PANEL, n
    pitches = matrix_strides(a)[0], matrix_strides(out)[0]
    scratch = cpu.Scratch(blocks.most_rows, INT64), cpu.Scratch(blocks.most_rows * PANEL, FLOAT32)
    arguments = batch_table(a, word_panels, out), blocks, sizes, pitches, *scratch, a, packed, out
    _multiply_packed.run(
        products * blocks.tasks, out.size * words // PRODUCTS_PER_ELEMENT, *arguments
    )


def _rows_of_words(a: Array, dtype: DType) -> Array:
    """The stack in the panels' dtype, with dense rows."""
    *outer, m, depth = a.shape
    if a.strides[-1] != a.itemsize or (dtype == FLOAT32 and a.dtype != FLOAT32):
        rows = np.empty(a.shape, a.dtype if dtype == PAIRS else FLOAT32)
        if a.mT.flags.c_contiguous:
            transpose(a.mT.reshape(-1, depth, m), rows.reshape(-1, m, depth))
        else:
            convert(np.ascontiguousarray(a), rows)
        a = rows
    if dtype == PAIRS and depth % 2:
        a = np.concatenate([a, np.zeros((*outer, m, 1), a.dtype)], -1)
    return a.view(dtype)


@cpu.kernel
def _multiply_packed(
    start: int,
    stop: int,
    batches: Buffer,
    blocks: Blocks,
    sizes: tuple[int, int, int, int],
    pitches: tuple[int, int],
    addresses: Buffer,
    sums: Buffer,
    a: Buffer,
    packed: Buffer,
    out: Buffer,
) -> None:
    (words, slab, length, n), (stride, pitch) = sizes, pitches
    for task in range(start, stop):
        matrix, block = divmod(task, blocks.down * blocks.across)
        a_at, packed_at, out_at = matrix_offsets(batches, matrix)
        top, height, first, last = task_ranges(blocks, block, n)
        list_rows(a + (a_at + top * stride), stride, height, addresses)
        pace = pace_for(height)
        for left in range(first, last, PANEL):
            for k in range(0, words, slab):
                part, row = min(slab, words - k), 0
                panel = word_at(packed, packed_at + left * length + k * PANEL)
                ahead = word_at(panel, part * PANEL)
                while row < height:
                    strip = Strip(addresses + row, 0, strip_height(height - row), 1, k, part)
                    own = sums + row * PANEL
                    ahead = multiply_strip(strip, panel, n - left, own, k > 0, ahead, pace)
                    if k + part == words:
                        target = out + (out_at + (top + row) * pitch + left)
                        _store_strip(own, strip.rows, n - left, panel, target, pitch)
                    row += strip.rows


@cpu.helper
def _store_strip(
    sums: Buffer, rows: int, columns: int, panel: Buffer, out: Buffer, pitch: int
) -> None:
    for i in range(rows):
        for j in range(0, PANEL, NATIVE):
            if j + NATIVE <= columns:
                store_sums(out + (i * pitch + j), load_native(sums, i * PANEL + j), panel)
            elif j < columns:
                store(out, i * pitch + j, load_native(sums, i * PANEL + j), columns - j)


def convert(source: Array, target: Array) -> None:
    """Copy between dense arrays of any two dtypes, with one rounding."""
    _convert.run(target.size, target.size, source, target)


@cpu.kernel
def _convert(start: int, stop: int, source: Buffer, target: Buffer) -> None:
    for i in range(start, stop, NATIVE):
        store(target, i, load_native(source, i, stop - i), stop - i)
