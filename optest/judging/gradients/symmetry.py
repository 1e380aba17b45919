"""Functions of a symmetric matrix whose reference reads one triangle of it, as eigh does.

Such a reference has a slope of zero in the other triangle. By convention its gradient is symmetric
all the same, which is right for every direction that keeps the input symmetric.
"""

import numpy as np

from optest.judging.statistics import peak, rms
from optest.model.rounding import NDArray, widen

from .slopes import Point

NEARLY_SYMMETRIC = 2.0**-6  # of the largest element: a few roundings in the coarsest dtype


def is_symmetric(x: NDArray) -> bool:
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1
    return is_square and np.array_equal(x, x.swapaxes(-1, -2))


def follows_convention(
    point: Point, position: int, gradient: NDArray, rng: np.random.Generator
) -> bool:
    """Whether the input and its gradient are symmetric, while the reference reads one triangle."""
    if not (gradient.size and is_symmetric(point.inputs[position])):
        return False
    gradient = widen(gradient)
    if not peak(gradient - gradient.swapaxes(-1, -2)) < NEARLY_SYMMETRIC * peak(gradient):
        return False
    lower = np.tril(point.directions[position].random(rng).reshape(gradient.shape), -1)
    sides = lower, lower.swapaxes(-1, -2)
    return sum(rms(point.difference(position, side.ravel())) == 0 for side in sides) == 1
