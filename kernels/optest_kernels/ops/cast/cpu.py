"""cast on the CPU: compiled where speed or rounding needs it, and otherwise NumPy's own loops.

Only conversions to and from float32, and the few that NumPy gets wrong, are compiled. Any other
pair that involves an 8-bit or a 16-bit float takes two steps, and only the second rounds.
"""

import numpy as np

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, load_wide, read_ahead, store, trunc
from ...core import registry
from ...core.dtypes import BFLOAT16, FLOAT8S, FLOAT16, FLOAT32, FLOAT64, FLOATS, Array, DType
from . import cpu_float8
from .op import DIFFERENTIABLE, DTYPES, CastPlan, require_gradient

_HALVES = (FLOAT16, BFLOAT16)
_BLOCK = 2**17  # elements between two steps: enough for threads, and few enough for the L2 cache


@registry.kernel("cast", dtypes=DTYPES)
def forward(plan: CastPlan, x: Array, out: Array) -> None:
    _cast(x, out, plan.saturate)


@registry.kernel("cast", dtypes=DIFFERENTIABLE, backward=True)
def backward(plan: CastPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    require_gradient(plan)
    _cast(grad_out, grad_x, saturate=False)


def _cast(x: Array, out: Array, saturate: bool) -> None:
    source, target = x.dtype, out.dtype
    to_integer = target.kind in "iu"
    if source == target and not (saturate and target in FLOAT8S):
        np.copyto(out, x)
    elif target in FLOAT8S and source in FLOATS:
        cpu_float8.encode(x, out, saturate)
    elif source in FLOAT8S and target in FLOATS:
        cpu_float8.decode(x, out)
    elif source in FLOAT8S or target in FLOAT8S:  # an integer that float32 rounds overflows anyway
        _in_two_steps(x.reshape(-1), FLOAT32, out.reshape(-1), saturate)
    elif (between := _exact_step(source, target)) is not None:
        _in_two_steps(x.reshape(-1), between, out.reshape(-1), saturate)
    elif to_integer and source in FLOATS:
        _round.run(x.size, x.size, x, cpu.streamed(out, x), saturate)
    elif FLOAT32 in (source, target) or target in _HALVES:
        _convert.run(x.size, x.size, x, cpu.streamed(out, x))
    elif saturate and source.kind in "iu":
        given, wanted = np.iinfo(source), np.iinfo(target)
        low, high = max(given.min, wanted.min), min(given.max, wanted.max)
        np.clip(x, source.type(low), source.type(high), out=out, casting="unsafe")
    else:
        with np.errstate(invalid="ignore"):  # a signalling NaN is nonzero like any other
            np.copyto(out, x, casting="unsafe")


def _exact_step(source: DType, target: DType) -> DType | None:
    """The float that holds every value of `source`, if the pair goes by way of one."""
    if FLOAT32 in (source, target) or not (source in _HALVES or target in _HALVES):
        return None
    return {1: FLOAT32, 2: FLOAT32, 4: FLOAT64}.get(source.itemsize)


def _in_two_steps(x: Array, between: DType, out: Array, saturate: bool) -> None:
    scratch = np.empty(min(x.size, _BLOCK), between)
    for start in range(0, x.size, _BLOCK):
        block, exact = slice(start, start + _BLOCK), scratch[: x.size - start]
        _cast(x[block], exact, saturate=False)
        _cast(exact, out[block], saturate)


@cpu.kernel
def _convert(start: int, stop: int, x: Buffer, out: Buffer) -> None:
    for i in range(start, stop, WIDE):
        read_ahead(x, i)
        store(out, i, load_wide(x, i, stop - i), stop - i)


@cpu.kernel
def _round(start: int, stop: int, x: Buffer, out: Buffer, to_nearest: bool) -> None:
    for i in range(start, stop, WIDE):
        read_ahead(x, i)
        value = load_wide(x, i, stop - i)
        store(out, i, value if to_nearest else trunc(value), stop - i)  # a store rounds and clamps
