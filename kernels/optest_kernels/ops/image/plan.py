"""The geometry and constants that both image operators reduce to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, Shape, Spec
from ...core.op import Plan

RANK = 5  # enough for frames of volumes with channels
INPUT_DTYPES = (*map(np.dtype, ("uint8", "int16", "uint16", "int32")), FLOAT16, FLOAT32)
OUTPUT_DTYPES = (FLOAT32, FLOAT16, BFLOAT16, *map(np.dtype, ("int8", "uint8")))


class Window(NamedTuple):
    """Where one sample's output comes from; each tuple has an entry per output axis.

    The element at index i is padding unless begin <= i < end on every axis. Otherwise it is
    element `offset + sum((i - begin) * strides)` of the sample. A flip makes a stride negative.
    """

    offset: int
    strides: tuple[int, ...]
    begin: tuple[int, ...]
    end: tuple[int, ...]


@dataclass(frozen=True)
class ImagePlan(Plan):
    """out = (x - mean) * factor + shift inside the window and `fill` outside, both saturated.

    X is `samples` runs of `sample_size` elements, and the output `samples` arrays of `shape`,
    which leading ones pad to RANK axes. `mean`, `factor` and `fill` are equally long: one
    value, or one per index along `channel_axis` of `shape`.
    """

    samples: int
    sample_size: int
    shape: Shape
    windows: tuple[Window, ...]  # one for all samples, or one each
    channel_axis: int
    mean: tuple[float, ...]
    factor: tuple[float, ...]
    shift: float
    fill: tuple[float, ...]  # kernels take it as float32, and convert it themselves


def require_dtypes(x: Spec, dtype: DType) -> None:
    if x.dtype not in INPUT_DTYPES:
        raise TypeError(f"X is {x.dtype}; it must be one of {', '.join(map(str, INPUT_DTYPES))}")
    if dtype not in OUTPUT_DTYPES:
        raise ValueError(f"dtype={dtype}: it must be one of {', '.join(map(str, OUTPUT_DTYPES))}")


def padded(values: Sequence[int], leading: int) -> tuple[int, ...]:
    return (leading,) * (RANK - len(values)) + tuple(values)


def window(
    source: Shape, anchor: Sequence[int], shape: Shape, flip: Sequence[bool], order: Sequence[int]
) -> Window:
    """A slice of `source`, given along its own axes, of which output axis i is `order[i]`."""
    offset, strides, begin, end = 0, [], [], []
    for axis in order:
        stride, size = math.prod(source[axis + 1 :]), shape[axis]
        low, high = (min(max(edge - anchor[axis], 0), size) for edge in (0, source[axis]))
        if low < high:
            offset += (anchor[axis] + (high - 1 if flip[axis] else low)) * stride
        strides.append(-stride if flip[axis] else stride)
        begin.append(size - high if flip[axis] else low)
        end.append(size - low if flip[axis] else high)
    return Window(offset, padded(strides, 0), padded(begin, 0), padded(end, 1))


def per_channel(
    name: str, values: tuple[float, ...], channels: int, inside: range | None = None
) -> tuple[float, ...]:
    """One value, or one per output channel. Those outside `inside` are padding and need none."""
    inside = range(channels) if inside is None else inside
    if len(values) in (1, channels) and values:
        return values
    if len(values) == len(inside) and values:
        return (values[0],) * inside.start + values + (values[0],) * (channels - inside.stop)
    counts = " or ".join(map(str, sorted({len(inside), channels})))
    raise ValueError(
        f"{name}={values!r:.200}: it has {len(values)} values, and must have 1, or one for each"
        f" of the {counts} channels"
    )


def equally_long(*vectors: tuple[float, ...]) -> list[tuple[float, ...]]:
    longest = max(map(len, vectors))
    return [vector * (longest // len(vector)) for vector in vectors]
