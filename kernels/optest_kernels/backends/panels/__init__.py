"""Our own matrix product, which the convolutions and the bfloat16 products are built on.

The right side is packed in panels of PANEL columns, so that one step of the sum loads whole
registers. A strip of up to STRIP rows of the left side times a panel keeps all its sums in
registers. An element of a packed panel is a word of four bytes: one float32, or the bfloat16 values
of two neighbouring steps, whose products one instruction adds to a float32 sum.
"""

from .blocks import Blocks, pace_for, slab_depth, strip_height, task_ranges
from .formats import LINE, PAIRS, PANEL, STRIP, WORD, contract, packed_dtype
from .packing import empty_panels, pack_columns, pack_rows, padded_depth
from .strips import keep_out_of_line, multiply_strip, retyped, store_sums

__all__ = [
    "LINE",
    "PAIRS",
    "PANEL",
    "STRIP",
    "WORD",
    "Blocks",
    "contract",
    "empty_panels",
    "keep_out_of_line",
    "multiply_strip",
    "pace_for",
    "pack_columns",
    "pack_rows",
    "packed_dtype",
    "padded_depth",
    "retyped",
    "slab_depth",
    "store_sums",
    "strip_height",
    "task_ranges",
]
