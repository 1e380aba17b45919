"""A convolution and its gradients as implicit matrix products, one for each group."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...backends.cuda.contraction import Contraction, Moves, axis
from ...backends.cuda.geometry import CACHED_SHAPES, Axis, ceil_div, dense_strides
from .op import ConvPlan, Pair


class _Strides(NamedTuple):
    """Of a batch of images, or of the filters."""

    item: int
    channel: int
    row: int
    column: int


def _image_strides(plan: ConvPlan, channels: int, size: Pair) -> _Strides:
    if plan.channels_last:
        item, row, column, channel = dense_strides((plan.batch, *size, channels))
        return _Strides(item, channel, row, column)
    return _Strides(*dense_strides((plan.batch, channels, *size)))


class _Operands(NamedTuple):
    x: _Strides
    w: _Strides
    y: _Strides
    depth: int  # input channels in a group
    filters: int  # output channels in a group


def _operands(plan: ConvPlan) -> _Operands:
    depth = plan.in_channels // plan.groups
    return _Operands(
        _image_strides(plan, plan.in_channels, plan.in_size),
        _Strides(*dense_strides((plan.out_channels, depth, *plan.window))),
        _image_strides(plan, plan.out_channels, plan.out_size),
        depth,
        plan.out_channels // plan.groups,
    )


def _in_memory_order(plan: ConvPlan, channel: Axis, row: Axis, column: Axis) -> tuple[Axis, ...]:
    return (row, column, channel) if plan.channels_last else (channel, row, column)


def _unfolded(
    plan: ConvPlan, *, pixels_move: str, taps_move: str
) -> tuple[tuple[Axis, ...], tuple[Axis, ...], Moves]:
    """The pixels and the taps of x unfolded, and its origin.

    The keywords name the operands that have the output's shape and the filter's.
    """
    x, w, y, depth, _ = _operands(plan)
    (down, across), (row_gap, column_gap) = plan.strides, plan.dilations
    pixels = (
        axis(plan.batch, a=x.item, **{pixels_move: y.item}),
        axis(plan.out_size[0], a=down * x.row, y=down, **{pixels_move: y.row}),
        axis(plan.out_size[1], a=across * x.column, x=across, **{pixels_move: y.column}),
    )
    taps = _in_memory_order(
        plan,
        axis(depth, a=x.channel, **{taps_move: w.channel}),
        axis(plan.window[0], a=row_gap * x.row, y=row_gap, **{taps_move: w.row}),
        axis(plan.window[1], a=column_gap * x.column, x=column_gap, **{taps_move: w.column}),
    )
    top, _, left, _ = plan.paddings
    return pixels, taps, Moves(a=-top * x.row - left * x.column, y=-top, x=-left)


@functools.lru_cache(CACHED_SHAPES)
def output(plan: ConvPlan) -> Contraction:
    """Of (x, filter). Counting columns through the batch gives the output channel."""
    x, w, y, depth, filters = _operands(plan)
    pixels, taps, origin = _unfolded(plan, pixels_move="out", taps_move="b")
    groups = axis(plan.groups, a=depth * x.channel, b=filters * w.item, out=filters * y.channel)
    columns = axis(filters, b=w.item, out=y.channel)
    return Contraction((groups,), pixels, (columns,), taps, origin, plan.in_size)


@functools.lru_cache(CACHED_SHAPES)
def filter_grad(plan: ConvPlan) -> Contraction:
    """Of (x, grad_out)."""
    x, w, y, depth, filters = _operands(plan)
    pixels, taps, origin = _unfolded(plan, pixels_move="b", taps_move="out")
    groups = axis(plan.groups, a=depth * x.channel, b=filters * y.channel, out=filters * w.item)
    columns = axis(filters, b=y.channel, out=w.item)
    return Contraction((groups,), taps, (columns,), pixels, origin, plan.in_size)


class _Phase(NamedTuple):
    """Along one axis: inputs a stride apart, and the evenly spaced taps that can reach them."""

    first_input: int
    inputs: int
    first_tap: int
    taps: int
    tap_step: int
    first_output: int  # joined to the first input by the first tap
    output_step: int  # from one tap to the next


def _phases(plan: ConvPlan, along: int) -> Iterator[_Phase]:
    size, window = plan.in_size[along], plan.window[along]
    stride, gap, padding = plan.strides[along], plan.dilations[along], plan.paddings[2 * along]
    tap_step = stride // math.gcd(stride, gap)
    for tap in range(min(tap_step, window)):
        behind, first = divmod(tap * gap - padding, stride)
        if first < size:
            inputs, taps = ceil_div(size - first, stride), ceil_div(window - tap, tap_step)
            yield _Phase(first, inputs, tap, taps, tap_step, -behind, -(tap_step * gap // stride))


def _phase_grad(plan: ConvPlan, down: _Phase, across: _Phase) -> Contraction:
    x, w, y, depth, filters = _operands(plan)
    groups = axis(plan.groups, a=filters * y.channel, b=filters * w.item, out=depth * x.channel)
    pixels = (
        axis(plan.batch, a=y.item, out=x.item),
        axis(down.inputs, a=y.row, y=1, out=plan.strides[0] * x.row),
        axis(across.inputs, a=y.column, x=1, out=plan.strides[1] * x.column),
    )
    up, left = down.output_step, across.output_step
    taps = _in_memory_order(
        plan,
        axis(filters, a=y.channel, b=w.item),
        axis(down.taps, a=up * y.row, y=up, b=down.tap_step * w.row),
        axis(across.taps, a=left * y.column, x=left, b=across.tap_step * w.column),
    )
    origin = Moves(
        a=down.first_output * y.row + across.first_output * y.column,
        b=down.first_tap * w.row + across.first_tap * w.column,
        out=down.first_input * x.row + across.first_input * x.column,
        y=down.first_output,
        x=across.first_output,
    )
    columns = axis(depth, b=w.channel, out=x.channel)
    return Contraction((groups,), pixels, (columns,), taps, origin, plan.out_size)


@functools.lru_cache(CACHED_SHAPES)
def input_grads(plan: ConvPlan) -> tuple[Contraction, ...]:
    """Of (grad_out, filter): one for each phase, so that a stride multiplies no zeros.

    They write disjoint parts of the gradient, and leave out the inputs that no tap can reach.
    """
    phases = itertools.product(_phases(plan, 0), _phases(plan, 1))
    return tuple(_phase_grad(plan, down, across) for down, across in phases)
