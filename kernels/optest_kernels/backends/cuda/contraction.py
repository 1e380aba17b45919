"""Describes a matrix product by the strides of its axes, and launches contraction.cuh on it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...core.dtypes import INT64, Array, accumulator
from . import geometry
from .geometry import Axis
from .launch import Struct, empty
from .reduction import lines_of, sum_into

_PATCH = 4  # kPatch: the rows and columns of one thread
_MAX_SIDE = 16  # kTile / kPatch: threads along a side of the largest block
_MIN_SHARE = 512  # depth that repays writing a tile of parts and reading it back


class Moves(NamedTuple):
    """What one step moves: an offset in each array, and the row and column in a padded `a`."""

    a: int = 0
    b: int = 0
    out: int = 0
    y: int = 0
    x: int = 0


_WALK = geometry.walk_type(len(Moves()))
_CONTRACTION = Struct(
    batch=_WALK,
    rows=_WALK,
    columns=_WALK,
    depth=_WALK,
    origin=(INT64, len(Moves())),
    height=INT64,
    width=INT64,
    a_along_depth=INT64,
    b_along_depth=INT64,
    out_size=INT64,
)


def axis(size: int, **moves: int) -> Axis:
    return Axis(size, Moves(**moves))


class Contraction(NamedTuple):
    """out[batch, rows, columns] = sum over depth of a[batch, rows, depth] b[batch, depth, columns].

    Each of the four is a tuple of axes, outermost first.
    """

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    origin: Moves = Moves()
    bounds: tuple[int, int] = (0, 0)  # the height and width of a padded `a`

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(math.prod(each.size for each in axes) for axes in self[:4])


def _innermost_step(axes: Sequence[Axis], operand: int) -> float:
    return next((abs(each.strides[operand]) for each in axes[::-1] if each.size > 1), math.inf)


@functools.lru_cache(geometry.CACHED_SHAPES)
def _prepared(product: Contraction) -> tuple[Any, int, tuple[int, int]]:
    """The kernel's argument, the number of tiles, and the smallest block that suits."""
    batch, rows, columns, _ = product.sizes
    across, down = (
        geometry.power_of_two(geometry.ceil_div(size, _PATCH), _MAX_SIDE)
        for size in (columns, rows)
    )
    tiles = geometry.ceil_div(rows, down * _PATCH) * geometry.ceil_div(columns, across * _PATCH)
    names = ("batch", "rows", "columns", "depth")
    argument = _CONTRACTION(
        **{name: geometry.walk(getattr(product, name), len(Moves())) for name in names},
        origin=product.origin,
        height=product.bounds[0],
        width=product.bounds[1],
        a_along_depth=_innermost_step(product.depth, 0) <= _innermost_step(product.rows, 0),
        b_along_depth=_innermost_step(product.depth, 1) <= _innermost_step(product.columns, 1),
        out_size=batch * rows * columns,
    )
    return argument, batch * tiles, (across, down)


def launch_whole(kernel: Callable[..., None], product: Contraction, *arguments: Any) -> None:
    """Run kernel(*arguments, contraction), each block taking the whole depth of its tiles."""
    shape, tiles, block = _prepared(product)
    if tiles:
        kernel(geometry.block_count(tiles), block, *arguments, shape)


def contract_into(
    kernel: Callable[..., None], product: Contraction, a: Array, b: Array, out: Array
) -> None:
    """Run kernel(a, b, out, parts, contraction), sharing out a deep sum that has few tiles."""
    shape, tiles, block = _prepared(product)
    *kept, depth = product.sizes
    covers_out = tiles and math.prod(kept) == out.size
    splits = geometry.split_count(out, tiles, depth // _MIN_SHARE) if covers_out else 1
    if splits == 1:
        launch_whole(kernel, product, a, b, out, None)
        return
    parts = empty(out, (splits, out.size), accumulator(out.dtype))
    kernel((tiles, splits), block, a, b, out, parts, shape)
    sum_into(out, parts, lines_of(parts.shape, (True, False)))
