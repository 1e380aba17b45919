"""conv2d on oneDNN. Most CPUs get no 16-bit convolution from it, so such data is widened."""

from functools import partial

from ...backends import onednn
from ...backends.products import LONGEST_SUM
from ...core import registry
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...core.errors import UnsupportedError
from . import onednn_engine, tiled
from .epilogue import Epilogue
from .op import ConvPlan
from .weights import Weights

kernel = partial(
    registry.kernel, library="onednn", dtypes=(FLOAT32, FLOAT16, BFLOAT16), missing=onednn.missing
)


def convolve(plan: ConvPlan, x: Array, filter: Array, epilogue: Epilogue, out: Array) -> None:
    _require_short_sums(plan, plan.in_channels)
    # Not as oneDNN's post-ops: its relu turns NaN into 0.
    tiled.forward(onednn_engine, plan, x, Weights.of(filter), epilogue, out)


@kernel("conv2d", takes_packed=True)
def forward(plan: ConvPlan, x: Array, filter: Array, out: Array) -> None:
    convolve(plan, x, filter, Epilogue(), out)


@kernel("conv2d", backward=True, skips_gradients=True)
def backward(
    plan: ConvPlan, grad_out: Array, x: Array, filter: Array, dx: Array | None, dw: Array | None
) -> None:
    _require_short_sums(plan, plan.out_channels)
    tiled.backward(onednn_engine, plan, grad_out, x, filter, dx, dw)


def _require_short_sums(plan: ConvPlan, channels: int) -> None:
    terms = channels // plan.groups * plan.window[0] * plan.window[1]
    if terms > LONGEST_SUM:
        raise UnsupportedError(
            f"oneDNN's convolution would add {terms} products in a row in float32, which can"
            f" stall; the limit is {LONGEST_SUM}. The plain library has none"
        )
