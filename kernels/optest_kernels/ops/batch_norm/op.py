"""batch_norm: signature and shape rules."""

import math
from dataclasses import dataclass
from typing import Unpack

from ...core.attributes import Flag, Layout, Real
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Spec, accumulator, is_floating
from ...core.op import Plan

_PARAMETERS = ("Scale", "Bias", "Mean", "Variance")


@dataclass(frozen=True)
class BatchNormPlan(Plan):
    """X as (outer, channels, inner); `inner` is 1 with channels last.

    Without `training`, the given statistics normalize X and are constants to the gradient.
    MeanOut and SavedMean are then Mean, VarianceOut is Variance, and SavedVariance is
    1 / sqrt(Variance + epsilon). An empty batch has no statistics, so it is never `training`.
    """

    outer: int
    channels: int
    inner: int
    training: bool
    momentum: float
    epsilon: float


def _plan(
    x: Spec,
    *parameters: Spec,
    momentum: float,
    epsilon: float,
    is_test: bool,
    use_global_stats: bool,
    data_layout: str,
) -> BatchNormPlan:
    if x.ndim < 2:
        raise ValueError(f"X has shape {x.shape}; it needs at least 2 axes, batch and channels")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum={momentum!r}: it must be from 0 to 1")
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"epsilon={epsilon!r}: it must be finite and not negative")
    axis = 1 if data_layout == "NCHW" else x.ndim - 1
    per_channel = Spec((x.shape[axis],), accumulator(x.dtype))
    for slot, given in zip(_PARAMETERS, parameters, strict=True):
        if given.shape != per_channel.shape:
            raise ValueError(
                f"{slot} has shape {given.shape}; X of shape {x.shape} has {x.shape[axis]}"
                f" channels with data_layout={data_layout!r}, so it must be {per_channel.shape}"
            )
        if given.dtype != per_channel.dtype and is_floating(x.dtype):
            raise TypeError(
                f"{slot} is {given.dtype}; for {x.dtype} X it must be {per_channel.dtype}"
            )
    return BatchNormPlan(
        outputs=(x, *[per_channel] * 4),
        outer=math.prod(x.shape[:axis]),
        channels=x.shape[axis],
        inner=math.prod(x.shape[axis + 1 :]),
        training=not (is_test or use_global_stats) and x.size > 0,
        momentum=momentum,
        epsilon=epsilon,
    )


@operator(
    inputs=("X", *_PARAMETERS),
    outputs=("Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"),
    plan=_plan,
    fixed_flags={"trainable_statistics": False},
    wrt=("X", "Scale", "Bias"),
    grad_outputs=("Y",),
)
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    momentum: Real = 0.9,
    epsilon: Real = 1e-5,
    is_test: Flag = False,
    use_global_stats: Flag = False,
    data_layout: Layout = "NCHW",
    **options: Unpack[Options],
) -> tuple[Array, Array, Array, Array, Array]:
    """(y, new running mean, new running variance, mean used, 1 / sqrt(variance used + epsilon)).

    In training the batch's mean and biased variance normalize x, and each running statistic
    becomes momentum * old + (1 - momentum) * batch. With `is_test` or `use_global_stats` the
    running statistics normalize x and come back unchanged. All but x and y are float32, or
    float64 for float64 data. The gradient is that of y, for x, scale and bias.
    """


batch_norm_grad = gradient_of(batch_norm)

__all__ = ["batch_norm", "batch_norm_grad"]
