"""A ConvPlan in the flat form that compiled code takes."""

from typing import NamedTuple

from .op import ConvPlan

# Our own kernels add a window's products one after another, so they leave longer sums to BLAS.
DEEPEST = 2**15


class Geometry(NamedTuple):
    batch: int
    channels: int
    filters: int
    height: int
    width: int
    out_height: int
    out_width: int
    window_height: int
    window_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int

    @classmethod
    def of(cls, plan: ConvPlan) -> "Geometry":
        counts = plan.batch, plan.in_channels, plan.out_channels
        pairs = *plan.in_size, *plan.out_size, *plan.window, *plan.strides, *plan.dilations
        return cls(*counts, *pairs, plan.paddings[0], plan.paddings[2])
