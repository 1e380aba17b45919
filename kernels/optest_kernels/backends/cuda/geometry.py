"""Grids, pack widths and index maps: the host side of packs.cuh, indexing.cuh and teams.cuh."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import INT64, Array, DType, Shape
from ...core.errors import UnsupportedError
from .launch import Struct, address, multiprocessors

WARP = 32
BLOCK = 256  # eight fit a multiprocessor, and leave each thread 32 registers or more
PACK_BYTES = 16  # the widest load and store
MAX_AXES = 10  # that cannot be merged; Paddle's tensors have at most 9 in all
MAX_BLOCKS = 2**16  # some 60 waves on an H100, so the last, partial one costs little
CACHED_SHAPES = 1024  # many networks' worth of distinct layers
_RESIDENT_BLOCKS = 8  # on a multiprocessor, which holds 2048 threads
_ITEMS_PER_MEMBER = 8  # enough work for a thread to outweigh the shuffles that end it

DIVISOR = Struct(value=INT64, multiplier=np.dtype(np.uint64), shift=INT64)
_FLAT = Struct(count=INT64, packs=INT64)


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in elements, one for each operand


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(at_least: int, at_most: int) -> int:
    """The smallest power of two from `at_least` up, or `at_most` if that is smaller."""
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


def full_width(dtype: DType) -> int:
    return PACK_BYTES // dtype.itemsize


def with_widths(dtypes: Iterable[DType]) -> list[tuple[DType, int]]:
    """The instances of a kernel that moves whole packs where it can, and else single elements."""
    return [(dtype, width) for dtype in dtypes for width in (full_width(dtype), 1)]


def pack_width(run: int, *arrays: Array) -> int:
    """The full width, if each contiguous run of `run` elements is made of aligned packs."""
    width = full_width(arrays[0].dtype)
    return width if run % width == 0 and _aligned(width, arrays) else 1


def _aligned(width: int, arrays: Iterable[Array]) -> bool:
    return all(address(array) % (width * array.itemsize) == 0 for array in arrays)


def block_count(wanted: int) -> int:
    """Kernels stride over whatever a grid of this many blocks leaves."""
    return max(1, min(wanted, MAX_BLOCKS))


def thread_each(count: int) -> tuple[int, int]:
    """The grid and block for a loop over `count` items."""
    threads = max(1, min(count, BLOCK))
    return block_count(ceil_div(count, threads)), threads


def launch_map(kernel: Callable[..., None], arrays: Sequence[Array], *constants: Any) -> None:
    """Run kernel(*arrays, *constants, flat), which hands its equally long arrays to `map`."""
    count, width = arrays[0].size, min(full_width(array.dtype) for array in arrays)
    packs = count // width if _aligned(width, arrays) else 0
    shape = thread_each(ceil_div(packs, 2) or count)
    kernel(*shape, *arrays, *constants, _FLAT(count=count, packs=packs))


class Teams(NamedTuple):
    """The launch shape for `Team` in teams.cuh."""

    blocks: int
    block: tuple[int, int]
    rounds: int  # times over that a line holds a team's fair share of work


def teams(lines: int, length: int, *, contiguous: bool) -> Teams:
    """Teams for `lines` lines of `length` items, each contiguous or else side by side."""
    side_by_side = 1 if contiguous else power_of_two(lines, WARP)
    size = power_of_two(ceil_div(length, _ITEMS_PER_MEMBER), BLOCK // side_by_side)
    per_block = max(power_of_two(lines, BLOCK // size), WARP // size)
    block = (size, per_block) if contiguous else (per_block, size)
    rounds = length // (size * _ITEMS_PER_MEMBER)
    return Teams(block_count(ceil_div(lines, per_block)), block, rounds)


def split_count(like: Array, blocks: int, at_most: int) -> int:
    """Among how many blocks to share each sum, so that a grid of `blocks` fills the device."""
    return max(1, min(_RESIDENT_BLOCKS * multiprocessors(like) // blocks, at_most))


@functools.lru_cache(CACHED_SHAPES)
def divisor(value: int) -> Any:
    """A `Divisor`; the multiplier is 2**(64 + shift) / value rounded up, less its top bit."""
    shift = (value - 1).bit_length()
    return DIVISOR(value=value, multiplier=ceil_div(2 ** (64 + shift), value) - 2**64, shift=shift)


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same offsets in the same order; outermost first."""
    fewest: list[Axis] = []
    for size, strides in axes:
        if fewest and fewest[-1].strides == tuple(size * stride for stride in strides):
            fewest[-1] = Axis(fewest[-1].size * size, strides)
        elif size != 1:
            fewest.append(Axis(size, strides))
    return fewest


def in_packs(axes: Sequence[Axis], width: int) -> tuple[Axis, ...]:
    """The same axes, with the innermost counting packs."""
    return (
        *axes[:-1],
        *(Axis(size // width, tuple(width * s for s in strides)) for size, strides in axes[-1:]),
    )


@functools.cache
def walk_type(operands: int) -> Struct:
    strides = (INT64, MAX_AXES * operands)
    return Struct(count=INT64, rank=INT64, sizes=(DIVISOR, MAX_AXES), strides=strides)


@functools.lru_cache(CACHED_SHAPES)
def walk(axes: tuple[Axis, ...], operands: int) -> Any:
    """A `Walk` over `axes`, given outermost first."""
    count = math.prod(axis.size for axis in axes)
    inner_first = merged(axes if count else ())[::-1] or [Axis(1, (0,) * operands)]
    if len(inner_first) > MAX_AXES:
        raise UnsupportedError(
            f"the shapes leave {len(inner_first)} axes that cannot be merged, and the CUDA kernels"
            f" take at most {MAX_AXES}; transpose the arrays so that like axes are neighbours"
        )
    return walk_type(operands)(
        count=count,
        rank=len(inner_first),
        sizes=[divisor(axis.size) for axis in inner_first],
        strides=[stride for axis in inner_first for stride in axis.strides],
    )
