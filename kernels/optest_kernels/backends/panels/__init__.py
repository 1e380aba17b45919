"""Our own matrix product, under the convolutions and, with AVX-512, matmul_v2.

The right side is packed in panels of PANEL columns, so that one step of the sum loads whole
registers. A strip of up to STRIP rows of the left side times a panel keeps all its sums in
registers. An element of a packed panel is a word of four bytes: one float32, or the bfloat16 values
of two neighbouring steps, whose products one instruction adds to a float32 sum.
"""

from .blocks import Blocks, pace_for, slab_of, strip_height, task_ranges
from .formats import LINE, PAIRS, PANEL, STRIP, WORD, contract, packed_dtype
from .packing import column_words, pack_columns, pack_rows
from .strips import Strip, keep_out_of_line, list_rows, multiply_strip, retyped, store_sums, word_at

__all__ = [
    "LINE",
    "PAIRS",
    "PANEL",
    "STRIP",
    "WORD",
    "Blocks",
    "Strip",
    "column_words",
    "contract",
    "keep_out_of_line",
    "list_rows",
    "multiply_strip",
    "pace_for",
    "pack_columns",
    "pack_rows",
    "packed_dtype",
    "retyped",
    "slab_of",
    "store_sums",
    "strip_height",
    "task_ranges",
    "word_at",
]
