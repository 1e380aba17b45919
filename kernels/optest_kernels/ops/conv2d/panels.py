"""The matrix product at the heart of our own NHWC kernels, and the filter layout that it reads.

Filters are packed in panels of 16, interleaved so that one step of the sum loads two vectors.
Six pixels times one panel makes twelve vectors of sums, which stay in AVX2's 16 registers.
"""

from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, Vector, fma, load, prefetch, splat, store
from ...core.dtypes import FLOAT32, Array, DType, Shape
from .op import ConvPlan

STRIP = 6  # pixels
PANEL = 2 * LANES  # filters
LINE = 16  # float32 elements in a cache line


class Geometry(NamedTuple):
    """A ConvPlan in the flat form that compiled code takes."""

    batch: int
    channels: int
    filters: int
    height: int
    width: int
    out_height: int
    out_width: int
    window_height: int
    window_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int

    @classmethod
    def of(cls, plan: ConvPlan) -> "Geometry":
        counts = plan.batch, plan.in_channels, plan.out_channels
        pairs = *plan.in_size, *plan.out_size, *plan.window, *plan.strides, *plan.dilations
        return cls(*counts, *pairs, plan.paddings[0], plan.paddings[2])


def empty_panels(filters: int, shape: Shape, dtype: DType = FLOAT32) -> Array:
    """(panels, *shape, PANEL), starting on a cache line so that no load straddles two."""
    whole = (-(-filters // PANEL), *shape, PANEL)
    line = LINE * FLOAT32.itemsize
    size = int(np.prod(whole)) * dtype.itemsize
    raw = np.empty(size + line, np.uint8)
    return raw[-raw.ctypes.data % line :][:size].view(dtype).reshape(whole)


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
        source, lanes = filter + panel * PANEL * depth, filters - panel * PANEL
        for channel in range(channels):
            for tap in range(taps):
                target = panels + (panel * depth + tap * channels + channel) * PANEL
                for lane in range(PANEL):
                    target[lane] = (
                        source[lane * depth + channel * taps + tap] if lane < lanes else 0
                    )


@cpu.helper
def multiply_strip(
    rows: Buffer, stride: int, panel: Buffer, depth: int, sums: Buffer, ahead: Buffer, step: int
) -> None:
    """sums[STRIP, PANEL] = rows[STRIP, depth] @ panel[depth, PANEL].

    On the way it prefetches ahead[:depth * step], so that weights arrive from memory while the
    multipliers are busy.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0, sums), splat(0, sums)
    for k in range(depth):
        weights = load(panel, k * PANEL), load(panel, k * PANEL + LANES)
        prefetch(ahead, k * step)
        s0 = _add_products(s0, weights, rows[k])
        s1 = _add_products(s1, weights, rows[k + stride])
        s2 = _add_products(s2, weights, rows[k + 2 * stride])
        s3 = _add_products(s3, weights, rows[k + 3 * stride])
        s4 = _add_products(s4, weights, rows[k + 4 * stride])
        s5 = _add_products(s5, weights, rows[k + 5 * stride])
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
    store(target, at + LANES, pair[1])


class Blocks(NamedTuple):
    """How a product is cut into tasks: `rows` of the left side times `panels` of filters."""

    rows: int
    panels: int
    per_row_block: int  # tasks
    tasks: int


TASKS_PER_THREAD = 4


def cut(rows: int, most_rows: int, panels: int, threads: int) -> Blocks:
    """Even blocks of whole strips, cut between panels too if the threads would go short."""
    strips = -(-rows // STRIP)
    row_blocks = -(-strips // max(most_rows // STRIP, 1))
    block_strips = -(-strips // row_blocks)
    row_blocks = -(-strips // block_strips)
    wanted = 1 if threads == 1 else -(-threads * TASKS_PER_THREAD // row_blocks)
    block_panels = -(-panels // wanted)
    per_row_block = -(-panels // block_panels)
    return Blocks(block_strips * STRIP, block_panels, per_row_block, row_blocks * per_row_block)
