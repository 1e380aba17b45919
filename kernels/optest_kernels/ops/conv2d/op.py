"""conv2d: its attributes, its shape rules and the geometry that every kernel shares."""

from dataclasses import dataclass
from typing import Unpack

from ...backends.windows import slide
from ...core.attributes import Integer, Layout, PaddingAlgorithm, Paddings, PositivePair
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Spec, is_floating
from ...core.op import Plan

__all__ = ["conv2d", "conv2d_grad"]

Pair = tuple[int, int]  # (height, width)
CACHED_PLANS = 1024  # for what kernels derive from a plan: many networks' worth of layers


@dataclass(frozen=True)
class ConvPlan(Plan):
    """The filter is (out_channels, in_channels // groups, *window) in both layouts."""

    batch: int
    in_channels: int
    out_channels: int
    groups: int
    in_size: Pair
    out_size: Pair
    window: Pair
    strides: Pair
    dilations: Pair
    paddings: tuple[int, int, int, int]  # top, bottom, left, right, with SAME and VALID resolved
    channels_last: bool

    @property
    def depth(self) -> int:
        """The number of products that one output sums."""
        return self.in_channels // self.groups * self.window[0] * self.window[1]

    @property
    def pixels(self) -> int:
        """The number of window positions in the whole batch."""
        return self.batch * self.out_size[0] * self.out_size[1]

    @property
    def is_pointwise(self) -> bool:
        """Whether each window is one pixel, and each pixel one window."""
        return self.window == self.strides == (1, 1) and not any(self.paddings)

    @property
    def inputs_per_pixel(self) -> int:
        """The input elements for each window position, rounded up."""
        image = self.in_channels * self.in_size[0] * self.in_size[1]
        return -(-image // (self.out_size[0] * self.out_size[1]))


def plan_conv(
    x: Spec,
    filter: Spec,
    *,
    strides: Pair,
    paddings: tuple[int, int, int, int],
    padding_algorithm: str,
    dilations: Pair,
    groups: int,
    data_format: str,
) -> ConvPlan:
    _require_operands(x, filter, data_format)
    channels_last = data_format == "NHWC"
    batch, channels, height, width = (
        x.shape[axis] for axis in ((0, 3, 1, 2) if channels_last else range(4))
    )
    _require_groups(channels, filter, groups, data_format)
    window = (filter.shape[2], filter.shape[3])
    spans = [(taps - 1) * step + 1 for taps, step in zip(window, dilations, strict=True)]
    rows = slide("height", height, spans[0], strides[0], paddings[:2], padding_algorithm)
    columns = slide("width", width, spans[1], strides[1], paddings[2:], padding_algorithm)
    filters, out_size = filter.shape[0], (rows.windows, columns.windows)
    shape = (batch, *out_size, filters) if channels_last else (batch, filters, *out_size)
    return ConvPlan(
        outputs=(Spec(shape, x.dtype),),
        batch=batch,
        in_channels=channels,
        out_channels=filters,
        groups=groups,
        in_size=(height, width),
        out_size=out_size,
        window=window,
        strides=strides,
        dilations=dilations,
        paddings=(rows.before, rows.after, columns.before, columns.after),
        channels_last=channels_last,
    )


def _require_operands(x: Spec, filter: Spec, data_format: str) -> None:
    if not is_floating(x.dtype) or filter.dtype != x.dtype:
        raise TypeError(
            f"Input is {x.dtype} and Filter is {filter.dtype}; they must share one floating dtype"
        )
    if x.ndim != 4:
        raise ValueError(f"Input has shape {x.shape}; it must have the 4 axes of {data_format}")
    if filter.ndim != 4 or 0 in filter.shape[2:]:
        raise ValueError(
            f"Filter has shape {filter.shape}; it must be (out channels, in channels / groups,"
            " height, width), with a height and width of at least 1"
        )


def _require_groups(channels: int, filter: Spec, groups: int, data_format: str) -> None:
    filters, depth = filter.shape[:2]
    if groups < 1 or channels % groups or filters % groups:
        raise ValueError(
            f"{groups=} must be positive and divide both the {channels} input channels"
            f" ({data_format}) and the {filters} output channels"
        )
    if depth * groups != channels:
        raise ValueError(
            f"Input has {channels} channels ({data_format}), so with {groups=} the second axis of"
            f" Filter must be {channels // groups}; its shape is {filter.shape}"
        )


@operator(inputs=("Input", "Filter"), outputs=("Output",), plan=plan_conv)
def conv2d(
    x: Array,
    filter: Array,
    *,
    strides: PositivePair = 1,
    paddings: Paddings = 0,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: PositivePair = 1,
    groups: Integer = 1,
    data_format: Layout = "NCHW",
    **options: Unpack[Options],
) -> Array:
    """The cross-correlation of a batch of zero-padded images with a bank of filters.

    `filter` is (out channels, in channels / groups, height, width) in both layouts. Four
    `paddings` are top, bottom, left and right; "SAME" and "VALID" replace them.
    """


conv2d_grad = gradient_of(conv2d)
