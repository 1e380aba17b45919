"""batch_norm on the CPU: sums by channel where it needs them, then one linear map."""

from ...core import registry
from ...core.dtypes import FLOATS, Array
from .op import BatchNormPlan
from .passes import map_channels
from .terms import backward_terms, forward_terms


@registry.kernel("batch_norm", dtypes=FLOATS)
def forward(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    y: Array,
    *statistics: Array,
) -> None:
    terms = forward_terms(plan, x, scale, bias, mean, variance, *statistics)
    map_channels(plan, x, None, terms, y)


@registry.kernel("batch_norm", dtypes=FLOATS, backward=True)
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
    terms = backward_terms(plan, grad, x, scale, mean, variance, dscale, dbias)
    if plan.training:
        map_channels(plan, x, grad, terms, dx)
    else:
        map_channels(plan, grad, None, terms, dx)
