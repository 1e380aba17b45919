"""relu on the CPU, on bit patterns: no conversion, and both 16-bit dtypes share one kernel.

Read as signed integers, the floats from -0 to -inf are the lowest values of all. Every NaN and
every positive number lies above the pattern of -inf.
"""

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, load, store, where
from ...core import registry
from ...core.dtypes import FLOATS, Array
from ...core.op import Plan

_BITS = {dtype: np.dtype(f"i{dtype.itemsize}") for dtype in FLOATS}
_MINUS_INFINITY = {dtype: int(np.array(-np.inf, dtype).view(_BITS[dtype])) for dtype in FLOATS}


@cpu.kernel
def _rectify(start: int, stop: int, x: Buffer, minus_infinity: int, out: Buffer) -> None:
    whole = stop - (stop - start) % LANES
    for i in range(start, whole, LANES):
        bits = load(x, i)
        store(out, i, where(bits > minus_infinity, bits, 0))
    for i in range(whole, stop):
        out[i] = x[i] if x[i] > minus_infinity else 0


@cpu.kernel
def _gate(start: int, stop: int, grad: Buffer, x: Buffer, minus_infinity: int, out: Buffer) -> None:
    for i in range(start, stop, LANES):
        bits = load(x, i, stop - i)
        passes = (bits > minus_infinity) & (bits != 0)
        store(out, i, where(passes, load(grad, i, stop - i), 0), stop - i)


@registry.kernel("relu", dtypes=FLOATS)
def forward(plan: Plan, x: Array, out: Array) -> None:
    bits = _BITS[x.dtype]
    target = cpu.streamed(out.view(bits), x)
    _rectify.run(x.size, x.size, x.view(bits), _MINUS_INFINITY[x.dtype], target)


@registry.kernel("relu", dtypes=FLOATS, backward=True)
def backward(plan: Plan, grad: Array, x: Array, dx: Array) -> None:
    bits, minus_infinity = _BITS[x.dtype], _MINUS_INFINITY[x.dtype]
    target = cpu.streamed(dx.view(bits), grad, x)
    _gate.run(x.size, x.size, grad.view(bits), x.view(bits), minus_infinity, target)
