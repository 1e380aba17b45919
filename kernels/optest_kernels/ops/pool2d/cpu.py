"""pool2d on the CPU."""

from ...backends.cpu.spreads import spread_axes
from ...backends.cpu.sums import sum_axes
from ...core import registry
from ...core.dtypes import FLOATS, Array
from . import cpu_backward, cpu_forward, cpu_tessellated
from .op import PoolPlan


@registry.kernel("pool2d", dtypes=FLOATS)
def forward(plan: PoolPlan, x: Array, out: Array) -> None:
    if plan.is_global and not plan.is_max:
        sum_axes(x, x.shape, _image_axes(plan), out, x.size // out.size)
    else:
        cpu_forward.pool(plan, x, out)


@registry.kernel("pool2d", dtypes=FLOATS, backward=True)
def backward(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    if plan.is_global and not plan.is_max:
        spread_axes(grad_out, x.shape, _image_axes(plan), grad_x, x.size // grad_out.size)
    elif cpu_tessellated.suits(plan):
        cpu_tessellated.unpool(plan, grad_out, x, grad_x)
    else:
        cpu_backward.unpool(plan, grad_out, x, grad_x)


def _image_axes(plan: PoolPlan) -> tuple[int, int]:
    return (1, 2) if plan.channels_last else (2, 3)
