"""mean, reduce_mean and reduce_sum on the CPU."""

from ...backends.cpu.spreads import spread_axes
from ...backends.cpu.sums import sum_axes
from ...core import registry
from ...core.dtypes import FLOATS, Array, is_floating
from . import cpu_integers
from .op import DTYPES, MeanPlan


@registry.kernel("mean", dtypes=DTYPES)
@registry.kernel("reduce_mean", dtypes=DTYPES)
@registry.kernel("reduce_sum", dtypes=DTYPES)
def forward(plan: MeanPlan, x: Array, out: Array) -> None:
    if is_floating(x.dtype):
        sum_axes(x, x.shape, plan.axes, out, plan.divisor)
    else:
        cpu_integers.mean(plan, x, out)


@registry.kernel("mean", dtypes=FLOATS, backward=True)
@registry.kernel("reduce_mean", dtypes=FLOATS, backward=True)
@registry.kernel("reduce_sum", dtypes=FLOATS, backward=True)
def backward(plan: MeanPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    spread_axes(grad_out, x.shape, plan.axes, grad_x, plan.divisor)
