"""An argument of the kernel, and the values that a probe may give it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optest.model.arguments import Role
from optest.model.rounding import NDArray, format_of, round_to, ulp, value_range, widen
from optest.running.buffers import DENSE, Layout
from optest_kernels.core.contract import Contract, Interval
from optest_kernels.core.dtypes import DType, is_floating

from .noise import TF32_ROUNDOFF
from .statistics import finite_or_zero, peak

WIDE_LIMIT = 2.0**40  # squares, and sums of them, still fit a float32 accumulator
BACKWARD_LIMIT = 2.0**20  # derivatives hold higher powers, and recomputed exponents must cancel
STATE_LIMIT = 2.0**10  # for a module's parameters, which multiply each other layer after layer
GRAD_OUT_HEADROOM = 16.0  # a gradient is grad_out times a derivative, which needs room too


@dataclass(frozen=True)
class Operand:
    position: int  # among the kernel's arguments
    name: str
    given: NDArray
    contract: Contract
    domain: Interval | None = None
    backward: bool = False  # of a backward kernel
    is_grad_out: bool = False  # grad_out, not an input
    layout: Layout = DENSE
    role: Role = Role.DATA
    clobbered: bool = False
    is_state: bool = False  # a module's parameter or buffer

    @property
    def is_primal(self) -> bool:
        """An input of a backward kernel. New values in one cost new slopes of the reference."""
        return self.backward and not self.is_grad_out

    @property
    def is_data(self) -> bool:
        return self.role in (Role.DATA, Role.IN_OUT)

    @property
    def writable(self) -> bool:
        return self.clobbered or self.role is Role.IN_OUT

    @property
    def dtype(self) -> DType:
        return np.dtype(self.given.dtype)

    @property
    def floating(self) -> bool:
        return is_floating(self.dtype)

    @cached_property
    def limit(self) -> float:
        """The largest magnitude that a probe tries. The smallest is about its reciprocal."""
        limit = BACKWARD_LIMIT if self.backward else WIDE_LIMIT
        if self.is_state:
            limit = STATE_LIMIT
        if self.floating:  # nearly all of a narrow format: 60000 in float16
            largest = format_of(self.dtype).largest
            decade = 10.0 ** math.floor(math.log10(largest))
            limit = min(limit, largest // decade * decade)
        if self.contract.compute_dtype is not None:  # a few squares must fit it: 64 in float16
            root = math.sqrt(format_of(self.contract.compute_dtype).largest)
            limit = min(limit, 2.0 ** (math.floor(math.log2(root)) - 1))
        return limit / GRAD_OUT_HEADROOM if self.is_grad_out else limit

    @cached_property
    def bounds(self) -> Interval:
        """The least and the greatest finite values of the dtype that lie within the domain."""
        least, greatest = value_range(self.dtype)
        if self.domain is None:
            return least, greatest
        low, high = max(self.domain[0], least), min(self.domain[1], greatest)
        return self._inward(low, 1), self._inward(high, -1)

    def admits(self, value: float) -> bool:
        """Whether a NaN or an infinity is a valid input. NaN lies within no declared range."""
        if self.contract.nan != "propagate" or not (self.floating and self.is_data):
            return False
        within = self.domain is None or self.domain[0] <= value <= self.domain[1]
        return within and format_of(self.dtype).holds(value)

    def values(self, rng: np.random.Generator) -> NDArray:
        """What a probe starts from: the given values, or a draw where those are all alike."""
        values = finite_or_zero(widen(self.given))
        if values.min() < values.max():
            return values
        draw = rng.uniform(0.25, 1.0, values.shape) if values.any() else None
        return np.asarray(rng.standard_normal(values.shape) if draw is None else values * draw)

    def scaled(self, values: NDArray, magnitude: float) -> NDArray:
        """`values` with this peak, or as near as the domain allows."""
        room = self.bounds[1] if values.max() >= -values.min() else -self.bounds[0]
        return np.asarray(values / (peak(values) or 1) * min(magnitude, abs(room)))

    def stored(self, values: NDArray) -> NDArray:
        """`values` within the domain and in the dtype. Given NaNs and infinities stay in place."""
        if self.role in (Role.FIXED, Role.CODES, Role.SCALES):
            return self.given
        stored = round_to(np.clip(values, *self.bounds), self.dtype)
        return stored if self._all_finite else np.where(np.isfinite(self.given), stored, self.given)

    @cached_property
    def _all_finite(self) -> bool:
        return bool(np.isfinite(self.given).all())

    def _inward(self, bound: float, direction: int) -> float:
        nearest = widen(round_to(np.float64(bound), self.dtype))
        outside = (nearest - bound) * direction < 0
        return float(nearest + direction * ulp(nearest, self.dtype) if outside else nearest)

    @property
    def roundoff(self) -> float:
        """The coarser of the dtype's and the declared intermediates'."""
        return max(
            format_of(self.dtype).roundoff,
            format_of(self.contract.compute_dtype or self.dtype).roundoff,
            TF32_ROUNDOFF * self.contract.tf32,
        )
