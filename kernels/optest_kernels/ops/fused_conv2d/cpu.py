"""fused_conv2d's plain CPU kernel: conv2d's, or Winograd's method for a packed 3x3 filter."""

from ...core import registry
from ...core.dtypes import FLOATS, Array
from ...core.kernel import Packed
from ..conv2d import cpu as conv2d
from ..conv2d.epilogue import Epilogue
from ..conv2d.weights import Weights
from . import winograd
from .op import FusedConvPlan


@registry.kernel("fused_conv2d", dtypes=FLOATS, takes_packed=True)
def forward(
    plan: FusedConvPlan,
    x: Array,
    filter: Array,
    bias: Array | None,
    residual: Array | None,
    out: Array,
) -> None:
    epilogue = Epilogue(bias, residual, plan.limits)
    if type(filter) is Packed and winograd.suits(plan):
        transformed = Weights.of(filter).form("winograd", winograd.transform)
        if winograd.is_safe(x, transformed):
            winograd.convolve(plan, x, transformed, epilogue, out)
            return
    conv2d.convolve(plan, x, filter, epilogue, out)
