"""scale on the CPU."""

from typing import Any

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, convert, fma, load, store
from ...core import registry
from ...core.dtypes import FLOAT64, FLOATS, INT32, INT64, Array
from .op import ScalePlan

_NOTHING = -0.0  # the addend that changes no float, not even the sign of a zero
# Attributes of these sizes fit float32, and adding one to a finite float32 leaves it finite.
_SMALLEST, _LARGEST = 2.0**-100, 2.0**100


@cpu.kernel
def _scale_floats(
    start: int, stop: int, x: Buffer, before: float, factor: float, after: float, out: Buffer
) -> None:
    for i in range(start, stop, LANES):
        values = convert(load(x, i, stop - i), factor)
        store(out, i, fma(values + before, factor, after), stop - i)


@cpu.kernel
def _scale_integers(
    start: int, stop: int, x: Buffer, before: float, factor: float, after: float, out: Buffer
) -> None:
    for i in range(start, stop, LANES):
        store(out, i, (load(x, i, stop - i) + before) * factor + after, stop - i)


def _run_floats(x: Array, terms: tuple[float, float, float], out: Array) -> None:
    """The type of the terms sets the precision of the arithmetic."""
    fit = all(term == 0 or _SMALLEST < abs(term) < _LARGEST for term in terms)
    number: Any = np.float32 if fit and x.dtype != FLOAT64 else float
    before, factor, after = map(number, terms)
    _scale_floats.run(x.size, x.size, x, before, factor, after, cpu.streamed(out, x))


@registry.kernel("scale", dtypes=(*FLOATS, INT32, INT64))
def forward(plan: ScalePlan, x: Array, out: Array) -> None:
    nothing = 0 if x.dtype.kind == "i" else _NOTHING
    before, after = (nothing, plan.bias) if plan.bias_after_scale else (plan.bias, nothing)
    if x.dtype.kind == "i":
        _scale_integers.run(x.size, x.size, x, before, plan.scale, after, cpu.streamed(out, x))
    else:
        _run_floats(x, (before, plan.scale, after), out)


@registry.kernel("scale", dtypes=FLOATS, backward=True)
def backward(plan: ScalePlan, grad: Array, x: Array, dx: Array) -> None:
    _run_floats(grad, (_NOTHING, plan.scale, _NOTHING), dx)
