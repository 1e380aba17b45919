"""batch_norm on CUDA."""

from typing import Any

from ...backends.cuda import geometry
from ...backends.cuda.launch import Source, Struct, empty
from ...backends.cuda.plain import cuda_kernel
from ...backends.cuda.reduction import launch_reduction, lines_of
from ...core.dtypes import FLOAT64, FLOATS, INT64, Array
from .op import BatchNormPlan

_SOURCE = Source(__file__, "batch_norm.cu")
_COEFFICIENTS = _SOURCE.kernel("coefficients", FLOATS)
_MOMENTS, _NORMALIZE, _PARAMETER_GRADS, _INPUT_GRAD = (
    _SOURCE.kernel(name, geometry.with_widths(FLOATS))
    for name in ("moments", "normalize", "parameter_grads", "input_grad")
)
_LAYOUT = Struct(count=INT64, per_channel=INT64, channels=geometry.DIVISOR, inner=geometry.DIVISOR)
_TABLE_ROWS = 7  # the members of Row


def _layout(plan: BatchNormPlan) -> Any:
    return _LAYOUT(
        count=plan.outputs[0].size,
        per_channel=plan.outer * plan.inner,
        channels=geometry.divisor(plan.channels),
        inner=geometry.divisor(plan.inner or 1),
    )


def _width(plan: BatchNormPlan, *arrays: Array) -> int:
    return geometry.pack_width(plan.channels if plan.inner == 1 else plan.inner, *arrays)


def _reduce_channels(kernel: Any, plan: BatchNormPlan, packed: list[Array], *rest: Any) -> None:
    lines = lines_of((plan.outer, plan.channels, plan.inner), (True, False, True))
    width = geometry.pack_width(lines.run, *packed)
    launch_reduction(kernel[packed[0].dtype, width], lines, width, (*packed, *rest))


def _batch_statistics(plan: BatchNormPlan, x: Array, layout: Any) -> Array | None:
    """Each channel's mean and variance in training."""
    statistics = None
    # Only float64 data leaves the sums no spare bits, and needs a second pass about the mean.
    for _ in range(plan.training * (2 if x.dtype == FLOAT64 else 1)):
        estimates, statistics = statistics, empty(x, (plan.channels, 2), FLOAT64)
        _reduce_channels(_MOMENTS, plan, [x], estimates, statistics, layout)
    return statistics


@cuda_kernel("batch_norm")
def forward(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    y: Array,
    *side_outputs: Array,
) -> None:
    layout, table = _layout(plan), empty(x, (_TABLE_ROWS, plan.channels), scale.dtype)
    channels = (_batch_statistics(plan, x, layout), scale, mean, variance, plan.epsilon, table)
    shape = geometry.thread_each(plan.channels)
    _COEFFICIENTS[x.dtype](*shape, *channels, layout, bias, plan.momentum, *side_outputs)
    width = _width(plan, x, y)
    _NORMALIZE[x.dtype, width](*geometry.thread_each(x.size // width), x, table, y, layout)


@cuda_kernel("batch_norm", backward=True)
def backward(
    plan: BatchNormPlan,
    dy: Array,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    dx: Array,
    dscale: Array,
    dbias: Array,
) -> None:
    layout, table = _layout(plan), empty(x, (_TABLE_ROWS, plan.channels), scale.dtype)
    channels = (_batch_statistics(plan, x, layout), scale, mean, variance, plan.epsilon, table)
    _reduce_channels(_PARAMETER_GRADS, plan, [dy, x], dscale, dbias, *channels, layout)
    width = _width(plan, dy, x, dx)
    shape = geometry.thread_each(x.size // width)
    _INPUT_GRAD[x.dtype, width](*shape, dy, x, table, dx, plan.training, layout)
