"""Packs the right side of a product: (panels, words, PANEL), with zeros past its edges."""

import math

import numpy as np

from ...core.dtypes import FLOAT32, INT32, Array, DType, Shape
from .. import cpu
from ..alignment import aligned_empty
from ..batches import batch_table, matrix_offsets, matrix_strides
from ..cpu import LANES, NATIVE, WIDE, Buffer, convert, load_native, load_wide, splat_wide, store
from ..cpu.transposes import transpose_block
from .formats import LINE, PAIRS, PANEL
from .strips import retyped


def padded_depth(depth: int) -> int:
    """The steps that a panel holds: whole blocks of words to transpose, in either format."""
    return -(-depth // (2 * LANES)) * 2 * LANES


def empty_panels(batch: Shape, depth: int, columns: int, dtype: DType) -> Array:
    return aligned_empty((*batch, -(-columns // PANEL), padded_depth(depth) * PANEL), dtype)


def pack_rows(rows: Array, dtype: DType, taps: int = 1) -> Array:
    """From a stack of (columns, depth), whose rows are dense. PAIRS are packed from bfloat16.

    A row is read as (channels, taps) and packed as (taps, channels), which suits a filter.
    """
    *batch, columns, depth = rows.shape
    panels = empty_panels((*batch,), depth, columns, dtype)
    rows, length = rows.view(PAIRS) if dtype == PAIRS else rows, padded_depth(depth)
    groups, words = panels.shape[-2] * PANEL // LINE, length * dtype.itemsize // INT32.itemsize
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


def pack_columns(matrices: Array) -> Array:
    """PAIRS from a bfloat16 stack of (depth, columns), whose rows are dense."""
    *batch, depth, columns = matrices.shape
    panels, pairs = empty_panels((*batch,), depth, columns, PAIRS), (depth + 1) // 2
    words = panels.view(INT32)
    sizes = depth, columns, matrix_strides(matrices)[0], words.shape[-1]
    arguments = batch_table(matrices, matrices, words), sizes, matrices.view(np.uint16), words
    _pack_columns.run(math.prod(batch) * pairs, matrices.size, *arguments)
    return panels


@cpu.kernel
def _pack_columns(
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
