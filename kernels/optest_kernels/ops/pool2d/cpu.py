"""pool2d on the CPU."""

from ...backends.cpu.spreads import spread_axes
from ...backends.cpu.sums import sum_axes
from ...core import registry
from ...core.dtypes import FLOATS, Array
from . import cpu_backward_pixels, cpu_backward_planes, cpu_forward
from .op import PoolPlan


@registry.kernel("pool2d", dtypes=FLOATS)
def forward(plan: PoolPlan, x: Array, out: Array) -> None:
    if plan.is_global and not plan.is_max:
        sum_axes(x, x.shape, _image_axes(plan), out, x.size // out.size)
    else:
        cpu_forward.pool(plan, x, out)


@registry.kernel("pool2d", dtypes=FLOATS, backward=True)
@registry.kernel("max_pool2d_with_index", dtypes=FLOATS, backward=True)
def backward(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    if plan.is_global and not plan.is_max:
        spread_axes(grad_out, x.shape, _image_axes(plan), grad_x, x.size // grad_out.size)
    elif plan.channels_last and plan.channels > 1:
        cpu_backward_pixels.unpool(plan, grad_out, x, grad_x)
    else:
        cpu_backward_planes.unpool(plan, grad_out, x, grad_x)


def _image_axes(plan: PoolPlan) -> tuple[int, int]:
    return (1, 2) if plan.channels_last else (2, 3)
