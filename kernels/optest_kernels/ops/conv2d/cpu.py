"""conv2d's plain CPU kernels: our own for the common cases, BLAS for the rest."""

import functools
from collections.abc import Callable
from typing import Any

from ...backends import panels
from ...backends.cpu import LANES
from ...core import registry
from ...core.dtypes import FLOATS, Array
from ...core.kernel import Staged
from . import depthwise, nhwc_engine, planes, tiled, unfolding
from .epilogue import Convolve, Epilogue
from .op import ConvPlan
from .weights import Weights

_MOST_UNFOLDED_TAPS = 128  # unfolding makes a NumPy call for each


def register_forward(name: str, prepare: Callable[[Any], Callable[..., None]]) -> None:
    for dtype in FLOATS:
        register = registry.kernel(
            name, dtypes=[dtype], takes_packed=True, contract=panels.contract(dtype)
        )
        register(Staged(prepare))


def choose(plan: ConvPlan) -> Convolve:
    own = nhwc_engine.kernel_for(plan)
    if own and plan.channels_last:
        convolve: Convolve = own.prepare(plan, plan.outputs[0].dtype)
        return convolve
    if planes.suits(plan):
        return planes.prepare(plan)
    engine = nhwc_engine if own and _repays_transposing(plan) else unfolding
    return functools.partial(tiled.forward, engine, plan)


def _repays_transposing(plan: ConvPlan) -> bool:
    """Few channels leave lanes idle, and a pointwise filter is already a matrix product."""
    if plan.window[0] * plan.window[1] > _MOST_UNFOLDED_TAPS:
        return True
    is_product = plan.is_pointwise and plan.groups == 1
    return min(plan.in_channels, plan.out_channels) >= LANES and not is_product


def _forward(plan: ConvPlan) -> Callable[..., None]:
    convolve, nothing = choose(plan), Epilogue()
    return lambda x, filter, out: convolve(x, Weights.of(filter), nothing, out)


register_forward("conv2d", _forward)


@registry.kernel("conv2d", dtypes=FLOATS, backward=True, skips_gradients=True)
def backward(
    plan: ConvPlan, grad_out: Array, x: Array, filter: Array, dx: Array | None, dw: Array | None
) -> None:
    is_own = depthwise.suits(plan) and (plan.channels_last or _repays_transposing(plan))
    tiled.backward(nhwc_engine if is_own else unfolding, plan, grad_out, x, filter, dx, dw)
