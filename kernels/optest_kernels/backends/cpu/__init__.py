"""What the Numba kernels share: buffers, vectors, compilation and threads."""

from typing import Any, TypeAlias

from .buffers import (
    gather,
    load,
    load_every,
    load_native,
    load_wide,
    prefetch,
    read_ahead,
    scatter,
    store,
)
from .jit import Const, Scratch, Slot, helper, kernel, streamed
from .primitives import LANES, NATIVE, WIDE
from .threads import thread_count
from .vectors import (
    any_lane,
    bitcast,
    convert,
    fabs,
    fma,
    lane_numbers,
    lane_numbers_native,
    lane_numbers_wide,
    max_lanes,
    maximum,
    rint,
    shuffle,
    splat,
    splat_native,
    splat_wide,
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
    "NATIVE",
    "WIDE",
    "Buffer",
    "Const",
    "Scratch",
    "Slot",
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
    "lane_numbers_native",
    "lane_numbers_wide",
    "load",
    "load_every",
    "load_native",
    "load_wide",
    "max_lanes",
    "maximum",
    "prefetch",
    "read_ahead",
    "rint",
    "scatter",
    "shuffle",
    "splat",
    "splat_native",
    "splat_wide",
    "sqrt",
    "store",
    "streamed",
    "sum_lanes",
    "thread_count",
    "trunc",
    "where",
]
