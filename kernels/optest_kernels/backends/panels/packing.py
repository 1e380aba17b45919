"""Packs the right side of a product: (panels, words, PANEL), with zeros past its edges."""

import math

import numpy as np

from ...core.dtypes import FLOAT32, INT32, Array, DType, Shape
from .. import cpu
from ..alignment import aligned_empty
from ..batches import batch_table, matrix_offsets, matrix_strides
from ..cpu import LANES, NATIVE, WIDE, Buffer, convert, load_native, load_wide, splat_wide, store
from ..cpu.transposes import transpose_block
from .formats import LINE, PAIRS, PANEL, WORD
from .strips import retyped


def column_words(depth: int, dtype: DType) -> int:
    """The words that a panel holds for each column: whole blocks, as they are transposed."""
    return -(-depth * dtype.itemsize // (LANES * WORD)) * LANES


def _empty_panels(batch: Shape, depth: int, columns: int, dtype: DType) -> Array:
    words = column_words(depth, dtype)
    shape = *batch, -(-columns // PANEL), words * PANEL * WORD // dtype.itemsize
    return aligned_empty(shape, dtype)


def pack_rows(rows: Array, dtype: DType, taps: int = 1) -> Array:
    """From a stack of (columns, depth), whose rows are dense. PAIRS are packed from bfloat16.

    A row is read as (channels, taps) and packed as (taps, channels), which suits a filter.
    """
    *batch, columns, depth = rows.shape
    panels, words = _empty_panels((*batch,), depth, columns, dtype), column_words(depth, dtype)
    rows, length = rows.view(PAIRS) if dtype == PAIRS else rows, words * WORD // dtype.itemsize
    groups = panels.shape[-2] * PANEL // LINE
    stride = (words + WIDE) // LINE * LINE | LINE  # an odd number of lines share no cache set
    sizes = groups, columns, depth // taps, taps, matrix_strides(rows)[0], length, words, stride
    arguments = batch_table(rows, rows, panels), sizes, cpu.Scratch(LINE * stride, FLOAT32)
    _pack_rows.run(math.prod(batch) * groups, panels.size, *arguments, rows, panels)
    return panels


@cpu.kernel
def _pack_rows(
    start: int,
    stop: int,
    batches: Buffer,
    sizes: tuple[int, ...],
    lines: Buffer,
    rows: Buffer,
    panels: Buffer,
) -> None:
    """An item is LINE columns. They are put in order as lines of words, which are transposed."""
    groups, columns, channels, taps, pitch, length, words, stride = sizes
    for item in range(start, stop):
        matrix, group = divmod(item, groups)
        source_at, _, target_at = matrix_offsets(batches, matrix)
        for i in range(LINE):
            row = rows + (source_at + (group * LINE + i) * pitch)
            depth = channels * taps if group * LINE + i < columns else 0
            line = retyped(lines + i * stride, panels)
            if taps == 1:
                for k in range(0, depth, WIDE):
                    store(line, k, load_wide(row, k, depth - k))
            elif depth:
                for tap in range(taps):
                    for channel in range(channels):
                        line[tap * channels + channel] = row[channel * taps + tap]
            for k in range(depth, length, WIDE):
                store(line, k, splat_wide(0, line), length - k)
        panel, lane = divmod(group * LINE, PANEL)
        target = retyped(panels + target_at, lines) + (panel * words * PANEL + lane)
        for word in range(0, words, LANES):
            for i in range(0, LINE, LANES):
                transpose_block(
                    lines + (i * stride + word), stride, target + (word * PANEL + i), PANEL
                )


def pack_columns(matrices: Array, dtype: DType) -> Array:
    """From a stack of (depth, columns), whose rows are dense. PAIRS are packed from bfloat16."""
    *batch, depth, columns = matrices.shape
    panels = _empty_panels((*batch,), depth, columns, dtype)
    kernel, source, target = _pack_floats, matrices, panels
    if dtype == PAIRS:
        kernel, source, target = _pack_pairs, matrices.view(np.uint16), panels.view(INT32)
    sizes = depth, columns, matrix_strides(source)[0], target.shape[-1]
    items = math.prod(batch) * -(-depth * dtype.itemsize // WORD)
    kernel.run(items, source.size, batch_table(source, source, target), sizes, source, target)
    return panels


@cpu.kernel
def _pack_floats(
    start: int, stop: int, batches: Buffer, sizes: tuple[int, ...], source: Buffer, words: Buffer
) -> None:
    """An item is a row."""
    depth, columns, pitch, panel_words = sizes
    for item in range(start, stop):
        matrix, k = divmod(item, depth)
        source_at, _, target_at = matrix_offsets(batches, matrix)
        row, target = source + (source_at + k * pitch), words + (target_at + k * PANEL)
        for left in range(0, columns, PANEL):
            for j in range(left, left + PANEL, NATIVE):
                store(target, j - left, load_native(row, j, columns - j))
            target += panel_words


@cpu.kernel
def _pack_pairs(
    start: int, stop: int, batches: Buffer, sizes: tuple[int, ...], source: Buffer, words: Buffer
) -> None:
    """An item is a pair of rows."""
    depth, columns, pitch, panel_words = sizes
    for item in range(start, stop):
        matrix, pair = divmod(item, (depth + 1) // 2)
        source_at, _, target_at = matrix_offsets(batches, matrix)
        even, target = source + (source_at + 2 * pair * pitch), words + (target_at + pair * PANEL)
        odd_columns = columns if 2 * pair + 1 < depth else 0
        for left in range(0, columns, PANEL):
            for j in range(left, left + PANEL, NATIVE):
                low = convert(load_native(even, j, columns - j), words)
                high = convert(load_native(even + pitch, j, odd_columns - j), words)
                store(target, j - left, low | high << 16)
            target += panel_words
