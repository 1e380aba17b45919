"""Cuts a convolution into smaller ones, so that scratch memory does not grow with the batch."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...core.dtypes import Spec
from .op import ConvPlan

Index = tuple[slice, ...]
_ALL = slice(None)


class Tile(NamedTuple):
    plan: ConvPlan  # of x[inputs] alone, which gives out[outputs]
    inputs: Index
    outputs: Index
    owned: Index  # the part of x that is this tile's and no other's
    owned_within: Index  # the same part, as an index into x[inputs]


class _Stretch(NamedTuple):
    """A tile along one axis."""

    inputs: slice
    outputs: slice
    owned: slice
    owned_within: slice
    paddings: tuple[int, int]


def split(plan: ConvPlan, most_pixels: int, *, overlap: bool = False) -> Iterator[Tile]:
    """Tiles of whole images if they fit, else of rows, else of parts of a row.

    With `overlap`, a tile also repeats each earlier window that reads the inputs it owns, so that
    it can complete their gradient. Rows that `leaves_rows` are owned by none.
    """
    if plan.pixels <= most_pixels:
        yield Tile(plan, (), (), (), ())
    elif leaves_rows(plan, most_pixels):
        yield from _split_by_phase(plan, most_pixels, overlap)
    else:
        yield from _split_evenly(plan, most_pixels, overlap)


def leaves_rows(plan: ConvPlan, most_pixels: int) -> bool:
    """Whether the tiles skip rows of the input, since neighbouring ones would span too many."""
    height, width = plan.out_size
    reach = (plan.window[0] - 1) * plan.dilations[0] // plan.strides[0]
    return plan.dilations[0] > 1 and most_pixels // width < min(reach, height)


def _split_by_phase(plan: ConvPlan, most_pixels: int, overlap: bool) -> Iterator[Tile]:
    """Output rows whose taps fall on the same comb of input rows are an undilated convolution."""
    stride, dilation = plan.strides[0], plan.dilations[0]
    common = math.gcd(stride, dilation)
    for first in range(min(dilation // common, plan.out_size[0])):
        outputs = range(first, plan.out_size[0], dilation // common)
        skipped, start = divmod(first * stride - plan.paddings[0], dilation)
        inputs = range(start, plan.in_size[0], dilation)[max(skipped, 0) :]
        before, span = max(-skipped, 0), (len(outputs) - 1) * (stride // common) + plan.window[0]
        phase = _replace(
            plan,
            in_size=(len(inputs), plan.in_size[1]),
            out_size=(len(outputs), plan.out_size[1]),
            strides=(stride // common, plan.strides[1]),
            dilations=(1, plan.dilations[1]),
            paddings=(before, max(span - before - len(inputs), 0), *plan.paddings[2:]),
        )
        for tile in _split_evenly(phase, most_pixels, overlap):
            yield tile._replace(
                inputs=_among(plan, inputs, tile.inputs),
                outputs=_among(plan, outputs, tile.outputs),
                owned=_among(plan, inputs, tile.owned),
            )


def _among(plan: ConvPlan, rows: range, index: Index) -> Index:
    """An index into some rows of an array, as one into the array."""
    axis = 1 if plan.channels_last else 2
    chosen = rows[index[axis]]
    return (*index[:axis], slice(chosen.start, chosen.stop, chosen.step), *index[axis + 1 :])


def _split_evenly(plan: ConvPlan, most_pixels: int, overlap: bool) -> Iterator[Tile]:
    height, width = plan.out_size
    rows = [_stretch(plan, 0, part, overlap) for part in _parts(height, most_pixels // width)]
    columns = [_stretch(plan, 1, part, overlap) for part in _parts(width, most_pixels)]
    for images in _parts(plan.batch, most_pixels // (height * width)):
        for down, across in itertools.product(rows, columns):
            yield _tile(plan, images, down, across)


def split_filters(
    plan: ConvPlan, most_weights: int
) -> Iterator[tuple[ConvPlan, Index, Index, slice]]:
    """Convolutions with some of the filters: the plan, its inputs, its outputs and its filters."""
    most_filters, per_group = most_weights // plan.depth, plan.out_channels // plan.groups
    if plan.out_channels <= most_filters:
        yield plan, (), (), _ALL
        return
    depth = plan.in_channels // plan.groups
    for groups in _parts(plan.groups, most_filters // per_group):
        channels = slice(groups.start * depth, groups.stop * depth)
        for part in _parts(_length(groups) * per_group, most_filters):
            filters = slice(
                groups.start * per_group + part.start, groups.start * per_group + part.stop
            )
            narrowed = _replace(
                plan,
                groups=_length(groups),
                in_channels=_length(channels),
                out_channels=_length(filters),
            )
            inputs, outputs = (_ordered(plan, _ALL, x, _ALL, _ALL) for x in (channels, filters))
            yield narrowed, inputs, outputs, filters


def _parts(size: int, longest: int) -> Iterator[slice]:
    """Slices of about equal length that cover range(size)."""
    count = -(-size // max(longest, 1))
    return (slice(size * i // count, size * (i + 1) // count) for i in range(count))


def _stretch(plan: ConvPlan, axis: int, outputs: slice, overlap: bool) -> _Stretch:
    size, stride, before = plan.in_size[axis], plan.strides[axis], plan.paddings[2 * axis]
    reach = (plan.window[axis] - 1) * plan.dilations[axis]

    def clip(position: int) -> int:
        return min(max(position, 0), size)

    first = max(outputs.start - reach // stride, 0) if overlap else outputs.start
    start, stop = first * stride - before, (outputs.stop - 1) * stride - before + reach + 1
    is_last = outputs.stop == plan.out_size[axis]
    owned = slice(
        clip(outputs.start * stride - before),
        size if is_last else clip(outputs.stop * stride - before),
    )
    inputs = slice(clip(start), max(clip(stop), owned.stop))
    within = slice(owned.start - inputs.start, owned.stop - inputs.start)
    paddings = max(inputs.start - start, 0), max(stop - inputs.stop, 0)
    return _Stretch(inputs, slice(first, outputs.stop), owned, within, paddings)


def _tile(plan: ConvPlan, images: slice, down: _Stretch, across: _Stretch) -> Tile:
    part = _replace(
        plan,
        batch=_length(images),
        in_size=(_length(down.inputs), _length(across.inputs)),
        out_size=(_length(down.outputs), _length(across.outputs)),
        paddings=(*down.paddings, *across.paddings),
    )
    return Tile(
        part,
        _ordered(plan, images, _ALL, down.inputs, across.inputs),
        _ordered(plan, images, _ALL, down.outputs, across.outputs),
        _ordered(plan, images, _ALL, down.owned, across.owned),
        _ordered(plan, _ALL, _ALL, down.owned_within, across.owned_within),
    )


def _replace(plan: ConvPlan, **sizes: Any) -> ConvPlan:
    plan = dataclasses.replace(plan, **sizes)
    shape = _ordered(plan, plan.batch, plan.out_channels, *plan.out_size)
    return dataclasses.replace(plan, outputs=(Spec(shape, plan.outputs[0].dtype),))


def _ordered(plan: ConvPlan, batch: Any, channels: Any, rows: Any, columns: Any) -> tuple[Any, ...]:
    if plan.channels_last:
        return batch, rows, columns, channels
    return batch, channels, rows, columns


def _length(part: slice) -> int:
    return int(part.stop - part.start)
