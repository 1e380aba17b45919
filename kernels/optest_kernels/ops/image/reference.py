"""The float64 references of the image operators. Integer results are clamped, not rounded."""

import decimal
from collections.abc import Sequence

import numpy as np

from ...core.dtypes import Array, DType, Shape

_ROUNDINGS = {"round": decimal.ROUND_HALF_UP, "truncate": decimal.ROUND_DOWN}


@np.errstate(all="ignore")
def slice_flip_normalize_permute_pad(
    x: Array,
    *,
    anchor: Sequence[int],
    shape: Sequence[int] | None,
    flip: Sequence[bool],
    permuted_dims: Sequence[int] | None,
    mean: Sequence[float] | None,
    inv_stddev: Sequence[float] | None,
    fill_values: Sequence[float],
    channel_dim: int,
    dtype: DType,
) -> Array:
    anchors, sizes, flips = (np.broadcast_to(v, x.ndim) for v in (anchor, shape or x.shape, flip))
    positions = [
        np.arange(start, start + size)[:: -1 if flipped else 1]
        for start, size, flipped in zip(anchors, sizes, flips, strict=True)
    ]
    present = [(at >= 0) & (at < size) for at, size in zip(positions, x.shape, strict=True)]

    def by_channel(values: Sequence[float], wanted: Array) -> Array:
        vector = np.array(values, np.float64)
        vector = vector[wanted] if len(vector) == len(wanted) else vector
        return vector.reshape((-1,) + (1,) * (x.ndim - 1 - channel_dim % x.ndim))

    data = x[np.ix_(*(at[inside] for at, inside in zip(positions, present, strict=True)))]
    result = np.empty(tuple(sizes))
    result[...] = by_channel(fill_values, np.ones(sizes[channel_dim], bool)).astype(np.float32)
    centred = data - by_channel(mean or [0], present[channel_dim])
    result[np.ix_(*present)] = centred * by_channel(inv_stddev or [1], present[channel_dim])
    return _saturated(result.transpose(permuted_dims or range(x.ndim)), dtype)


@np.errstate(all="ignore")
def crop_mirror_normalize(
    x: Array,
    *,
    crop: Shape | None,
    crop_pos_x: Sequence[float],
    crop_pos_y: Sequence[float],
    rounding: str,
    mirror: Sequence[bool],
    mean: Sequence[float],
    std: Sequence[float],
    scale: float,
    shift: float,
    dtype: DType,
    output_layout: str,
    pad_output: bool,
    out_of_bounds_policy: str,
    fill_values: Sequence[float],
) -> Array:
    images = x if x.ndim == 4 else x[None]
    count, height, width, channels = images.shape
    rows, columns = (crop[0] or height, crop[1] or width) if crop else (height, width)
    if out_of_bounds_policy == "trim_to_shape":
        rows, columns = min(rows, height), min(columns, width)
    planes = 2 ** int(np.ceil(np.log2(channels))) if pad_output and channels else channels
    normalized = scale * (images - np.array(mean)[:channels]) / np.array(std)[:channels] + shift

    result = np.empty((count, rows, columns, planes))
    result[...] = np.array(fill_values, np.float32)
    per_image = (np.broadcast_to(v, count) for v in (crop_pos_y, crop_pos_x, mirror))
    for image, canvas, down, across, mirrored in zip(normalized, result, *per_image, strict=True):
        from_rows, to_rows = _overlap(height, rows, down, rounding)
        from_columns, to_columns = _overlap(width, columns, across, rounding)
        target = canvas[:, ::-1] if mirrored else canvas
        target[to_rows, to_columns, :channels] = image[from_rows, from_columns]
    result = result.transpose(0, 3, 1, 2) if output_layout == "CHW" else result
    return _saturated(result if x.ndim == 4 else result[0], dtype)


def _overlap(image: int, crop: int, position: float, rounding: str) -> tuple[slice, slice]:
    """What one axis of the image and the crop share, as a slice of each."""
    slack = decimal.Decimal(float(position) * abs(image - crop))
    start = int(slack.to_integral_value(_ROUNDINGS[rounding]))
    if crop <= image:
        return slice(start, start + crop), slice(None)
    return slice(None), slice(start, start + image)


def _saturated(values: Array, dtype: DType) -> Array:
    if dtype.kind not in "iu":
        return values
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(values), limits.min, limits.max)
