"""mean and reduce_mean: floats summed pairwise in float64, integers summed exactly."""

import math
from fractions import Fraction

import numpy as np

from ...core.dtypes import FLOAT64, Array


def mean(x: Array) -> Array:
    return reduce_mean(x, dim=(), keep_dim=False, reduce_all=True)


def reduce_mean(x: Array, *, dim: tuple[int, ...], keep_dim: bool, reduce_all: bool) -> Array:
    axes = tuple(range(x.ndim)) if reduce_all or not dim or not x.ndim else dim
    # NumPy sums pairwise only along a contiguous last axis.
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    shape, count = moved.shape[: x.ndim - len(axes)], math.prod(x.shape[axis] for axis in axes)
    rows = np.ascontiguousarray(moved).reshape(math.prod(shape), count)
    means = (_float_means(rows) if x.dtype == FLOAT64 else _integer_means(rows)).reshape(shape)
    return np.expand_dims(means, axes) if keep_dim else means


def _float_means(rows: Array) -> Array:
    # Scaling by a power of two is exact, and keeps a sum of the largest floats finite.
    scale = np.where((np.abs(rows) > 2.0**900).any(axis=1), 2.0**-64, 1.0)
    with np.errstate(invalid="ignore"):  # the mean of nothing is NaN
        return (rows * scale[:, None]).sum(axis=1) / rows.shape[1] / scale


def _integer_means(rows: Array) -> Array:
    totals = map(sum, rows.tolist())  # Python's integers cannot overflow
    return np.array([math.trunc(Fraction(total, rows.shape[1])) for total in totals], rows.dtype)
