"""relu on the CPU, on bit patterns: no conversion, and both 16-bit dtypes share one kernel.

Read as signed integers, the floats from -0 to -inf are the lowest values of all. Every NaN and
every positive number lies above the pattern of -inf.
"""

from collections.abc import Callable

import numpy as np

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, Slot, load_wide, store, where
from ...core import registry
from ...core.dtypes import FLOATS
from ...core.kernel import Staged
from ...core.op import Plan

_BITS = {dtype: np.dtype(f"i{dtype.itemsize}") for dtype in FLOATS}
_MINUS_INFINITY = {dtype: int(np.array(-np.inf, dtype).view(_BITS[dtype])) for dtype in FLOATS}


@cpu.kernel
def _rectify(start: int, stop: int, minus_infinity: int, x: Buffer, out: Buffer) -> None:
    for i in range(start, stop, WIDE):
        bits = load_wide(x, i, stop - i)
        store(out, i, where(bits > minus_infinity, bits, 0), stop - i)


@cpu.kernel
def _gate(start: int, stop: int, minus_infinity: int, grad: Buffer, x: Buffer, out: Buffer) -> None:
    for i in range(start, stop, WIDE):
        bits = load_wide(x, i, stop - i)
        passes = (bits > minus_infinity) & (bits != 0)
        store(out, i, where(passes, load_wide(grad, i, stop - i), 0), stop - i)


def _bind(kernel: cpu.kernel[...], plan: Plan, inputs: int) -> Callable[..., None]:
    (out,) = plan.outputs
    bits = _BITS[out.dtype]
    slots = *[Slot(bits)] * inputs, Slot.for_output(bits, (inputs + 1) * out.size)
    return kernel.bind(out.size, out.size, _MINUS_INFINITY[out.dtype], *slots)


registry.kernel("relu", dtypes=FLOATS)(Staged(lambda plan: _bind(_rectify, plan, 1)))
registry.kernel("relu", dtypes=FLOATS, backward=True)(Staged(lambda plan: _bind(_gate, plan, 2)))
