"""conv2d's plain CPU kernels: our own for the common cases, BLAS for the rest."""

from ...backends.cpu import LANES
from ...core import registry
from ...core.dtypes import FLOATS, Array
from . import depthwise, nhwc_engine, tiled, unfolding
from .epilogue import Epilogue
from .op import ConvPlan
from .weights import Weights

_MOST_UNFOLDED_TAPS = 128  # unfolding makes a NumPy call for each


def convolve(plan: ConvPlan, x: Array, filter: Array, epilogue: Epilogue, out: Array) -> None:
    own = nhwc_engine.kernel_for(plan)
    if own and plan.channels_last:
        own.convolve(plan, x, Weights.of(filter), epilogue, out)
    else:
        engine = nhwc_engine if own and _repays_transposing(plan) else unfolding
        tiled.forward(engine, plan, x, filter, epilogue, out)


def _repays_transposing(plan: ConvPlan) -> bool:
    """Few channels leave lanes idle, and a pointwise filter is already a matrix product."""
    if plan.window[0] * plan.window[1] > _MOST_UNFOLDED_TAPS:
        return True
    is_product = plan.is_pointwise and plan.groups == 1
    return min(plan.in_channels, plan.out_channels) >= LANES and not is_product


@registry.kernel("conv2d", dtypes=FLOATS, takes_packed=True)
def forward(plan: ConvPlan, x: Array, filter: Array, out: Array) -> None:
    convolve(plan, x, filter, Epilogue(), out)


@registry.kernel("conv2d", dtypes=FLOATS, backward=True)
def backward(
    plan: ConvPlan, grad_out: Array, x: Array, filter: Array, dx: Array, dw: Array
) -> None:
    is_own = depthwise.suits(plan) and (plan.channels_last or _repays_transposing(plan))
    tiled.backward(nhwc_engine if is_own else unfolding, plan, grad_out, x, filter, dx, dw)
