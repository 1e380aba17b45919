"""The shapes at which every registered operator is checked.

Each dimension is in turn empty, one, awkward and long. That exposes mishandled tails, paths chosen
by size, and narrow accumulators.
"""

from collections.abc import Sequence

import numpy as np

from optest.model.case import Case
from optest_kernels.core.dtypes import Shape

from .calls import OutputRange, Variation, Variations, elements, shapes_of, varied
from .dimensions import operator_geometry
from .resizing import Dimension, Resizer, resized, size_of

# Vector and block widths are powers of two, so one size stands beside many of them at once.
_LONG = 4097  # a sum of like terms stalls at 256 in bfloat16, and at 2048 in float16
_ODD = 65
_SIZES = (0, 1, _ODD, 255, 256, _LONG)
_UNITS = (1, 2, 3, 4, 8)  # the usual numbers of gates, halves and groups
_BACKGROUND = (3, 5, 9, 17)  # for the other dimensions: odd, and as small as the operator allows
_TARGET_ELEMENTS = 2**11  # of all inputs; a check of fewer is hardly quicker
_MOST_ELEMENTS = 2**17  # of all inputs and outputs, which keeps the probe near a second at worst


def operator_shapes(case: Case, output_range: OutputRange, rng: np.random.Generator) -> Variations:
    geometry, background = operator_geometry(case), shapes_of(case)
    resizer = geometry.resizer
    units = {dimension: _unit(resizer, dimension) for dimension in geometry.dimensions}
    for dimension, unit in units.items():
        background = _smallest(resizer, background, dimension, [n * unit for n in _BACKGROUND])
    seen = [shapes_of(case)]
    for size in _SIZES:
        for dimension, unit in units.items():
            shapes = resized(background, dimension, size * unit)
            if not resizer.accepts(shapes):
                continue
            shapes = _thinned(resizer, shapes, {k: v for k, v in units.items() if k != dimension})
            if shapes in seen or elements(shapes) > _MOST_ELEMENTS:
                continue
            seen.append(shapes)
            drawn, outputs = resizer.drawn(shapes, rng, same_sign=size == _LONG) or (None, ())
            is_small = elements([*shapes, *(y.shape for y in outputs)]) <= _MOST_ELEMENTS
            if drawn and is_small and output_range.holds(outputs):
                drawn = varied(drawn, positive_grad_out=size == _LONG)
                yield Variation(drawn, drawn.describe_shapes(), is_declared=True)


def _smallest(
    resizer: Resizer, shapes: list[Shape], dimension: Dimension, sizes: Sequence[int]
) -> list[Shape]:
    smaller = (resized(shapes, dimension, n) for n in sizes if n < size_of(shapes, dimension))
    return next(filter(resizer.accepts, smaller), shapes)


def _unit(resizer: Resizer, dimension: Dimension) -> int:
    """What the dimension must be a multiple of, as when a gated unit splits it in two.

    It is tried at a long odd size, since broadcasting lets a reference accept 1 or 3 by accident.
    """
    shapes = shapes_of(resizer.case)
    return next((n for n in _UNITS if resizer.accepts(resized(shapes, dimension, _ODD * n))), 1)


def _thinned(resizer: Resizer, shapes: list[Shape], units: dict[Dimension, int]) -> list[Shape]:
    """Cheaper shapes. The last dimension keeps two, or an outer axis would become an inner one."""
    for place, (dimension, unit) in enumerate(units.items(), 1):
        if elements(shapes) > _TARGET_ELEMENTS:
            counts = (2,) if place == len(units) else (1, 2)
            shapes = _smallest(resizer, shapes, dimension, [n * unit for n in counts])
    return shapes
