"""Both image operators on the CPU, in one pass.

The output is written as lines along one axis, in each of which the channel's constants are
fixed. The channels of a line follow one another, so each input row is fetched once.
"""

import functools
import math

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    LANES,
    Buffer,
    Vector,
    convert,
    fma,
    gather,
    lane_numbers,
    load,
    prefetch,
    scatter,
    shuffle,
    store,
)
from ...core import registry
from ...core.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, Shape
from .plan import OUTPUT_DTYPES, RANK, ImagePlan, Window

# The rows of a sample's geometry, whose columns are the axes in the order of the loops.
_SIZE, _OUT_STRIDE, _OFFSET, _STRIDE, _BEGIN, _END, _GEOMETRY = range(0, 7 * RANK, RANK)
_CHANNEL, _LINE = RANK - 2, RANK - 1
_LONG_LINE = 2 * LANES  # the innermost axis at least this long is the line, else the longest
_AHEAD = 2048  # elements: the next row or so of a photograph


@cpu.helper
def _fetch(x: Buffer, stride: int) -> Vector:
    """x[0], x[stride], ... A stride of 3 is one channel of RGB; no load passes the last of them."""
    if stride == 1:
        return load(x, 0)
    if stride == -1:
        return shuffle(load(x, -7), load(x, -7), (7, 6, 5, 4, 3, 2, 1, 0))
    if stride == 3:
        head = shuffle(load(x, 0), load(x, 8), (0, 3, 6, 9, 12, 15, 0, 0))
        return shuffle(head, load(x, 14), (0, 1, 2, 3, 4, 5, 12, 15))
    if stride == -3:
        head = shuffle(load(x, -15), load(x, -7), (15, 12, 9, 6, 3, 0, 0, 0))
        return shuffle(head, load(x, -21), (0, 1, 2, 3, 4, 5, 11, 8))
    return gather(x, convert(lane_numbers(), np.int64) * stride)


@cpu.helper
def _normalize_line(
    x: Buffer, stride: int, count: int, constants: Buffer, out: Buffer, step: int
) -> None:
    mean, factor, shift = constants[0], constants[1], constants[2]
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        prefetch(x, i * stride + _AHEAD)  # the hardware cannot follow mirrored rows
        result = fma(convert(_fetch(x + i * stride, stride), constants) - mean, factor, shift)
        if step == 1:
            store(out, i, result)
        else:
            scatter(out + i * step, step, result)
    for i in range(whole, count):
        out[i * step] = fma(convert(x[i * stride], constants) - mean, factor, shift)


@cpu.helper
def _normalize(
    x: Buffer, stride: int, count: int, constants: Buffer, out: Buffer, step: int
) -> None:
    """RGB pixels to a plane get loops of their own, in which the branches fold away."""
    if step == 1 and stride == 3:
        _normalize_line(x, 3, count, constants, out, 1)
    elif step == 1 and stride == -3:
        _normalize_line(x, -3, count, constants, out, 1)
    else:
        _normalize_line(x, stride, count, constants, out, step)


@cpu.kernel
def _transform(
    start: int,
    stop: int,
    x: Buffer,
    geometries: Buffer,
    sample_strides: tuple[int, int, int],
    constants: Buffer,
    fills: Buffer,
    channel_step: int,
    out: Buffer,
) -> None:
    """A task is one line in every channel. `sample_strides` are of x, `geometries` and `out`."""
    sizes, steps = geometries + _SIZE, geometries + _OUT_STRIDE
    for task in range(start, stop):
        rest, middle = divmod(task, sizes[2])
        rest, outer = divmod(rest, sizes[1])
        sample, outermost = divmod(rest, sizes[0])
        own = geometries + sample * sample_strides[1]
        source, target = sample * sample_strides[0] + own[_OFFSET], sample * sample_strides[2]
        inside = True
        for axis, index in enumerate((outermost, outer, middle)):
            inside &= own[_BEGIN + axis] <= index < own[_END + axis]
            source += (index - own[_BEGIN + axis]) * own[_STRIDE + axis]
            target += index * steps[axis]

        for channel in range(sizes[_CHANNEL]):
            line, step = out + (target + channel * steps[_CHANNEL]), steps[_LINE]
            begin = end = 0
            if inside and own[_BEGIN + _CHANNEL] <= channel < own[_END + _CHANNEL]:
                begin, end = own[_BEGIN + _LINE], own[_END + _LINE]
                first = x + (source + (channel - own[_BEGIN + _CHANNEL]) * own[_STRIDE + _CHANNEL])
                these = constants + 3 * channel * channel_step
                _normalize(
                    first, own[_STRIDE + _LINE], end - begin, these, line + begin * step, step
                )
            fill = fills[channel * channel_step]  # float32 until this store converts it
            for low, high in ((0, begin), (end, sizes[_LINE])):
                for i in range(low, high):
                    line[i * step] = fill


def _loop_order(shape: Shape, channel_axis: int, by_channel: bool) -> list[int]:
    """The output's axes as the kernel loops over them; it ends with the channel and the line."""
    candidates = [axis for axis in range(RANK) if axis != channel_axis or not by_channel]
    line = max(candidates, key=lambda axis: (min(shape[axis], _LONG_LINE), axis))
    others = [axis for axis in range(RANK) if axis != line]
    channel = channel_axis if channel_axis != line else min(others, key=shape.__getitem__)
    return [*(axis for axis in others if axis != channel), channel, line]


@functools.lru_cache
def _geometries(
    shape: Shape, windows: tuple[Window, ...], channel_axis: int, by_channel: bool
) -> Array:
    steps = [math.prod(shape[axis + 1 :]) for axis in range(RANK)]
    rows = [(shape, steps, (each.offset,) * RANK, *each[1:]) for each in windows]
    return np.array(rows, INT64).take(_loop_order(shape, channel_axis, by_channel), axis=2)


@registry.kernel("slice_flip_normalize_permute_pad", dtypes=OUTPUT_DTYPES)
@registry.kernel("crop_mirror_normalize", dtypes=OUTPUT_DTYPES)
def forward(plan: ImagePlan, x: Array, out: Array) -> None:
    by_channel = len(plan.mean) > 1
    geometries = _geometries(plan.shape, plan.windows, plan.channel_axis, by_channel)
    shift = plan.shift or -0.0  # adding -0.0 keeps the sign of a zero
    with np.errstate(over="ignore"):
        constants = np.array(
            [(*pair, shift) for pair in zip(plan.mean, plan.factor, strict=True)],
            FLOAT64 if x.dtype == INT32 else FLOAT32,  # whichever holds every input exactly
        )
        fills = np.array(plan.fill, FLOAT32)
    strides = (plan.sample_size, _GEOMETRY * (len(plan.windows) > 1), out.size // plan.samples)
    tasks = plan.samples * math.prod(geometries[0, 0, :_CHANNEL].tolist())
    _transform.run(tasks, out.size, x, geometries, strides, constants, fills, int(by_channel), out)
