"""pool2d: its attributes, its shape rules and the geometry that every kernel shares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Unpack

from ...backends.windows import slide
from ...core.attributes import (
    Flag,
    Ints,
    Layout,
    PaddingAlgorithm,
    Paddings,
    PositivePair,
    one_of,
    optional,
    pair,
)
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import INT32, INT64, Array, Spec, is_floating
from ...core.op import Plan

__all__ = [
    "max_pool2d_backward",
    "max_pool2d_with_index",
    "max_pool2d_with_index_grad",
    "pool2d",
    "pool2d_grad",
]


class Axis(NamedTuple):
    """The windows along the height or the width. Each holds at least one element of the input.

    Window i covers `window` elements from i * stride - before on, clipped to the input. If
    `window` is 0 the axis is adaptive: from floor(i * size / out) up to ceil((i + 1) * size / out).
    """

    size: int
    out: int
    window: int
    stride: int
    before: int  # padding, with SAME and VALID resolved
    after: int

    @property
    def overhang(self) -> int:
        """How far the last window passes the padded input, which only ceil_mode allows."""
        reach = (self.out - 1) * self.stride + self.window
        return max(reach - (self.before + self.size + self.after), 0)


@dataclass(frozen=True)
class PoolPlan(Plan):
    """Global pooling, and adaptive pooling that divides evenly, appear as ordinary windows."""

    batch: int
    channels: int
    rows: Axis
    columns: Axis
    is_max: bool
    counts_padding: bool  # an average's divisor includes padding, though never an overhang
    channels_last: bool

    @property
    def adaptive(self) -> bool:
        return not (self.rows.window and self.columns.window)

    @cached_property
    def is_global(self) -> bool:
        axes = self.rows, self.columns
        return all(axis.window == axis.size and axis.before == axis.after == 0 for axis in axes)


def _plan(
    x: Spec,
    *,
    ksize: tuple[int, int] | None,
    pooling_type: str,
    strides: tuple[int, int],
    paddings: tuple[int, int, int, int],
    padding_algorithm: str,
    global_pooling: bool,
    exclusive: bool,
    adaptive: bool,
    ceil_mode: bool,
    data_format: str,
) -> PoolPlan:
    channels_last = data_format == "NHWC"
    batch, channels, *sizes = _image_shape(x, data_format)
    if global_pooling:
        ksize, adaptive = (1, 1), True
    if ksize is None:
        raise TypeError("missing attribute ksize, which only global_pooling=True can do without")
    if min(ksize) < 1:
        raise ValueError(f"{ksize=}: it must be one positive integer, or two (height, width)")

    def along(axis: int, name: str) -> Axis:
        size, window, stride = sizes[axis], ksize[axis], strides[axis]
        if adaptive:
            even = 0 if size % window else size // window
            return Axis(size, window, even, even, 0, 0)
        sides = paddings[2 * axis : 2 * axis + 2]
        if padding_algorithm == "EXPLICIT" and max(sides) >= window:
            raise ValueError(
                f"{paddings=} (top, bottom, left, right) must each be smaller than the window,"
                f" {ksize=}, or a window would hold nothing but padding"
            )
        try:
            found = slide(name, size, window, stride, sides, padding_algorithm, ceil_mode=ceil_mode)
        except ValueError as error:
            raise ValueError(f"{ksize=} is too large for X of shape {x.shape}: {error}") from None
        return Axis(size, found.windows, window, stride, found.before, found.after)

    rows, columns = along(0, "height"), along(1, "width")
    image = (rows.out, columns.out)
    shape = (batch, *image, channels) if channels_last else (batch, channels, *image)
    is_max = pooling_type == "max"
    is_padded = any((rows.before, rows.after, columns.before, columns.after))
    return PoolPlan(
        outputs=(Spec(shape, x.dtype),),
        batch=batch,
        channels=channels,
        rows=rows,
        columns=columns,
        is_max=is_max,
        counts_padding=is_padded and not exclusive and not is_max,
        channels_last=channels_last,
    )


def _image_shape(x: Spec, data_format: str) -> list[int]:
    """The sizes in the order N, C, H, W."""
    if not is_floating(x.dtype):
        raise TypeError(f"X is {x.dtype}; it must be float64, float32, float16 or bfloat16")
    if x.ndim != 4:
        raise ValueError(f"X has shape {x.shape}; it must have the 4 axes of {data_format}")
    shape = [x.shape[data_format.index(axis)] for axis in "NCHW"]
    if 0 in shape[2:]:
        raise ValueError(
            f"X has shape {x.shape} ({data_format}), so no window holds anything; its height and"
            " width must be at least 1"
        )
    return shape


def _plan_with_index(x: Spec, **attrs: Any) -> PoolPlan:
    plan = _plan(x, pooling_type="max", exclusive=True, **attrs)
    (out,), is_short = plan.outputs, plan.rows.size * plan.columns.size <= 2**31
    return replace(plan, outputs=(out, Spec(out.shape, INT32 if is_short else INT64)))


@dataclass(frozen=True)
class ScatterPlan(Plan):
    """The arrays as (images, pixels, channels). Each plane of NCHW is an image of one channel."""

    images: int
    channels: int
    windows: int  # the pixels of an image of the mask
    area: int  # and of the result


def _plan_scatter(
    grad: Spec, mask: Spec, *, input_size: tuple[int, int], data_format: str
) -> ScatterPlan:
    if not is_floating(grad.dtype) or mask.dtype not in (INT32, INT64):
        raise TypeError(
            f"OutGrad is {grad.dtype} and Mask is {mask.dtype}; the first must have a floating"
            " dtype, and the second must be int32 or int64"
        )
    if grad.ndim != 4 or mask.shape != grad.shape:
        raise ValueError(
            f"OutGrad has shape {grad.shape} and Mask has shape {mask.shape}; they must have one"
            f" shape, with the 4 axes of {data_format}"
        )
    batch, channels, height, width = (grad.shape[data_format.index(axis)] for axis in "NCHW")
    sizes = height * width, input_size[0] * input_size[1]
    if data_format == "NHWC":
        return ScatterPlan(
            (Spec((batch, *input_size, channels), grad.dtype),), batch, channels, *sizes
        )
    return ScatterPlan(
        (Spec((batch, channels, *input_size), grad.dtype),), batch * channels, 1, *sizes
    )


def _check_mask(plan: ScatterPlan, grad: Array, mask: Array) -> None:
    if not mask.size:
        return
    unsigned = mask.view(f"u{mask.itemsize}")  # so that one pass finds negative positions too
    if unsigned.max() >= min(plan.area, 2 ** (8 * mask.itemsize - 1)):
        raise ValueError(
            f"Mask holds {mask.flat[int(unsigned.argmax())]}; for this input_size its positions"
            f" must be from 0 to {plan.area - 1}"
        )


@operator(inputs=("X",), outputs=("Out",), plan=_plan)
def pool2d(
    x: Array,
    *,
    ksize: Annotated[Ints | None, optional(pair)] = None,
    pooling_type: Annotated[str, one_of("max", "avg")],
    strides: PositivePair = 1,
    paddings: Paddings = 0,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    global_pooling: Flag = False,
    exclusive: Flag = True,
    adaptive: Flag = False,
    ceil_mode: Flag = False,
    data_format: Layout = "NCHW",
    **options: Unpack[Options],
) -> Array:
    """The maximum or the average of each window of a batch of images.

    `ksize` is the window, or with `adaptive` the size of the output; `global_pooling` needs none.
    Four `paddings` are top, bottom, left and right. Padding never wins a maximum, and counts in an
    average only if `exclusive` is false. The first maximum in row-major order takes the gradient.
    """


@operator(inputs=("X",), outputs=("Out", "Mask"), plan=_plan_with_index, grad_outputs=("Out",))
def max_pool2d_with_index(
    x: Array,
    *,
    ksize: Annotated[Ints | None, optional(pair)] = None,
    strides: PositivePair = 1,
    paddings: Paddings = 0,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    global_pooling: Flag = False,
    adaptive: Flag = False,
    ceil_mode: Flag = False,
    data_format: Layout = "NCHW",
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """(out, mask): the maxima of `pool2d`, and where each one is, as row * width + column.

    With the mask, `max_pool2d_backward` gives the gradient without reading `x` again.
    """


@operator(
    inputs=("OutGrad", "Mask"), outputs=("XGrad",), plan=_plan_scatter, check_values=_check_mask
)
def max_pool2d_backward(
    grad_out: Array,
    mask: Array,
    *,
    input_size: PositivePair,
    data_format: Layout = "NCHW",
    **options: Unpack[Options],
) -> Array:
    """The gradient of a max pool from the mask of `max_pool2d_with_index`.

    Each value is added to the position that the mask names, in images of `input_size`.
    """


pool2d_grad = gradient_of(pool2d)
max_pool2d_with_index_grad = gradient_of(max_pool2d_with_index)
