"""Transposes stacks of matrices, eight rows by eight columns at a time in registers."""

from ...core.dtypes import Array
from .. import cpu
from . import LANES, Buffer, Vector, load, shuffle, store

_TILE = 64  # rows and columns: a tile and its transpose both stay in the L1 cache

Four = tuple[Vector, Vector, Vector, Vector]


def transpose(x: Array, out: Array) -> None:
    """out[i] = x[i].T, for dense arrays of rank 3."""
    count, rows, columns = x.shape
    if min(rows, columns) < LANES:
        out[...] = x.mT
    else:
        tiles = count * -(-rows // _TILE) * -(-columns // _TILE)
        _transpose.run(tiles, x.size, x, out, rows, columns)


@cpu.kernel
def _transpose(start: int, stop: int, x: Buffer, out: Buffer, rows: int, columns: int) -> None:
    """A block at an edge is moved inwards, and writes some elements a second time."""
    for tile in range(start, stop):
        line, across = divmod(tile, -(-columns // _TILE))
        matrix, down = divmod(line, -(-rows // _TILE))
        source, target = x + matrix * rows * columns, out + matrix * rows * columns
        for left in range(across * _TILE, min((across + 1) * _TILE, columns), LANES):
            for top in range(down * _TILE, min((down + 1) * _TILE, rows), LANES):
                i, j = min(top, rows - LANES), min(left, columns - LANES)
                transpose_block(source + (i * columns + j), columns, target + (j * rows + i), rows)


@cpu.helper
def transpose_block(x: Buffer, pitch: int, out: Buffer, out_pitch: int) -> None:
    """Eight rows by eight columns."""
    upper, lower = _transpose_halves(x, pitch), _transpose_halves(x + 4 * pitch, pitch)
    for i in range(4):
        store(out, i * out_pitch, shuffle(upper[i], lower[i], (0, 1, 2, 3, 8, 9, 10, 11)))
        store(out, (i + 4) * out_pitch, shuffle(upper[i], lower[i], (4, 5, 6, 7, 12, 13, 14, 15)))


@cpu.helper
def _transpose_halves(x: Buffer, pitch: int) -> Four:
    """Four rows, as two 4x4 matrices side by side, each transposed."""
    even, odd = _zip(load(x, 0), load(x, 2 * pitch)), _zip(load(x, pitch), load(x, 3 * pitch))
    return (*_zip(even[0], odd[0]), *_zip(even[1], odd[1]))


@cpu.helper
def _zip(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    return shuffle(a, b, (0, 8, 1, 9, 4, 12, 5, 13)), shuffle(a, b, (2, 10, 3, 11, 6, 14, 7, 15))
