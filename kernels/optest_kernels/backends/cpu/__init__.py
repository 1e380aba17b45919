"""What the Numba kernels share: buffers, vectors, compilation and threads."""

from typing import Any, TypeAlias

from .buffers import gather, load, prefetch, scatter, store
from .jit import Const, Scratch, helper, kernel, streamed
from .primitives import LANES
from .threads import thread_count
from .vectors import (
    any_lane,
    bitcast,
    convert,
    fabs,
    fma,
    lane_numbers,
    max_lanes,
    maximum,
    rint,
    shuffle,
    splat,
    sqrt,
    sum_lanes,
    trunc,
    where,
)

# For annotations: these values exist only in compiled code.
Buffer: TypeAlias = Any
Vector: TypeAlias = Any

__all__ = [
    "LANES",
    "Buffer",
    "Const",
    "Scratch",
    "Vector",
    "any_lane",
    "bitcast",
    "convert",
    "fabs",
    "fma",
    "gather",
    "helper",
    "kernel",
    "lane_numbers",
    "load",
    "max_lanes",
    "maximum",
    "prefetch",
    "rint",
    "scatter",
    "shuffle",
    "splat",
    "sqrt",
    "store",
    "streamed",
    "sum_lanes",
    "thread_count",
    "trunc",
    "where",
]
