"""Both image operators on CUDA."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...backends.cuda import geometry
from ...backends.cuda.launch import Source, Struct, address, upload
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOAT32, FLOAT64, INT64, Array
from .plan import INPUT_DTYPES, OUTPUT_DTYPES, RANK, ImagePlan

_SOURCE = Source(__file__, "image.cu")
_ANY_WINDOW = _SOURCE.kernel("any_window", geometry.with_widths(OUTPUT_DTYPES))
_RGB_CROPS = _SOURCE.kernel("rgb_crops", OUTPUT_DTYPES)
_IMAGE = Struct(
    packs=INT64,
    sample_size=INT64,
    window_step=INT64,
    channel_step=INT64,
    channel_axis=INT64,
    shape=(geometry.DIVISOR, RANK),
)
_CHANNEL = np.dtype([("mean", FLOAT64), ("factor", FLOAT64), ("fill", FLOAT32)], align=True)
_COLOURS = 3
_WORD_BYTES = 4  # rgb_crops reads whole words
_CACHED_PLANS = 16  # few, since a plan with random crops is large and never comes again


class _Tables(NamedTuple):
    words: np.ndarray[Any, Any]  # the channels and then the windows, to go in one upload
    windows_start: int
    rgb_columns: int | None  # the axis of columns, if every window is a crop inside an RGB image


@functools.lru_cache(_CACHED_PLANS)
def _tables(plan: ImagePlan) -> _Tables:
    with np.errstate(over="ignore"):  # a fill beyond float32 is infinite, and then saturates
        channels = np.array([*zip(plan.mean, plan.factor, plan.fill, strict=True)], _CHANNEL)
    windows = [(each.offset, *each.strides, *each.begin, *each.end) for each in plan.windows]
    words = np.concatenate([channels.view(INT64), np.ravel(windows)])
    return _Tables(words, channels.nbytes // INT64.itemsize, _rgb_columns(plan))


def _rgb_columns(plan: ImagePlan) -> int | None:
    axis = plan.channel_axis
    columns = {RANK - 3: RANK - 1, RANK - 1: RANK - 2}.get(axis)  # planes, or pixels
    if columns is None or plan.shape[:2] != (1, 1) or plan.shape[axis] > _COLOURS + 1:
        return None
    whole = ((0,) * RANK, (*plan.shape[:axis], _COLOURS, *plan.shape[axis + 1 :]))
    suits = all(
        (begin, end) == whole and strides[axis] == 1 and abs(strides[columns]) == _COLOURS
        for _, strides, begin, end in plan.windows
    )
    return columns if suits else None


def _image(plan: ImagePlan, packs: int, packed_axis: int, width: int) -> Any:
    shape = [size // (width if axis == packed_axis else 1) for axis, size in enumerate(plan.shape)]
    return _IMAGE(
        packs=packs,
        sample_size=plan.sample_size,
        window_step=len(plan.windows) > 1,
        channel_step=len(plan.mean) > 1,
        channel_axis=plan.channel_axis,
        shape=[geometry.divisor(size) for size in shape],
    )


@cuda_kernel("slice_flip_normalize_permute_pad", "crop_mirror_normalize", dtypes=OUTPUT_DTYPES)
def forward(plan: ImagePlan, x: Array, out: Array) -> None:
    host_words, windows_start, columns = _tables(plan)
    words = upload(out, host_words)
    constants = (words[windows_start:], words[:windows_start], plan.shift)
    whole_words = x.dtype == np.uint8 and address(x) % _WORD_BYTES == x.size % _WORD_BYTES == 0
    if columns and whole_words and (width := geometry.pack_width(plan.shape[columns], out)) > 1:
        packs = out.size // (width * plan.shape[plan.channel_axis])
        image = _image(plan, packs, columns, width)
        _RGB_CROPS[out.dtype](*geometry.thread_each(packs), x, out, *constants, image)
    else:
        width = geometry.pack_width(plan.shape[-1], out)
        packs, x_type = out.size // width, INPUT_DTYPES.index(x.dtype)
        image, shape = _image(plan, packs, RANK - 1, width), geometry.thread_each(packs)
        _ANY_WINDOW[out.dtype, width](*shape, x, x_type, out, *constants, image)
