"""The general engine: unfold a tile's windows into a matrix, and let BLAS multiply it.

Every array is viewed as stacks of matrices, (images, groups, pixels, columns), in the order that
its layout makes cheap. NHWC needs no axis of images, since their pixels follow one another.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from ...backends.products import multiply, widened
from ...core.dtypes import Array
from .op import ConvPlan
from .weights import Weights

_SHORTEST_RUN = 8  # channels of a group; NumPy copies fewer so slowly that a transpose is cheaper


def scratch_per_pixel(plan: ConvPlan, backward: bool) -> int:
    planes = plan.inputs_per_pixel + plan.out_channels if _prefers_planes(plan) else 0
    return 0 if plan.is_pointwise else plan.groups * plan.depth + planes


def convolve(plan: ConvPlan, x: Array, weights: Weights, out: Array) -> None:
    if _prefers_planes(plan):
        _through_planes(convolve, plan, x, weights, out)
    else:
        multiply(_unfold(plan, x), _filter_matrices(plan, weights).mT, _matrices(plan, out))


def input_gradient(plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    if _prefers_planes(plan):
        _through_planes(input_gradient, plan, dy, weights, dx)
        return
    factors = _matrices(plan, dy), _filter_matrices(plan, weights)
    if plan.is_pointwise:
        multiply(*factors, _matrices(plan, dx))
        return
    matrices, windows = _empty_windows(plan, dx)
    multiply(*factors, matrices)
    dx[...] = 0
    with np.errstate(all="ignore"):
        for seen, tap in _taps(plan, dx, windows):
            seen += tap


def filter_gradient(plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    if _prefers_planes(plan):
        plan, dy, x = dataclasses.replace(plan, channels_last=False), _planes(dy), _planes(x)
    ordered = _in_column_order(plan, dw)
    sums = dw if ordered.flags.c_contiguous else np.empty(ordered.shape, dw.dtype)
    multiply(_matrices(plan, dy).mT, _unfold(plan, x), sums.reshape(1, plan.groups, -1, plan.depth))
    if sums is not dw:
        ordered[...] = sums


def _prefers_planes(plan: ConvPlan) -> bool:
    is_narrow = plan.in_channels // plan.groups < _SHORTEST_RUN
    return plan.channels_last and is_narrow and not plan.is_pointwise


def _planes(images: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(images, 3, 1))


def _through_planes(
    step: Callable[..., None], plan: ConvPlan, source: Array, weights: Weights, target: Array
) -> None:
    """Run an NHWC step on NCHW copies."""
    planes = np.moveaxis(target, 3, 1)
    result = np.empty(planes.shape, planes.dtype)
    step(dataclasses.replace(plan, channels_last=False), _planes(source), weights, result)
    planes[...] = result


def _matrices(plan: ConvPlan, images: Array) -> Array:
    if plan.channels_last:
        return images.reshape(1, plan.pixels, plan.groups, -1).swapaxes(1, 2)
    return images.reshape(plan.batch, plan.groups, -1, plan.pixels // plan.batch).mT


def _in_column_order(plan: ConvPlan, filter: Array) -> Array:
    return filter.transpose(0, 2, 3, 1) if plan.channels_last else filter


def _filter_matrices(plan: ConvPlan, weights: Weights) -> Array:
    def arrange(filter: Array) -> Array:
        return widened(np.ascontiguousarray(_in_column_order(plan, filter)))

    arranged = weights.form(("matrices", plan.channels_last), arrange)
    return arranged.reshape(1, plan.groups, -1, plan.depth)


def _unfold(plan: ConvPlan, x: Array) -> Array:
    if plan.is_pointwise:
        return _matrices(plan, x)
    matrices, windows = _empty_windows(plan, x)
    if any(plan.paddings):
        windows[...] = 0
    for seen, tap in _taps(plan, x, windows):
        tap[...] = seen
    return matrices


def _empty_windows(plan: ConvPlan, like: Array) -> tuple[Array, Array]:
    """One buffer, as matrices and as (*window, images, groups, channels, *out_size)."""
    images, groups, channels = plan.batch, plan.groups, plan.in_channels // plan.groups
    if plan.channels_last:
        buffer = np.empty((images, *plan.out_size, groups, *plan.window, channels), like.dtype)
        return _matrices(plan, buffer), buffer.transpose(4, 5, 0, 3, 6, 1, 2)
    buffer = np.empty((images, groups, channels, *plan.window, *plan.out_size), like.dtype)
    return _matrices(plan, buffer), buffer.transpose(3, 4, 0, 1, 2, 5, 6)


def _taps(plan: ConvPlan, images: Array, windows: Array) -> Iterator[tuple[Array, Array]]:
    """For each tap, the pixels that it sees and their place among the windows."""
    planes = images.transpose(0, 3, 1, 2) if plan.channels_last else images
    planes = planes.reshape(plan.batch, plan.groups, -1, *plan.in_size)
    columns = list(_reach(plan, 1))
    for i, seen_rows, out_rows in _reach(plan, 0):
        for j, seen_columns, out_columns in columns:
            yield planes[..., seen_rows, seen_columns], windows[i, j, ..., out_rows, out_columns]


def _reach(plan: ConvPlan, axis: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each tap that leaves the padding, the inputs it sees, and their outputs."""
    stride = plan.strides[axis]
    for tap in range(plan.window[axis]):
        offset = tap * plan.dilations[axis] - plan.paddings[2 * axis]
        first = max(-(offset // stride), 0)
        last = min((plan.in_size[axis] - 1 - offset) // stride, plan.out_size[axis] - 1)
        if first <= last:
            seen = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield tap, seen, slice(first, last + 1)
