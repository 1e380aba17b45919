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
    lane_numbers,
    load,
    shuffle,
    splat,
    store,
    where,
)
from ...core import registry
from ...core.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, Shape
from .plan import OUTPUT_DTYPES, RANK, ImagePlan, Window

# The rows of a sample's geometry, whose columns are the axes in the order of the loops.
_SIZE, _OUT_STRIDE, _OFFSET, _STRIDE, _BEGIN, _END, _GEOMETRY = range(0, 7 * RANK, RANK)
_CHANNEL, _LINE = RANK - 2, RANK - 1
_LONG_LINE = 2 * LANES


@cpu.helper
def _every_third(x: Buffer) -> Vector:
    """One channel of RGB pixels. The last load ends on the last element wanted."""
    head = shuffle(load(x, 0), load(x, 8), (0, 3, 6, 9, 12, 15, 0, 0))
    return shuffle(head, load(x, 14), (0, 1, 2, 3, 4, 5, 12, 15))


@cpu.helper
def _gather(x: Buffer, stride: int, count: int) -> Vector:
    """The first `count` of x[0], x[stride], ..."""
    if count == LANES and abs(stride) in (1, 3):
        lowest = x + min(0, (LANES - 1) * stride)
        vector = load(lowest, 0) if abs(stride) == 1 else _every_third(lowest)
        return vector if stride > 0 else shuffle(vector, vector, (7, 6, 5, 4, 3, 2, 1, 0))
    vector = splat(x[0], x)
    for lane in range(1, LANES):
        vector = where(lane_numbers() == lane, x[min(lane, count - 1) * stride], vector)
    return vector


@cpu.helper
def _normalize(
    x: Buffer, stride: int, count: int, constants: Buffer, out: Buffer, step: int
) -> None:
    mean, factor, shift = constants[0], constants[1], constants[2]
    lanes = min(count, LANES)
    for wanted in range(0, count, LANES):
        i = min(wanted, count - lanes)  # the last vector overlaps the one before
        source = convert(_gather(x + i * stride, stride, lanes), constants)
        result = fma(source - mean, factor, shift)
        if step == 1:
            store(out, i, result, lanes)
        else:
            for lane in range(lanes):
                out[(i + lane) * step] = result[lane]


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
