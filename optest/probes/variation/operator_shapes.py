"""The shapes at which every registered operator is checked.

Each dimension is in turn empty, one, awkward and long. That exposes mishandled tails,
paths chosen by size, and narrow accumulators.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from optest.model.arguments import Role
from optest.model.case import Case
from optest.model.rounding import format_of
from optest_kernels.core.dtypes import FLOAT64, Array, Shape, is_floating

from .calls import Variation, accepts, answers, elements, shapes_of, varied
from .dimensions import Dimension, dimensions, resized, size_of

# Vector and block widths are powers of two, so one size stands beside many of them at once.
_LONG = 4097  # a sum of like terms stalls at 256 in bfloat16, and at 2048 in float16
_ODD = 65
_SIZES = (0, 1, _ODD, 255, 256, _LONG)
_UNITS = (1, 2, 3, 4, 8)  # the usual numbers of gates, halves and groups
_BACKGROUND = (3, 5, 9, 17)  # for the other dimensions: odd, and as small as the operator allows
_TARGET_ELEMENTS = 2**11  # of all inputs; a check of fewer is hardly quicker
_MOST_ELEMENTS = 2**17  # of all inputs and outputs, which keeps the probe near a second at worst
_HEADROOM = 16  # an answer must stay this far below the largest value of its dtype
_INT8_MAX = 127  # a modulus that every integer dtype can hold
_POOL = 1024  # given values that new ones are drawn from


def operator_shapes(case: Case) -> Iterator[Variation]:
    """The case at each size that the operator accepts, with values like the given ones."""
    rng = np.random.default_rng(case.seed % 2**64)
    free = dimensions(case)
    background = shapes_of(case)
    units = {dimension: _unit(case, dimension) for dimension in free}
    for dimension, unit in units.items():
        background = _smallest(case, background, dimension, [n * unit for n in _BACKGROUND])
    seen = [shapes_of(case)]
    for size in _SIZES:
        for dimension, unit in units.items():
            shapes = resized(background, dimension, size * unit)
            if not accepts(case, shapes):
                continue
            shapes = _thinned(case, shapes, {k: v for k, v in units.items() if k != dimension})
            if shapes not in seen and elements(shapes) <= _MOST_ELEMENTS:
                seen.append(shapes)
                if drawn := _filled(case, shapes, rng, same_sign=size == _LONG):
                    drawn = varied(drawn, positive_grad_out=size == _LONG)
                    yield Variation(drawn, drawn.describe_shapes(), binding=True)


def _smallest(
    case: Case, shapes: list[Shape], dimension: Dimension, sizes: Sequence[int]
) -> list[Shape]:
    smaller = (resized(shapes, dimension, n) for n in sizes if n < size_of(shapes, dimension))
    return next((each for each in smaller if accepts(case, each)), shapes)


def _unit(case: Case, dimension: Dimension) -> int:
    """What the dimension must be a multiple of, as when a gated unit splits it in two.

    It is tried at a long odd size, since broadcasting lets a reference accept 1 or 3 by accident.
    """
    shapes = shapes_of(case)
    return next((n for n in _UNITS if accepts(case, resized(shapes, dimension, _ODD * n))), 1)


def _thinned(case: Case, shapes: list[Shape], units: dict[Dimension, int]) -> list[Shape]:
    """Cheaper shapes. The last dimension keeps two, or an outer axis would become an inner one."""
    for place, (dimension, unit) in enumerate(units.items(), 1):
        if elements(shapes) > _TARGET_ELEMENTS:
            counts = (2,) if place == len(units) else (1, 2)
            shapes = _smallest(case, shapes, dimension, [n * unit for n in counts])
    return shapes


def _filled(
    case: Case, shapes: list[Shape], rng: np.random.Generator, *, same_sign: bool
) -> Case | None:
    arrays = [_like(x, shape, rng, same_sign) for x, shape in zip(case.inputs, shapes, strict=True)]
    # If those are refused, the integers may be indices into an axis that has become shorter.
    shortest = min((n for shape in shapes for n in shape if n > 1), default=1)
    for bound in None, shortest, 1:
        folded = [
            x % min(bound, _INT8_MAX) if bound and x.dtype.kind in "iu" else x for x in arrays
        ]
        pairs = zip(case.arguments, folded, strict=True)
        kept = [old.values if old.role is Role.FIXED else np.asarray(x) for old, x in pairs]
        candidate = case.with_inputs(kept)
        if (outputs := answers(candidate)) is not None:
            small = elements([*shapes, *(y.shape for y in outputs)]) <= _MOST_ELEMENTS
            return candidate if small and all(_fits(y, case) for y in outputs) else None
    return None


def _like(given: Array, shape: Shape, rng: np.random.Generator, same_sign: bool) -> Array:
    """New values within the range of the given ones, and so within any declared domain."""
    pool = given.flat[rng.integers(0, given.size, _POOL)] if given.size else np.ones(1, given.dtype)
    if not is_floating(given.dtype):
        return np.asarray(rng.choice(pool, shape))
    pool = np.unique(pool.astype(FLOAT64))
    pool = pool[np.isfinite(pool)]
    if same_sign and (pool > 0).any():
        pool = pool[pool > 0]
    # Interpolating makes values distinct; ties would leave little of a gradient to check.
    quantiles = np.quantile(pool if pool.size else 1.0, rng.random(math.prod(shape)))
    return quantiles.reshape(shape).astype(given.dtype)


def _fits(answer: Array, case: Case) -> bool:
    dtype = case.inputs[0].dtype
    largest = format_of(dtype if is_floating(dtype) else FLOAT64).largest
    return bool((np.abs(answer) <= largest / _HEADROOM).all())
