"""A gradient's relative error as a whole, which shows a wrong scale too small for any one group."""

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS
from optest.judging.noise import PERSISTENT_BIAS
from optest.judging.statistics import rms
from optest.model.rounding import NDArray, format_of, widen

from .conditioning import grant_reference_noise
from .finiteness import unsaturated
from .linearisation import Linearisation
from .projection import Projection

# The direction follows the gradient, errors and all, which biases the result by their variance.
# Twice the deviation covers the direction's clipping.
SECOND_ORDER = 4.0


def drift(
    linearisation: Linearisation, position: int, grad_out: NDArray, result: NDArray
) -> tuple[float, float] | None:
    """The relative error, and how much of it may persist from draw to draw in a right kernel.

    Along the gradient's own direction, a wrong scale adds up where random errors do not.
    """
    gradient = result.ravel()
    is_normal = np.abs(gradient) > format_of(result.dtype).smallest_normal
    is_normal &= np.isfinite(unsaturated(gradient))
    if not is_normal.any():
        return None
    gradient = np.where(np.isfinite(gradient), gradient, gradient.dtype.type(0))
    direction = widen(gradient)
    direction *= is_normal
    direction /= rms(direction)
    np.clip(direction, -1, 1, out=direction)
    direction *= np.abs(linearisation.projections[position][0].slope.direction)
    projection = linearisation.along(position, direction)
    found = _measured(projection, grad_out, gradient)
    if found and abs(found[0]) > found[1]:
        projection.point.complete(projection.slope)
        grant_reference_noise(projection, precisely=False)
        found = _measured(projection, grad_out, gradient)
    if not found:
        return None
    error, limit = found
    bias = 0.0
    while abs(error) > limit + bias:
        main = linearisation.projections[position][0]
        residuals = main.residuals(grad_out, gradient, lenient=False)
        bias = SECOND_ORDER * float(
            residuals.deviation @ residuals.deviation / residuals.squares.sum()
        )
        if abs(error) > limit + bias and not linearisation.refine(main):
            break
    return error, limit + bias


def _measured(
    projection: Projection, grad_out: NDArray, gradient: NDArray
) -> tuple[float, float] | None:
    point, slope, groups = projection.point, projection.slope, projection.groups
    found, expected = (
        groups.sum_inputs(gradient * slope.direction),
        groups.dot_outputs(grad_out, slope.value),
    )
    if slope.singular is not None:
        usable = groups.sum_outputs(np.abs(grad_out) * slope.singular) == 0
        found, expected = found[usable], expected[usable]
    if not found.sum() > 0:
        return None
    roundoff = max(point.setting.precision.intermediate, format_of(projection.dtype).roundoff)
    limit = PERSISTENT_BIAS * roundoff + COHERENT_DEVIATIONS * projection.arithmetic
    if slope.error is not None:
        # The reference's own errors may all lean the same way, and so may kinks.
        for unknown in point.fuzz_of(slope), slope.error, slope.leeway, *projection.scatter:
            limit += 0 if unknown is None else np.abs(grad_out) @ np.abs(unknown) / found.sum()
    return 1 - expected.sum() / found.sum(), float(limit)
