"""What follows a convolution's sums: bias, residual, activation and the one rounding."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import NATIVE, Buffer, Slot, Vector, load_native, splat_native, store, where
from ...core.dtypes import Array, DType, accumulator
from .op import ConvPlan
from .weights import Weights

_UNLIMITED = (-math.inf, math.inf)


class Epilogue(NamedTuple):
    """out = clamp(sums + bias + residual, *limits). The residual may be `out` itself."""

    bias: Array | None = None
    residual: Array | None = None
    limits: tuple[float, float] = _UNLIMITED

    @property
    def is_empty(self) -> bool:
        return self.bias is None and self.residual is None and self.limits == _UNLIMITED

    def part(self, index: tuple[slice, ...]) -> "Epilogue":
        """The epilogue of out[index]."""
        if self.residual is None:
            return self
        return self._replace(residual=np.ascontiguousarray(self.residual[index]))


class Steps(NamedTuple):
    add_residual: bool
    low: float
    high: float


Convolve = Callable[[Array, Weights, Epilogue, Array], None]  # (x, weights, epilogue, out)


def bind(
    kernel: cpu.kernel[...], plan: ConvPlan, dtype: DType, settings: tuple[Any, ...], *slots: Slot
) -> Callable[[Array, Array, Epilogue, Array], None]:
    """A kernel whose last arguments are (steps, x, weights, bias, residual, out).

    `slots` are those of x and the weights, and `dtype` is that of `out`.
    """
    wide = accumulator(dtype)
    no_bias = np.zeros(plan.out_channels, wide)

    @functools.cache
    def bound(add_residual: bool, limits: tuple[float, float]) -> Callable[..., None]:
        ending = Slot(wide), Slot(dtype), Slot(dtype)
        return kernel.bind(*settings, Steps(add_residual, *limits), *slots, *ending)

    def run(x: Array, weights: Array, epilogue: Epilogue, out: Array) -> None:
        bias, residual, limits = epilogue
        bias = no_bias if bias is None else bias.astype(wide, copy=False)
        if residual is None:
            bound(False, limits)(x, weights, bias, out, out)
        else:
            bound(True, limits)(x, weights, bias, residual, out)

    return run


@cpu.helper
def finish(
    biased: Vector, residual: Buffer, out: Buffer, at: int, count: int, steps: Steps
) -> None:
    """Write the first `count` lanes to out[at:]."""
    if steps.add_residual:
        biased += load_native(residual, at, count)
    store(out, at, clamped(biased, steps), count)


@cpu.helper
def clamped(sums: Vector, steps: Steps) -> Vector:
    """Comparisons with NaN are false, so in this order NaN gets through."""
    low, high = splat_native(steps.low, sums), splat_native(steps.high, sums)
    sums = where(low > sums, low, sums)
    return where(high < sums, high, sums)


def apply(epilogue: Epilogue, sums: Array, out: Array, channels_last: bool) -> None:
    """Finish dense sums into `out`, which may be the same array."""
    if not out.flags.c_contiguous:
        dense = np.empty(out.shape, out.dtype)
        apply(epilogue, sums, dense, channels_last)
        out[...] = dense
        return
    filters = out.shape[3 if channels_last else 1]
    length = filters if channels_last else out.shape[2] * out.shape[3]
    bias, residual, limits = epilogue
    wide = accumulator(out.dtype)
    arguments = (
        np.zeros(filters, wide) if bias is None else bias.astype(wide, copy=False),
        out if residual is None else residual,
        out,
        Steps(residual is not None, *limits),
    )
    _finish_rows.run(out.size // length, out.size, sums, length, filters, channels_last, *arguments)


@cpu.kernel
def _finish_rows(
    start: int,
    stop: int,
    sums: Buffer,
    length: int,
    filters: int,
    channels_last: bool,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    """A row is a pixel's channels, or else one channel's plane."""
    for row in range(start, stop):
        plane_bias = splat_native(bias[0 if channels_last else row % filters], bias)
        for i in range(0, length, NATIVE):
            at, count = row * length + i, length - i
            addend = load_native(bias, i, count) if channels_last else plane_bias
            finish(load_native(sums, at, count) + addend, residual, out, at, count, steps)
