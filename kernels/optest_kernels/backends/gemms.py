"""Our own products of stacks of matrices, for the cases in which BLAS is slow or has no kernel."""

import math

import numpy as np

from ..core.dtypes import FLOAT32, Array, accumulator
from . import cpu, panels
from .batches import batch_table, matrix_offsets, matrix_strides
from .blas import PRODUCTS_PER_ELEMENT
from .cpu import LANES, NATIVE, Buffer, fma, load, load_native, splat, store
from .panels import PAIRS, PANEL, Blocks, multiply_strip, strip_height, task_ranges

_LONGEST_SMALL_SIDE = 16  # up to here, a call of BLAS for each matrix costs more than its product
_SHORTEST_PACKED_SIDE = 16  # of the right matrix; a smaller one is mostly padding once it is packed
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


def are_pairs(b: Array) -> bool:
    return panels.packed_dtype(b.dtype) == PAIRS and min(b.shape[-2:]) >= _SHORTEST_PACKED_SIDE


def multiply_pairs(a: Array, b: Array, out: Array) -> None:
    """out = a @ b on the CPU's bfloat16 products. `out` may be float32."""
    *batch, m, n = out.shape
    depth, products = a.shape[-1], math.prod(batch)
    if depth % 2 or a.strides[-1] != a.itemsize:
        a, given = np.zeros((*a.shape[:-1], depth + depth % 2), a.dtype), a
        a[..., :depth] = given
    is_by_rows = b.strides[-1] == b.itemsize
    packed = panels.pack_columns(b) if is_by_rows else panels.pack_rows(b.mT, PAIRS)
    blocks = Blocks.cut(m, _BLOCK_ROWS, n, products)
    sizes = a.shape[-1], panels.slab_depth(depth, PAIRS), panels.padded_depth(depth), n
    pitches = matrix_strides(a)[0], matrix_strides(out)[0]
    sums = cpu.Scratch(blocks.most_rows * PANEL, FLOAT32)
    arguments = batch_table(a, packed, out), blocks, sizes, pitches, sums, a.view(PAIRS), packed
    work = out.size * depth // PRODUCTS_PER_ELEMENT
    _multiply_pairs.run(products * blocks.tasks, work, *arguments, out)


@cpu.kernel
def _multiply_pairs(
    start: int,
    stop: int,
    batches: Buffer,
    blocks: Blocks,
    sizes: tuple[int, int, int, int],
    pitches: tuple[int, int],
    sums: Buffer,
    a: Buffer,
    packed: Buffer,
    out: Buffer,
) -> None:
    (depth, slab, length, n), (stride, pitch) = sizes, pitches
    for task in range(start, stop):
        matrix, block = divmod(task, blocks.down * blocks.across)
        a_at, packed_at, out_at = matrix_offsets(batches, matrix)
        top, height, first, last = task_ranges(blocks, block, n)
        pace = panels.pace_for(height)
        for left in range(first, last, PANEL):
            for k in range(0, depth, slab):
                steps, weights = (
                    min(slab, depth - k),
                    packed + (packed_at + left * length + k * PANEL),
                )
                row, ahead = 0, weights + steps * PANEL
                while row < height:
                    rows, own = strip_height(height - row), sums + row * PANEL
                    strip = a + (a_at + (top + row) * stride + k)
                    multiply_strip(
                        strip, stride, rows, weights, steps, n - left, own, k > 0, ahead, pace
                    )
                    row, ahead = row + rows, ahead + steps * pace // panels.WORD
            for row in range(height):
                target = out + (out_at + (top + row) * pitch + left)
                for j in range(0, min(PANEL, n - left), NATIVE):
                    if left + j + NATIVE <= n:
                        panels.store_sums(target + j, load_native(sums, row * PANEL + j), packed)
                    else:
                        store(target, j, load_native(sums, row * PANEL + j), n - left - j)
