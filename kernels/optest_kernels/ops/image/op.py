"""slice_flip_normalize_permute_pad and crop_mirror_normalize: signatures and validation."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar, Unpack

from ...core.attributes import (
    DTypeName,
    Flag,
    Floats,
    Integer,
    Integers,
    Ints,
    Real,
    Reals,
    flag,
    integer,
    integers,
    one_of,
    optional,
    reals,
    several,
)
from ...core.declare import operator
from ...core.dispatch import Options
from ...core.dtypes import Array, DType, Shape, Spec
from .plan import RANK, ImagePlan, equally_long, padded, per_channel, require_dtypes, window

T = TypeVar("T")

Flags = Annotated[Ints, several(flag)]
OptionalIntegers = Annotated[Ints | None, optional(integers)]
OptionalReals = Annotated[Floats | None, optional(reals)]
_AXIS_ORDER = {"CHW": (2, 0, 1), "HWC": (0, 1, 2)}  # of an HWC image


def _crop_size(value: Any) -> tuple[int, ...]:
    sizes = reals(value)
    if len(sizes) not in (1, 2) or not all(0 <= size < math.inf for size in sizes):
        raise ValueError("it must be one size, or two (height, width), none negative")
    return tuple(integer(int(size)) for size in sizes) * (2 // len(sizes))


def _positions(value: Any) -> tuple[float, ...]:
    positions: tuple[float, ...] = reals(value)
    if not all(0 <= position <= 1 for position in positions):
        raise ValueError("a position must be from 0 to 1")
    return positions


def _each(name: str, values: tuple[T, ...], count: int, things: str) -> tuple[T, ...]:
    if len(values) not in (1, count):
        raise ValueError(
            f"{name}={values!r:.200}: it has {len(values)} values, and must have 1, or one for"
            f" each of the {count} {things}"
        )
    return values if len(values) == count else values * count


def _plan_slice(
    x: Spec,
    *,
    anchor: tuple[int, ...],
    shape: Shape | None,
    flip: tuple[bool, ...],
    permuted_dims: tuple[int, ...] | None,
    mean: tuple[float, ...] | None,
    inv_stddev: tuple[float, ...] | None,
    fill_values: tuple[float, ...],
    channel_dim: int,
    dtype: DType,
) -> ImagePlan:
    require_dtypes(x, dtype)
    if not 1 <= x.ndim <= RANK:
        raise ValueError(f"X has shape {x.shape}; it must have from 1 to {RANK} axes")
    axes = f"axes of X {x.shape}"
    shape = x.shape if shape is None else _each("shape", shape, x.ndim, axes)
    order = tuple(range(x.ndim)) if permuted_dims is None else permuted_dims
    if min(shape) < 0:
        raise ValueError(f"shape={shape}: no size may be negative")
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"permuted_dims={order}: it must hold each of 0 to {x.ndim - 1} once")
    if not -x.ndim <= channel_dim < x.ndim:
        raise ValueError(f"channel_dim={channel_dim}: it must be from {-x.ndim} to {x.ndim - 1}")

    anchor, flip = _each("anchor", anchor, x.ndim, axes), _each("flip", flip, x.ndim, axes)
    source = window(x.shape, anchor, shape, flip, order)
    out = Spec(tuple(shape[axis] for axis in order), dtype)
    axis = RANK - x.ndim + order.index(channel_dim % x.ndim)
    channels, inside = shape[channel_dim], range(source.begin[axis], source.end[axis])
    mean, factor, fill = equally_long(
        per_channel("mean", mean or (0.0,), channels, inside),
        per_channel("inv_stddev", inv_stddev or (1.0,), channels, inside),
        per_channel("fill_values", fill_values, channels),
    )
    return ImagePlan(
        (out,), 1, x.size, padded(out.shape, 1), (source,), axis, mean, factor, 0.0, fill
    )


def _crop_shape(image: Shape, crop: Shape | None, policy: str) -> tuple[int, int]:
    height, width = (size or whole for size, whole in zip(crop or (0, 0), image, strict=False))
    if policy == "error" and (height > image[0] or width > image[1]):
        raise ValueError(
            f"crop={crop} lies outside the image of height {image[0]} and width {image[1]}: with"
            " out_of_bounds_policy='error' it must fit; 'pad' and 'trim_to_shape' allow any size"
        )
    if policy == "trim_to_shape":
        return min(height, image[0]), min(width, image[1])
    return height, width


def _anchor(position: float, room: int, rounding: str) -> int:
    """Where the crop starts, given the image's size less the crop's, which may be negative."""
    fraction, whole = math.modf(position * room)
    return int(whole) + (int(2 * fraction) if rounding == "round" else 0)  # ties away from zero


def _per_sample(batch: Shape, **attributes: tuple[Any, ...]) -> Sequence[tuple[Any, ...]]:
    """The attributes' values for each sample, or once if all samples share them."""
    shared = all(len(values) == 1 for values in attributes.values())
    count = 1 if shared else math.prod(batch)
    columns = (_each(name, values, count, "image(s)") for name, values in attributes.items())
    return list(zip(*columns, strict=True))


def _plan_crop(
    x: Spec,
    *,
    crop: Shape | None,
    crop_pos_x: tuple[float, ...],
    crop_pos_y: tuple[float, ...],
    rounding: str,
    mirror: tuple[bool, ...],
    mean: tuple[float, ...],
    std: tuple[float, ...],
    scale: float,
    shift: float,
    dtype: DType,
    output_layout: str,
    pad_output: bool,
    out_of_bounds_policy: str,
    fill_values: tuple[float, ...],
) -> ImagePlan:
    require_dtypes(x, dtype)
    if x.ndim not in (3, 4):
        raise ValueError(f"X has shape {x.shape}; it must be one HWC image or an NHWC batch")
    if 0 in std:
        raise ValueError(f"std={std!r:.200}: no value may be 0, since x is divided by it")
    batch, image, order = x.shape[:-3], x.shape[-3:], _AXIS_ORDER[output_layout]
    height, width = _crop_shape(image, crop, out_of_bounds_policy)
    channels = 1 << (image[2] - 1).bit_length() if pad_output and image[2] else image[2]
    shape = (height, width, channels)

    windows = []
    choices = _per_sample(batch, crop_pos_y=crop_pos_y, crop_pos_x=crop_pos_x, mirror=mirror)
    for down, across, mirrored in choices:
        top = _anchor(down, image[0] - height, rounding)
        left = _anchor(across, image[1] - width, rounding)
        windows.append(window(image, (top, left, 0), shape, (False, mirrored, False), order))
    mean, std, fill = equally_long(
        per_channel("mean", mean, channels, range(image[2])),
        per_channel("std", std, channels, range(image[2])),
        per_channel("fill_values", fill_values, channels),
    )
    sample = tuple(shape[axis] for axis in order)
    return ImagePlan(
        outputs=(Spec(batch + sample, dtype),),
        samples=math.prod(batch),
        sample_size=math.prod(image),
        shape=padded(sample, 1),
        windows=tuple(windows),
        channel_axis=RANK - len(image) + output_layout.index("C"),
        mean=mean,
        factor=tuple(scale / each for each in std),
        shift=shift,
        fill=fill,
    )


@operator(inputs=("X",), outputs=("Out",), plan=_plan_slice, wrt=(), dtype_attribute="dtype")
def slice_flip_normalize_permute_pad(
    x: Array,
    *,
    anchor: Integers = 0,
    shape: OptionalIntegers = None,
    flip: Flags = False,
    permuted_dims: OptionalIntegers = None,
    mean: OptionalReals = None,
    inv_stddev: OptionalReals = None,
    fill_values: Reals = 0.0,
    channel_dim: Integer = -1,
    dtype: DTypeName = "float32",
    **options: Unpack[Options],
) -> Array:
    """A window of x as (x - mean) * inv_stddev, flipped, transposed and saturated to `dtype`.

    `anchor`, `shape`, `flip` and `channel_dim` refer to the axes of x, and output axis i is
    axis `permuted_dims[i]` of x. What the window holds beyond x is `fill_values`, which is not
    normalized. Per-channel values follow the order of the output's channels.
    """


@operator(inputs=("X",), outputs=("Out",), plan=_plan_crop, wrt=(), dtype_attribute="dtype")
def crop_mirror_normalize(
    x: Array,
    *,
    crop: Annotated[Floats | None, optional(_crop_size)] = None,
    crop_pos_x: Annotated[Floats, _positions] = 0.5,
    crop_pos_y: Annotated[Floats, _positions] = 0.5,
    rounding: Annotated[str, one_of("round", "truncate")] = "round",
    mirror: Flags = False,
    mean: Reals = 0.0,
    std: Reals = 1.0,
    scale: Real = 1.0,
    shift: Real = 0.0,
    dtype: DTypeName = "float32",
    output_layout: Annotated[str, one_of("CHW", "HWC", NCHW="CHW", NHWC="HWC")] = "CHW",
    pad_output: Flag = False,
    out_of_bounds_policy: Annotated[
        str, one_of("error", "pad", "trim_to_shape", constant="pad")
    ] = "error",
    fill_values: Reals = 0.0,
    **options: Unpack[Options],
) -> Array:
    """A crop of an HWC image or NHWC batch, as scale * (x - mean) / std + shift in `dtype`.

    `crop` is (height, width), where 0 keeps the axis; it starts at position * (image - crop).
    The positions and `mirror` take one value, or one per image. `pad_output` adds channels up
    to a power of two. They, and what 'pad' adds around the image, hold `fill_values`.
    """


__all__ = ["crop_mirror_normalize", "slice_flip_normalize_permute_pad"]
