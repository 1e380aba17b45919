"""Launches the kernels built on reduce.cuh, and the sum that several operators share."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT64, Array, Shape
from . import geometry
from .geometry import Axis
from .launch import Source, Struct, empty

_STATE_WORDS = 3  # doubles in the largest state of any job
_REDUCTION = Struct(kept=geometry.walk_type(1), reduced=geometry.walk_type(1), contiguous=INT64)

_SUM = Source(__file__, "sum.cu").kernel(
    "sum",
    [(dtype, dtype, width) for dtype, width in geometry.with_widths(FLOATS)]
    # The parts of a 16-bit matrix product are float32.
    + [(FLOAT32, out, width) for out in (FLOAT16, BFLOAT16) for width in (4, 1)],
)


class Lines(NamedTuple):
    """A dense array as lines to reduce: `kept` finds a line, and `reduced` moves along it."""

    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    contiguous: bool  # the innermost axis is reduced

    @property
    def run(self) -> int:
        """The length of the innermost axis."""
        innermost = self.reduced if self.contiguous else self.kept
        return innermost[-1].size if innermost else 1


@functools.lru_cache(geometry.CACHED_SHAPES)
def lines_of(shape: Shape, is_reduced: tuple[bool, ...]) -> Lines:
    axes = [
        (Axis(size, (stride,)), flag)
        for size, stride, flag in zip(shape, geometry.dense_strides(shape), is_reduced, strict=True)
        if size != 1
    ]
    kept, reduced = (
        tuple(geometry.merged(axis for axis, flag in axes if flag == wanted))
        for wanted in (False, True)
    )
    return Lines(kept, reduced, contiguous=not axes or axes[-1][1])


def launch_reduction(
    kernel: Callable[..., None], lines: Lines, width: int, arguments: Sequence[Any]
) -> None:
    """Run kernel(*arguments, reduction, states, to_merge, lines), twice if lines are split."""
    kept, reduced, contiguous = lines
    count = math.prod(axis.size for axis in kept)
    if contiguous:
        reduced = geometry.in_packs(reduced, width)
    else:
        kept = geometry.in_packs(kept, width)
    shape = _REDUCTION(
        kept=geometry.walk(kept, 1), reduced=geometry.walk(reduced, 1), contiguous=contiguous
    )
    sizes = (math.prod(axis.size for axis in axes) for axes in (kept, reduced))
    blocks, block, rounds = geometry.teams(*sizes, contiguous=contiguous)
    splits = geometry.split_count(arguments[0], blocks, rounds)
    states = empty(arguments[0], (count, splits, _STATE_WORDS), FLOAT64) if splits > 1 else None
    kernel((blocks, splits), block, *arguments, shape, states, 0, count)
    if splits > 1:
        blocks, block, _ = geometry.teams(count, splits, contiguous=True)
        kernel(blocks, block, *arguments, shape, states, splits, count)


def sum_into(out: Array, x: Array, lines: Lines, divisor: int = 1) -> None:
    """out = the sum of each line of x, over `divisor`."""
    if out.size:
        width = geometry.pack_width(lines.run, x)
        launch_reduction(_SUM[x.dtype, out.dtype, width], lines, width, (x, out, divisor))
