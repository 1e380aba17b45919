"""What follows a convolution's sums: bias, residual, activation and the one rounding."""

import math
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, Vector, load, splat, store, where
from ...core.dtypes import Array, accumulator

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

    def arguments(self, filters: int, out: Array) -> tuple[Array, Array, Array, "Steps"]:
        """(bias, residual, out, steps), of the same types whichever steps are left out."""
        wide = accumulator(out.dtype)
        bias = np.zeros(filters, wide) if self.bias is None else self.bias.astype(wide, copy=False)
        residual = out if self.residual is None else self.residual
        return bias, residual, out, Steps(self.residual is not None, *self.limits)


class Steps(NamedTuple):
    add_residual: bool
    low: float
    high: float


@cpu.helper
def finish(
    biased: Vector, residual: Buffer, out: Buffer, at: int, count: int, steps: Steps
) -> None:
    """Write the first `count` lanes to out[at:]."""
    if steps.add_residual:
        biased += load(residual, at, count)
    # Comparisons with NaN are false, so in this order NaN gets through.
    low, high = splat(steps.low, biased), splat(steps.high, biased)
    biased = where(low > biased, low, biased)
    store(out, at, where(high < biased, high, biased), count)


def apply(epilogue: Epilogue, sums: Array, out: Array, channels_last: bool) -> None:
    """Finish dense sums into `out`, which may be the same array."""
    if not out.flags.c_contiguous:
        dense = np.empty(out.shape, out.dtype)
        apply(epilogue, sums, dense, channels_last)
        out[...] = dense
        return
    filters = out.shape[3 if channels_last else 1]
    length = filters if channels_last else out.shape[2] * out.shape[3]
    arguments = epilogue.arguments(filters, out)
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
        plane_bias = splat(bias[0 if channels_last else row % filters], bias)
        for i in range(0, length, LANES):
            at, count = row * length + i, length - i
            addend = load(bias, i, count) if channels_last else plane_bias
            finish(load(sums, at, count) + addend, residual, out, at, count, steps)
