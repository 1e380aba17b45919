"""batch_norm's arithmetic by channel on the CPU: from sums to statistics to a map's terms.

It is compiled because the same steps in NumPy cost as much as a pass over a small tensor.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends import cpu
from ...backends.cpu import Buffer, convert
from ...core.dtypes import FLOAT32, FLOAT64, Array, accumulator
from .op import BatchNormPlan
from .passes import CENTRE, GAIN, GRAD_CENTRE, OFFSET, SHRINK, SLOPE, TERMS, channel_sums

VARIANCE = TERMS  # one more row, for libraries that take the statistics instead of the terms
# Beyond the first of each pair, deviations, their squares or their reciprocals near the end of
# the dtype's range. The second, a power of two, brings all such values well back inside it.
_LARGE_AND_SHRINK = {FLOAT32: (2.0**48, 2.0**-80), FLOAT64: (2.0**384, 2.0**-640)}
_HALF = 0.5  # shrinks given statistics: the difference of two halves cannot overflow


class _Settings(NamedTuple):
    channels: int
    samples: int  # in each channel
    training: bool
    momentum: float
    epsilon: float


class _Statistics(NamedTuple):
    """Of one channel of x * shrink."""

    centre: float  # exact in x's precision, so subtracting it leaves 0 of a constant channel
    residue: float  # the mean less the centre
    excess: float  # the mean less the pivot
    variance: float
    inverse_deviation: float


@np.errstate(all="ignore")
def _measure(plan: BatchNormPlan, x: Array, grad: Array | None, mean: Array) -> tuple[Array, ...]:
    """Each channel's shrink, its pivot, and the sums of x * shrink - pivot.

    In training the pivot is a sample. Cancellation then costs at most a factor of the number of
    samples, which float64 sums of narrower data can spare; float64 data takes a second pass.
    """
    shrink = np.full(plan.channels, 1.0 if plan.training else _HALF)
    if not plan.training:
        pivot = mean * shrink
        return shrink, pivot, pivot if grad is None else channel_sums(plan, x, grad, shrink, pivot)
    samples, (large, factor) = plan.outer * plan.inner, _LARGE_AND_SHRINK[mean.dtype]
    pivot = x.reshape(-1, plan.channels, plan.inner)[0, :, 0].astype(FLOAT64)
    sums = channel_sums(plan, x, grad, shrink, pivot)
    if not (moderate := sums[1] <= samples * large**2).all():
        shrink = np.where(moderate, 1, factor)
        pivot = _finite(pivot * shrink)
        sums = channel_sums(plan, x, grad, shrink, pivot)
    if x.dtype == FLOAT64:
        pivot = _finite(pivot + sums[0] / samples)
        sums = channel_sums(plan, x, grad, shrink, pivot)
    return shrink, pivot, sums


def _finite(pivot: Array) -> Array:
    """An infinite pivot would turn an infinite mean into NaN."""
    return np.where(np.isfinite(pivot), pivot, 0)


@cpu.helper
def _statistics(
    c: int, settings: _Settings, shrink: float, pivot: float, sums: Buffer, variance: Buffer
) -> _Statistics:
    excess, spread = 0.0, variance[c] * shrink * shrink
    if settings.training:
        excess = sums[c] / settings.samples
        spread = sums[settings.channels + c] / settings.samples - excess * excess
        spread = 0.0 if spread < 0 else spread
    centre = np.float64(convert(pivot + excess, variance))
    residue = (pivot - centre) + excess if settings.training else 0.0
    inverse = 1 / math.sqrt(spread + settings.epsilon * shrink * shrink)
    return _Statistics(centre, residue, excess, spread, inverse)


@cpu.kernel
def _forward(
    start: int,
    stop: int,
    settings: _Settings,
    shrinks: Buffer,
    pivots: Buffer,
    sums: Buffer,
    scale: Buffer,
    bias: Buffer,
    mean: Buffer,
    variance: Buffer,
    mean_out: Buffer,
    variance_out: Buffer,
    saved_mean: Buffer,
    saved_variance: Buffer,
    terms: Buffer,
) -> None:
    n, kept = settings.channels, settings.momentum
    for c in range(start, stop):
        shrink, own = shrinks[c], terms + c
        found = _statistics(c, settings, shrink, pivots[c], sums, variance)
        gain = scale[c] * found.inverse_deviation
        own[SHRINK * n], own[CENTRE * n], own[SLOPE * n] = shrink, found.centre, gain
        saved_variance[c] = found.inverse_deviation * shrink
        if settings.training:
            grow = 1 / shrink
            own[OFFSET * n] = bias[c] - found.residue * gain
            own[VARIANCE * n], saved_mean[c] = found.variance * grow * grow, found.centre * grow
            mean_out[c] = kept * mean[c] + (1 - kept) * (pivots[c] + found.excess) * grow
            variance_out[c] = kept * variance[c] + (1 - kept) * found.variance * grow * grow
        else:
            own[OFFSET * n] = bias[c]
            own[VARIANCE * n] = variance_out[c] = variance[c]
            mean_out[c] = saved_mean[c] = mean[c]


@cpu.kernel
def _backward(
    start: int,
    stop: int,
    settings: _Settings,
    shrinks: Buffer,
    pivots: Buffer,
    sums: Buffer,
    scale: Buffer,
    variance: Buffer,
    dscale: Buffer,
    dbias: Buffer,
    terms: Buffer,
) -> None:
    """In training, with z the normalized x: gain * (grad - mean(grad) - z * mean(grad * z))."""
    n = settings.channels
    for c in range(start, stop):
        shrink, own = shrinks[c], terms + c
        found = _statistics(c, settings, shrink, pivots[c], sums, variance)
        grad_sum, moment = sums[2 * n + c], sums[3 * n + c]
        gain = scale[c] * (found.inverse_deviation * shrink)
        if settings.training:
            moment -= found.excess * grad_sum
            slope = -moment * found.inverse_deviation / settings.samples * found.inverse_deviation
            own[SHRINK * n], own[CENTRE * n] = shrink, found.centre
            own[SLOPE * n], own[OFFSET * n] = slope, -found.residue * slope
            own[GRAD_CENTRE * n], own[GAIN * n] = grad_sum / settings.samples, gain
        else:  # these map grad itself
            own[SHRINK * n], own[SLOPE * n] = 1, gain
        dscale[c], dbias[c] = moment * found.inverse_deviation, grad_sum


def _run(
    kernel: cpu.kernel[...],
    plan: BatchNormPlan,
    x: Array,
    grad: Array | None,
    mean: Array,
    *vectors: Array,
) -> Array:
    samples = plan.outer * plan.inner
    settings = _Settings(plan.channels, samples, plan.training, plan.momentum, plan.epsilon)
    terms = np.zeros((TERMS + 1, plan.channels), accumulator(x.dtype))
    kernel.run(plan.channels, 0, settings, *_measure(plan, x, grad, mean), *vectors, terms)
    return terms


def forward_terms(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *statistics: Array,
) -> Array:
    """The terms that map x to y. Writes the operator's other four outputs to `statistics`."""
    return _run(_forward, plan, x, None, mean, scale, bias, mean, variance, *statistics)


def backward_terms(
    plan: BatchNormPlan,
    grad: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    dscale: Array,
    dbias: Array,
) -> Array:
    """The terms that give dx: from x and grad in training, else from grad. Writes the others."""
    return _run(_backward, plan, x, grad, mean, scale, variance, dscale, dbias)
