"""conv2d's plain CPU kernels: our own for the common NHWC cases, BLAS for the rest."""

from ...core import registry
from ...core.dtypes import FLOAT64, FLOATS, Array
from . import depthwise, direct, panels, tiled, unfolding
from .epilogue import Epilogue
from .op import ConvPlan
from .weights import Weights

# Our own kernels add a window's products one after another, so they leave longer sums to BLAS.
_DEEPEST = 2**15


def convolve(plan: ConvPlan, x: Array, filter: Array, epilogue: Epilogue, out: Array) -> None:
    if suits_panels(plan):
        direct.convolve(plan, x, Weights.of(filter).form("panels", panels.pack), epilogue, out)
    elif _is_shallow_nhwc(plan) and plan.groups == plan.in_channels == plan.out_channels:
        depthwise.convolve(plan, x, Weights.of(filter), epilogue, out)
    else:
        tiled.forward(unfolding, plan, x, filter, epilogue, out)


def suits_panels(plan: ConvPlan) -> bool:
    return _is_shallow_nhwc(plan) and plan.groups == 1 and plan.outputs[0].dtype != FLOAT64


def _is_shallow_nhwc(plan: ConvPlan) -> bool:
    return plan.channels_last and 0 < plan.depth <= _DEEPEST


@registry.kernel("conv2d", dtypes=FLOATS, takes_packed=True)
def forward(plan: ConvPlan, x: Array, filter: Array, out: Array) -> None:
    convolve(plan, x, filter, Epilogue(), out)


@registry.kernel("conv2d", dtypes=FLOATS, backward=True)
def backward(
    plan: ConvPlan, grad_out: Array, x: Array, filter: Array, dx: Array, dw: Array
) -> None:
    tiled.backward(unfolding, plan, grad_out, x, filter, dx, dw)
