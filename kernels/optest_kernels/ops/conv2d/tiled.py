"""Runs a convolution of any dtype and size on an engine that takes small, wide, dense ones."""

from typing import Protocol

import numpy as np

from ...backends.products import LONGEST_SUM, assign, widened
from ...core.dtypes import Array, accumulator
from . import tiles
from .epilogue import Epilogue, apply
from .op import ConvPlan
from .weights import Weights

_TILE = 2**24  # bytes for one tile's temporaries: well under 64 MB, and within most L3 caches
_UNSTAGED_TILE = 2**28  # bytes; a library is never handed sizes near the end of its 32-bit indices
_MOST_WEIGHTS = 3 * 2**20  # whose gradient is summed at once, at some 16 bytes each


class Engine(Protocol):
    """Its arrays are dense, not empty, and float32 or float64."""

    def scratch_per_pixel(self, plan: ConvPlan, backward: bool) -> int:
        """The elements that it allocates for each window position."""

    def convolve(self, plan: ConvPlan, x: Array, weights: Weights, out: Array) -> None: ...

    def input_gradient(self, plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None: ...

    def filter_gradient(self, plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None: ...


def forward(
    engine: Engine, plan: ConvPlan, x: Array, weights: Weights, epilogue: Epilogue, out: Array
) -> None:
    staged = not (_is_ready(x) and epilogue.is_empty)
    pixels = _tile_pixels(plan, engine.scratch_per_pixel(plan, False), staged=staged)
    for tile in tiles.split(plan, pixels):
        source, target = x[tile.inputs], out[tile.outputs]
        in_place = _is_ready(target) and epilogue.residual is None
        sums = target if in_place else _wide_like(target)
        if source.size:
            engine.convolve(tile.plan, _ready(source), weights, sums)
        else:
            sums[...] = 0
        if not (in_place and epilogue.is_empty):
            apply(epilogue.part(tile.outputs), sums, target, plan.channels_last)


def backward(
    engine: Engine,
    plan: ConvPlan,
    grad_out: Array,
    x: Array,
    filter: Array,
    dx: Array | None,
    dw: Array | None,
) -> None:
    if not (x.size and filter.size):
        for gradient in dx, dw:
            if gradient is not None:
                gradient[...] = 0
        return
    if dx is not None:
        _input_gradient(engine, plan, grad_out, Weights.of(filter), dx)
    if dw is not None:
        for part, inputs, outputs, filters in tiles.split_filters(plan, _MOST_WEIGHTS):
            _filter_gradient(engine, part, grad_out[outputs], x[inputs], dw[filters])


def _input_gradient(engine: Engine, plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    pixels = _tile_pixels(plan, engine.scratch_per_pixel(plan, True), staged=not _is_ready(dy))
    if tiles.leaves_rows(plan, pixels):
        dx[...] = 0
    for tile in tiles.split(plan, pixels, overlap=True):
        covered, target = dx[tile.inputs], dx[tile.owned]
        if not target.size:
            continue
        in_place = _is_ready(target) and target.shape == covered.shape
        sums = target if in_place else _wide_like(covered)
        engine.input_gradient(tile.plan, _ready(dy[tile.outputs]), weights, sums)
        if not in_place:
            assign(target, sums[tile.owned_within])


def _filter_gradient(engine: Engine, plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    pixels = _tile_pixels(plan, engine.scratch_per_pixel(plan, True), staged=not _is_ready(dy))
    part, total = dw if _is_ready(dw) else _wide_like(dw), None
    for tile in tiles.split(plan, min(pixels, LONGEST_SUM)):
        if not (source := x[tile.inputs]).size:
            continue
        engine.filter_gradient(tile.plan, _ready(dy[tile.outputs]), _ready(source), part)
        if tile.plan is plan:
            total = part
        elif total is None:
            total = part.astype(np.float64)  # so that no number of tiles can stall the sum
        else:
            with np.errstate(all="ignore"):
                total += part
    if total is None:  # every window lies in the padding
        dw[...] = 0
    elif total is not dw:
        assign(dw, total)


def _tile_pixels(plan: ConvPlan, scratch: int, *, staged: bool) -> int:
    """The most window positions in a tile. `staged` operands pass through temporaries."""
    itemsize = accumulator(plan.outputs[0].dtype).itemsize
    operands = plan.inputs_per_pixel + plan.out_channels
    if not staged:
        # Whole images are used where they lie, so only the engine's own memory counts.
        pixels = min(_TILE // max(scratch, 1), _UNSTAGED_TILE // operands) // itemsize
        if plan.out_size[0] * plan.out_size[1] <= min(pixels, LONGEST_SUM):
            return pixels
    return _TILE // ((operands + scratch) * itemsize)


def _is_ready(array: Array) -> bool:
    return bool(array.flags.c_contiguous and array.dtype == accumulator(array.dtype))


def _ready(array: Array) -> Array:
    return widened(np.ascontiguousarray(array))


def _wide_like(array: Array) -> Array:
    return np.empty(array.shape, accumulator(array.dtype))
