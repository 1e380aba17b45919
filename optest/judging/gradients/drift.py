"""A gradient's relative error as a whole, which shows a wrong scale too small for any one group."""

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS
from optest.judging.noise import PERSISTENT_BIAS
from optest.judging.statistics import rms
from optest.model.rounding import NDArray, format_of, widen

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
    is_normal = np.isfinite(gradient) & (np.abs(gradient) > format_of(result.dtype).smallest_normal)
    if not is_normal.any():
        return None
    gradient = np.where(is_normal, gradient, gradient.dtype.type(0))
    direction = widen(gradient)
    direction /= rms(direction)
    np.clip(direction, -1, 1, out=direction)
    direction *= np.abs(linearisation.projections[position][0].slope.direction)
    projection = linearisation.along(position, direction)
    found = _measured(projection, grad_out, gradient)
    if found and abs(found[0]) > found[1]:
        projection.point.complete(projection.slope)
        # Kinks that refinement finds lie to either side by chance, and so make no drift.
        leeway = projection.slope.leeway
        while (found := _measured(projection, grad_out, gradient, leeway)) and abs(
            found[0]
        ) > found[1]:
            if not linearisation.refine(projection):
                break
    return found


def _measured(
    projection: Projection, grad_out: NDArray, gradient: NDArray, leeway: NDArray | None = None
) -> tuple[float, float] | None:
    residuals = projection.residuals(grad_out, gradient, lenient=False)
    usable = np.isfinite(residuals.leeway)
    found, expected = residuals.found[usable].sum(), residuals.expected[usable].sum()
    if not found > 0:
        return None
    point, slope = projection.point, projection.slope
    stored = format_of(projection.dtype)
    limit = PERSISTENT_BIAS * max(point.setting.precision.intermediate, stored.roundoff)
    limit += COHERENT_DEVIATIONS * projection.arithmetic
    limit += SECOND_ORDER * (residuals.deviation[usable] ** 2).sum() / residuals.squares.sum()
    # The reference's own errors may all lean the same way, as may kinks too slight to be found.
    for unknown in point.fuzz_of(slope), slope.error, leeway, *projection.scatter:
        limit += 0 if unknown is None else np.abs(grad_out) @ np.abs(unknown) / found
    return 1 - expected / found, float(limit)
