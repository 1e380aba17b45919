"""fused_conv2d, and pack_filter, which prepares a constant filter for it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np

from ...core import registry
from ...core.attributes import Integer, Layout, PaddingAlgorithm, Paddings, PositivePair, one_of
from ...core.declare import operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Spec, accumulator, is_floating
from ...core.kernel import Packed
from ..conv2d.op import ConvPlan, plan_conv

__all__ = ["fused_conv2d", "pack_filter"]

# Every activation is a clamp to (low, high) that lets NaN through.
_LIMITS = {"identity": (-math.inf, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


@dataclass(frozen=True)
class FusedConvPlan(ConvPlan):
    activation: str

    @property
    def limits(self) -> tuple[float, float]:
        """The range that the activation clamps to."""
        return _LIMITS[self.activation]


def _plan(
    x: Spec,
    filter: Spec,
    bias: Spec | None,
    residual: Spec | None,
    *,
    activation: str,
    **attrs: Any,
) -> FusedConvPlan:
    plan = plan_conv(x, filter, **attrs)
    (out,) = plan.outputs
    if bias is not None and bias.dtype not in (x.dtype, accumulator(x.dtype)):
        allowed = " or ".join(sorted({x.dtype.name, accumulator(x.dtype).name}))
        raise TypeError(f"Bias is {bias.dtype}; with an Input of {x.dtype} it must be {allowed}")
    if bias is not None and bias.shape != (plan.out_channels,):
        raise ValueError(
            f"Bias has shape {bias.shape}; it must be ({plan.out_channels},), one value a filter"
        )
    if residual is not None and residual != out:
        kind = ValueError if residual.dtype == out.dtype else TypeError
        raise kind(
            f"ResidualData is {residual.dtype} of shape {residual.shape}; it must match the"
            f" output, which is {out.dtype} of shape {out.shape}"
        )
    return FusedConvPlan(**vars(plan), activation=activation)


@operator(
    inputs=("Input", "Filter", "Bias", "ResidualData"),
    outputs=("Output",),
    plan=_plan,
    in_place=("ResidualData",),
)
def fused_conv2d(
    x: Array,
    filter: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: Annotated[str, one_of(*_LIMITS)] = "identity",
    strides: PositivePair = 1,
    paddings: Paddings = 0,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: PositivePair = 1,
    groups: Integer = 1,
    data_format: Layout = "NCHW",
    **options: Unpack[Options],
) -> Array:
    """activation(conv2d(x, filter) + bias + residual), rounded once. It has no gradient.

    `filter` may come from `pack_filter`. `bias` has one value a filter, and may be float32 for
    16-bit data. `out` may be `residual` itself. `activation` is "identity", "relu" or "relu6".
    """


def pack_filter(filter: Array) -> Packed:
    """A frozen copy of a filter, which each library rearranges once and not on every call.

    Later changes to `filter` do not reach the copy.
    """
    if isinstance(filter, Packed):
        return filter
    if type(filter) is not np.ndarray and registry.place_of(filter) is None:
        raise TypeError(
            f"pack_filter: filter must be a NumPy or CuPy array, not {type(filter).__name__}"
        )
    if not is_floating(filter.dtype):
        raise TypeError(f"pack_filter: filter is {filter.dtype}; it must have a floating dtype")
    if filter.ndim != 4:
        raise ValueError(
            f"pack_filter: filter has shape {filter.shape}; it must be (out channels,"
            " in channels / groups, height, width)"
        )
    with (registry.place_of(filter) or registry.place("cpu")).activate([filter]):
        return Packed(filter)
