"""How a product is cut: into tasks for threads, slabs for the cache and strips for registers."""

import math
from typing import NamedTuple

import numba

from .. import cpu
from .formats import LINE, PANEL, STRIP, WORD

_TASKS_PER_THREAD = 2  # at least, so that a thread which is held up can be helped
_SLAB_WORDS = 2**13 // PANEL  # 32 KB of a panel, which stay in L1 while a block's strips pass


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


def slab_of(runs: int, words: int) -> tuple[int, int]:
    """The runs, and the words of each, to sum at a time: several whole runs, or a part of one."""
    if words <= _SLAB_WORDS:
        return -(-runs // -(-runs // (_SLAB_WORDS // words))), words
    return 1, -(-words // (-(-words // _SLAB_WORDS) * LINE)) * LINE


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
