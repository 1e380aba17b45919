"""scale on the CPU."""

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, convert, fma, load, store
from ...core import registry
from ...core.dtypes import FLOATS, INT32, INT64, Array
from .op import ScalePlan

_NOTHING = -0.0  # the addend that changes no float, not even the sign of a zero


@cpu.kernel
def _scale_floats(
    start: int, stop: int, x: Buffer, before: float, factor: float, after: float, out: Buffer
) -> None:
    # In float64 the attributes keep their values, and narrower data cannot overflow on the way.
    for i in range(start, stop, LANES):
        wide = convert(load(x, i, stop - i), np.float64)
        store(out, i, convert(fma(wide + before, factor, after), x), stop - i)


@cpu.kernel
def _scale_integers(
    start: int, stop: int, x: Buffer, before: float, factor: float, after: float, out: Buffer
) -> None:
    for i in range(start, stop, LANES):
        store(out, i, (load(x, i, stop - i) + before) * factor + after, stop - i)


@registry.kernel("scale", dtypes=(*FLOATS, INT32, INT64))
def forward(plan: ScalePlan, x: Array, out: Array) -> None:
    kernel, nothing = (_scale_integers, 0) if x.dtype.kind == "i" else (_scale_floats, _NOTHING)
    before, after = (nothing, plan.bias) if plan.bias_after_scale else (plan.bias, nothing)
    kernel.run(x.size, x.size, x, before, plan.scale, after, out)


@registry.kernel("scale", dtypes=FLOATS, backward=True)
def backward(plan: ScalePlan, grad: Array, x: Array, dx: Array) -> None:
    _scale_floats.run(x.size, x.size, grad, _NOTHING, plan.scale, _NOTHING, dx)
