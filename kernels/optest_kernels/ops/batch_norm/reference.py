"""The float64 reference of batch_norm."""

import numpy as np

from ...core.dtypes import Array


@np.errstate(all="ignore")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    momentum: float,
    epsilon: float,
    is_test: bool,
    use_global_stats: bool,
    data_layout: str,
) -> tuple[Array, ...]:
    axis = 1 if data_layout == "NCHW" else -1
    values = np.moveaxis(x, axis, -1)
    if is_test or use_global_stats or x.size == 0:
        used_mean, used_variance, centred = mean, variance, values - mean
    else:
        used_mean, centred = _centre(values)
        used_variance = _average(centred**2)
        mean = momentum * mean + (1 - momentum) * used_mean
        variance = momentum * variance + (1 - momentum) * used_variance
    deviation = np.sqrt(used_variance + epsilon)
    y = np.moveaxis(centred / deviation * scale + bias, -1, axis)
    return y, mean, variance, used_mean, 1 / deviation


def _centre(values: Array) -> tuple[Array, Array]:
    """(mean, values - mean). A second round removes what rounding left of the first mean."""
    mean = _average(values)
    centred = values - mean
    residue = _average(centred)
    return np.where(np.isfinite(mean), mean + residue, mean), centred - residue


def _average(values: Array) -> Array:
    # NumPy sums pairwise only along a contiguous axis.
    return np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T).mean(axis=1)
