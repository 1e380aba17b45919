"""The statistics that normalize a batch on the CPU, and the outputs that report them."""

from typing import NamedTuple

import numpy as np

from ...core.dtypes import FLOAT32, FLOAT64, Array, accumulator
from .op import BatchNormPlan
from .passes import channel_sums

# Beyond the first of each pair, differences, squares or their reciprocals near the end of the
# dtype's range. The second, a power of two, brings all such values well back inside it.
_LARGE_AND_SHRINK = {FLOAT32: (2.0**48, 2.0**-80), FLOAT64: (2.0**384, 2.0**-640)}


class Statistics(NamedTuple):
    """By channel and in float64, of x * shrink. The mean is centre + residue.

    `centre` is exact in the dtype that x is computed in, so subtracting it adds no error of its
    own, and leaves exactly 0 of a constant channel.
    """

    shrink: Array
    centre: Array
    residue: Array
    variance: Array
    inverse_deviation: Array
    grad_sum: Array = None  # the gradient of the bias
    grad_moment: Array = None  # sum(grad * normalized x): the gradient of the scale


def statistics(
    plan: BatchNormPlan, x: Array, mean: Array, variance: Array, grad: Array | None = None
) -> Statistics:
    if plan.training:
        return _of_batch(plan, x, grad)
    large, factor = _LARGE_AND_SHRINK[mean.dtype]
    shrink = np.where(abs(mean) > large, factor, 1)
    centre, inverse = mean * shrink, 1 / (np.sqrt(variance + np.float64(plan.epsilon)) * shrink)
    found = Statistics(shrink, centre, 0.0, None, inverse)
    if grad is None:
        return found
    sums = channel_sums(plan, x, grad, shrink, centre)
    return found._replace(grad_sum=sums[2], grad_moment=sums[3] * inverse)


def _of_batch(plan: BatchNormPlan, x: Array, grad: Array | None) -> Statistics:
    """One pass, around a sample of each channel.

    Cancellation then costs at most a factor of the count, which float64 sums of narrower data
    can spare. float64 data takes a second pass, around the mean that the first found.
    """
    dtype, count = accumulator(x.dtype), plan.outer * plan.inner
    large, factor = _LARGE_AND_SHRINK[dtype]

    def moments(shrink: Array, guess: Array) -> tuple[Array, Array, Array, Array]:
        pivot = np.where(np.isfinite(guess), guess, 0)
        sums = channel_sums(plan, x, grad, shrink, pivot)
        excess = sums[0] / count
        return pivot, excess, np.maximum(sums[1] / count - excess * excess, 0), sums

    shrink = np.ones(plan.channels)
    sample = x.reshape(-1, plan.channels, plan.inner)[0, :, 0].astype(FLOAT64)
    pivot, excess, variance, sums = moments(shrink, sample)
    if not variance.max() <= large**2:
        shrink = np.where(variance <= large**2, 1, factor)
        pivot, excess, variance, sums = moments(shrink, sample * shrink)
    if dtype == FLOAT64:
        pivot, excess, variance, sums = moments(shrink, pivot + excess)

    centre = (pivot + excess).astype(dtype)
    inverse = 1 / np.sqrt(variance + plan.epsilon * shrink * shrink)
    found = Statistics(shrink, centre, (pivot - centre) + excess, variance, inverse)
    if grad is None:
        return found
    return found._replace(grad_sum=sums[2], grad_moment=(sums[3] - excess * sums[2]) * inverse)


def report(
    plan: BatchNormPlan, found: Statistics, mean: Array, variance: Array, outputs: tuple[Array, ...]
) -> None:
    """Write MeanOut, VarianceOut, SavedMean and SavedVariance."""
    mean_out, variance_out, saved_mean, saved_variance = outputs
    saved_variance[...] = found.inverse_deviation * found.shrink
    if not plan.training:
        mean_out[...], variance_out[...], saved_mean[...] = mean, variance, mean
        return
    kept, share = np.float64(plan.momentum), (1 - plan.momentum) / found.shrink
    saved_mean[...] = found.centre / found.shrink
    mean_out[...] = kept * mean + share * found.centre
    variance_out[...] = kept * variance + share * found.variance / found.shrink
