"""Values like those of a given array, for calls at other shapes."""

import math

import numpy as np

from optest.model.arguments import Argument
from optest.model.rounding import NDArray, round_to, widen
from optest_kernels.core.dtypes import Shape

_POOL = 1024  # given values that new ones are drawn from
# A longer array repeats so many values. Being prime, the period lines up with no block or index.
_SHORT_STOCK, _LONG_STOCK = 2039, 16381
_FEW_VALUES = 4  # floats that take no more values than this are flags or masks, and stay so


class Stock:
    """Draws once, and then cuts each array from a random place in that draw."""

    def __init__(self, argument: Argument) -> None:
        self._argument, self._rng = argument, np.random.default_rng(argument.values.size)
        x = argument.values
        pool = x.ravel() if x.size <= _POOL else x.flat[self._rng.integers(0, x.size, _POOL)]
        self._masked_share = 0.0
        if argument.format and pool.size:
            self._masked_share = float(np.mean(widen(pool) == -np.inf))
            pool = np.unique(widen(pool[np.isfinite(pool)]))
        self._pool = pool if pool.size else np.ones(1, pool.dtype)
        self._is_discrete = not argument.format or 1 < pool.size <= _FEW_VALUES < x.size // 2
        self._draws: dict[tuple[int, bool], NDArray] = {}

    def drawn(self, shape: Shape, rng: np.random.Generator, *, same_sign: bool) -> NDArray:
        count = math.prod(shape)
        period = _SHORT_STOCK if count <= _SHORT_STOCK else _LONG_STOCK
        if (period, same_sign) not in self._draws:
            self._draws[period, same_sign] = np.tile(self._draw(period, same_sign), 2)
        start = int(rng.random() * period)
        values = self._draws[period, same_sign][start : start + min(count, period)]
        if count <= period:
            values = values.copy()
        else:
            values = np.resize(values, count)
            if not self._is_discrete:  # or the first extremum would never lie past one period
                values[-2:] = self._values(same_sign)[[0, -1]]
        values = values.reshape(shape)
        if self._masked_share and shape:  # the first column stays, so that no row is all masked
            values[..., 1:][rng.random(values[..., 1:].shape) < self._masked_share] = -np.inf
        return values

    def _values(self, same_sign: bool) -> NDArray:
        return self._pool[self._pool > 0] if same_sign and self._pool[-1] > 0 else self._pool

    def _draw(self, count: int, same_sign: bool) -> NDArray:
        if self._is_discrete:
            return np.asarray(self._rng.choice(self._pool, count)).astype(self._argument.dtype)
        # Values between the given ones lie within any declared domain. They are also distinct,
        # where ties would leave little of a gradient to check.
        pool = self._values(same_sign)
        ranks = self._rng.random(count) * (pool.size - 1)
        below = ranks.astype(np.intp)
        values = pool[below] + (ranks - below) * np.diff(pool, append=pool[-1])[below]
        return round_to(values, self._argument.dtype)
