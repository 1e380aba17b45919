"""How a product is cut: into tasks for threads, slabs for the cache and strips for registers."""

import math
from typing import NamedTuple

import numba

from ...core.dtypes import DType
from .. import cpu
from .formats import LINE, PANEL, STRIP, WORD

_TASKS_PER_THREAD = 2  # at least, so that a thread which is held up can be helped
_SLAB_BYTES = 2**15  # of one panel, which every strip of a block meets before the next part


class Blocks(NamedTuple):
    """A product cut into tasks: `down` blocks of its rows times `across` blocks of its panels."""

    rows: int
    panels: int
    down: int
    across: int

    @classmethod
    def cut(cls, rows: int, most_rows: int, columns: int, products: int = 1) -> "Blocks":
        """Even blocks, as many for each thread. Cutting across repeats work, so it comes last."""
        threads, panels = numba.config.NUMBA_NUM_THREADS, -(-columns // PANEL)
        share = -(-threads * _TASKS_PER_THREAD // products)
        down, across = -(-rows // most_rows), 1
        if down >= share:
            down = min(down + -down % share, rows)
        elif panels < share:
            down = min(share, -(-rows // STRIP))
        else:
            across = share // math.gcd(down, share)
        return cls(rows, panels, down, across)

    @property
    def tasks(self) -> int:
        return self.down * self.across

    @property
    def most_rows(self) -> int:
        return -(-self.rows // self.down)


def slab_depth(depth: int, dtype: DType) -> int:
    """The steps of the sum to take at a time: an even share, in whole cache lines."""
    slabs = -(-depth * PANEL * dtype.itemsize // _SLAB_BYTES)
    return -(-depth // (slabs * 2 * LINE)) * 2 * LINE


@cpu.helper
def task_ranges(blocks: Blocks, task: int, columns: int) -> tuple[int, int, int, int]:
    """A task's first row, its number of rows, its first column and the end of its columns."""
    i, j = divmod(task, blocks.across)
    first, stop = blocks.rows * i // blocks.down, blocks.rows * (i + 1) // blocks.down
    left, right = blocks.panels * j // blocks.across, blocks.panels * (j + 1) // blocks.across
    return first, stop - first, left * PANEL, min(right * PANEL, columns)


@cpu.helper
def pace_for(rows: int) -> int:
    """The pace at which the strips of these rows prefetch as much as they read of a panel."""
    return min(-(-PANEL // -(-rows // STRIP)), LINE) * WORD


@cpu.helper
def strip_height(remaining: int) -> int:
    """The last two strips share their rows, since a thin strip leaves the multipliers waiting."""
    if remaining >= 2 * STRIP:
        return STRIP
    return remaining if remaining <= STRIP else (remaining + 1) // 2
