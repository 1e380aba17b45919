"""mean, reduce_mean and reduce_sum: floats summed pairwise in float64, integers exactly."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ...core.dtypes import FLOAT64, INT64, Array


def mean(x: Array) -> Array:
    return reduce_mean(x, dim=(), keep_dim=False, reduce_all=True)


def reduce_mean(x: Array, **attrs: Any) -> Array:
    return _reduce(_float_means if x.dtype == FLOAT64 else _integer_means, x, **attrs)


def reduce_sum(x: Array, **attrs: Any) -> Array:
    return _reduce(_float_sums if x.dtype == FLOAT64 else _integer_sums, x, **attrs)


def _reduce(
    of_rows: Callable[[Array], Array],
    x: Array,
    *,
    dim: tuple[int, ...],
    keep_dim: bool,
    reduce_all: bool,
) -> Array:
    axes = tuple(range(x.ndim)) if reduce_all or not dim or not x.ndim else dim
    # NumPy sums pairwise only along a contiguous last axis.
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    shape, count = moved.shape[: x.ndim - len(axes)], math.prod(x.shape[axis] for axis in axes)
    results = of_rows(np.ascontiguousarray(moved).reshape(math.prod(shape), count)).reshape(shape)
    return np.expand_dims(results, axes) if keep_dim else results


def _float_sums(rows: Array, divisor: int = 1) -> Array:
    # Scaling by a power of two is exact, and keeps a sum of the largest floats finite.
    scale = np.where((np.abs(rows) > 2.0**900).any(axis=1), 2.0**-64, 1.0)
    with np.errstate(invalid="ignore", over="ignore"):  # the mean of nothing is NaN
        return (rows * scale[:, None]).sum(axis=1) / divisor / scale


def _float_means(rows: Array) -> Array:
    return _float_sums(rows, rows.shape[1])


def _integer_sums(rows: Array) -> Array:
    return rows.sum(axis=1, dtype=INT64)


def _integer_means(rows: Array) -> Array:
    totals = map(sum, rows.tolist())  # Python's integers cannot overflow
    return np.array([math.trunc(Fraction(total, rows.shape[1])) for total in totals], rows.dtype)
