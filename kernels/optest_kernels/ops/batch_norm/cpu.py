"""batch_norm on the CPU: sums by channel where it needs them, then one linear map."""

import numpy as np

from ...core import registry
from ...core.dtypes import FLOATS, Array
from .op import BatchNormPlan
from .passes import map_channels
from .statistics import report, statistics


@registry.kernel("batch_norm", dtypes=FLOATS)
@np.errstate(all="ignore")
def forward(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    y: Array,
    *reported: Array,
) -> None:
    found = statistics(plan, x, mean, variance)
    report(plan, found, mean, variance, reported)
    gain = scale * found.inverse_deviation
    offset = bias - found.residue * gain if plan.training else bias
    map_channels(plan, x, None, (found.shrink, found.centre, gain, offset), y)


@registry.kernel("batch_norm", dtypes=FLOATS, backward=True)
@np.errstate(all="ignore")
def backward(
    plan: BatchNormPlan,
    grad: Array,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    dx: Array,
    dscale: Array,
    dbias: Array,
) -> None:
    found = statistics(plan, x, mean, variance, grad)
    dscale[...], dbias[...] = found.grad_moment, found.grad_sum
    gain = scale * (found.inverse_deviation * found.shrink)
    if not plan.training:
        map_channels(plan, grad, None, (1, 0, gain, 0), dx)
        return
    # dx = gain * (grad - mean(grad) - normalized x * mean(grad * normalized x))
    count = plan.outer * plan.inner
    slope = -found.grad_moment / count * found.inverse_deviation
    terms = (
        found.shrink,
        found.centre,
        slope,
        -found.residue * slope,
        found.grad_sum / count,
        gain,
    )
    map_channels(plan, x, grad, terms, dx)
