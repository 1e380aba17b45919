"""fused_conv2d's plain CPU kernel: conv2d's, or Winograd's method for a packed 3x3 filter."""

from collections.abc import Callable

from ...core.dtypes import Array
from ...core.kernel import Packed
from ..conv2d import cpu as conv2d
from ..conv2d.epilogue import Epilogue
from ..conv2d.weights import Weights
from . import winograd
from .op import FusedConvPlan


def _forward(plan: FusedConvPlan) -> Callable[..., None]:
    limits = plan.limits
    on_packed = on_bare = conv2d.choose(plan)
    if winograd.suits(plan):
        on_packed = winograd.prepare(plan, fallback=on_bare)

    def run(
        x: Array, filter: Array, bias: Array | None, residual: Array | None, out: Array
    ) -> None:
        convolve = on_packed if type(filter) is Packed else on_bare
        convolve(x, Weights.of(filter), Epilogue(bias, residual, limits), out)

    return run


conv2d.register_forward("fused_conv2d", _forward)
