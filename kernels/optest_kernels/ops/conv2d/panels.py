"""The matrix product at the heart of our own NHWC kernels, and the filter layout that it reads.

Filters are packed in panels, interleaved so that one step of the sum loads two registers: 16
filters, or 32 with AVX-512. A strip of six pixels times a panel makes twelve registers of sums.
"""

import math
from typing import Any, NamedTuple

import numba

from ...backends import cpu
from ...backends.alignment import aligned_empty
from ...backends.cpu import (
    LANES,
    NATIVE,
    Buffer,
    Vector,
    fma,
    load_native,
    prefetch,
    splat_native,
    store,
)
from ...backends.cpu.primitives import primitive
from ...core.dtypes import FLOAT32, Array, Shape

STRIP = 6  # rows of the left side; a short strip has one fewer
PANEL = 2 * NATIVE  # filters
LINE = 16  # float32 elements in a cache line
AHEAD = PANEL // 4  # elements prefetched for each step of a sum: about what memory gives one core
EXACT_ROWS = (STRIP - 1) * (STRIP - 2)  # from here up, whole and short strips fill any block
_TASKS_PER_THREAD = 2  # at least, so that a thread which is held up can be helped


def empty_panels(filters: int, shape: Shape) -> Array:
    """(panels, *shape, PANEL)."""
    return aligned_empty((-(-filters // PANEL), *shape, PANEL), FLOAT32)


def pack(filter: Array) -> Array:
    """A filter as (panels, taps, channels, PANEL), with zeros to fill the last panel."""
    filters, channels, height, width = filter.shape
    panels = empty_panels(filters, (height * width, channels))
    _pack.run(len(panels), filter.size, filter, filters, channels, height * width, panels)
    return panels


@cpu.kernel
def _pack(
    start: int, stop: int, filter: Buffer, filters: int, channels: int, taps: int, panels: Buffer
) -> None:
    depth = channels * taps
    for panel in range(start, stop):
        lanes = filters - panel * PANEL
        for channel in range(channels):
            for tap in range(taps):
                source = filter + panel * PANEL * depth + channel * taps + tap
                target = panels + (panel * depth + tap * channels + channel) * PANEL
                for lane in range(PANEL):
                    target[lane] = source[lane * depth] if lane < lanes else 0


class Blocks(NamedTuple):
    """A product cut into tasks: `down` blocks of its rows times `across` blocks of its panels."""

    rows: int
    panels: int
    down: int
    across: int
    stride: int  # between the rows of a block in scratch memory

    @classmethod
    def cut(cls, rows: int, most_rows: int, depth: int, filters: int) -> "Blocks":
        """Even blocks, as many for each thread. Cutting across repeats work, so it comes last."""
        share, panels = numba.config.NUMBA_NUM_THREADS * _TASKS_PER_THREAD, -(-filters // PANEL)
        down, across = -(-rows // most_rows), 1
        if down >= share:
            down += -down % share
        else:
            across = min(share // math.gcd(down, share), panels)
        # Room to overrun by a vector, and an odd number of lines, so that rows share no cache set.
        return cls(rows, panels, down, across, -(-(depth + LANES) // LINE) * LINE | LINE)

    @property
    def tasks(self) -> int:
        return self.down * self.across

    @property
    def held_rows(self) -> int:
        """The most that a block holds, with those that a strip may read past its end."""
        return -(-self.rows // self.down) + STRIP


@cpu.helper
def task_ranges(blocks: Blocks, task: int, filters: int) -> tuple[int, int, int, int]:
    """A task's first row, its number of rows, its first filter and the end of its filters."""
    i, j = divmod(task, blocks.across)
    first, stop = blocks.rows * i // blocks.down, blocks.rows * (i + 1) // blocks.down
    left, right = blocks.panels * j // blocks.across, blocks.panels * (j + 1) // blocks.across
    return first, stop - first, left * PANEL, min(right * PANEL, filters)


@cpu.helper
def strip_height(remaining: int) -> int:
    """Whole strips, until short ones fill the rest exactly: a 7x7 image wastes no row."""
    short = STRIP - 1
    return min(remaining, STRIP if remaining % short or remaining > short * short else short)


@cpu.helper
def rows_read(rows: int) -> int:
    """How far the strips of a block may read. Stale subnormals there would slow them down."""
    return rows if rows >= EXACT_ROWS else rows + STRIP - 2


@cpu.helper
def multiply_strip(
    strip: Buffer, stride: int, rows: int, panel: Buffer, depth: int, sums: Buffer, ahead: Buffer
) -> None:
    """sums[rows, PANEL] = strip[rows, depth] @ panel[depth, PANEL], for a short strip at least.

    It prefetches ahead[: AHEAD * depth], which then arrives while the multipliers are busy.
    """
    keep_out_of_line()
    s0 = s1 = s2 = s3 = s4 = s5 = splat_native(0, sums), splat_native(0, sums)
    for k in range(depth):
        weights = load_native(panel, k * PANEL), load_native(panel, k * PANEL + NATIVE)
        prefetch(ahead, k * AHEAD)
        s0 = _add_products(s0, weights, strip[k])
        s1 = _add_products(s1, weights, strip[k + stride])
        s2 = _add_products(s2, weights, strip[k + 2 * stride])
        s3 = _add_products(s3, weights, strip[k + 3 * stride])
        s4 = _add_products(s4, weights, strip[k + 4 * stride])
        if rows == STRIP:  # the compiler makes one loop for each answer
            s5 = _add_products(s5, weights, strip[k + 5 * stride])
    _store_pair(sums, 0, s0)
    _store_pair(sums, PANEL, s1)
    _store_pair(sums, 2 * PANEL, s2)
    _store_pair(sums, 3 * PANEL, s3)
    _store_pair(sums, 4 * PANEL, s4)
    _store_pair(sums, 5 * PANEL, s5)


@cpu.helper
def _add_products(
    sums: tuple[Vector, Vector], weights: tuple[Vector, Vector], value: float
) -> tuple[Vector, Vector]:
    return fma(weights[0], value, sums[0]), fma(weights[1], value, sums[1])


@cpu.helper
def _store_pair(target: Buffer, at: int, pair: tuple[Vector, Vector]) -> None:
    store(target, at, pair[0])
    store(target, at + NATIVE, pair[1])


@primitive(lambda: numba.types.none)
def keep_out_of_line(builder: Any, result: Any) -> None:
    """keep_out_of_line(): inlined, a hot loop shares registers with its caller, and spills."""
    builder.function.attributes.discard("alwaysinline")
    builder.function.attributes.add("noinline")


@primitive(lambda buffer, like: like)
def retyped(builder: Any, result: Any, buffer: Any, like: Any) -> Any:
    """retyped(buffer, like): the same address, as a buffer of the other's dtype."""
    return builder.bitcast(buffer.value, like.value.type)
