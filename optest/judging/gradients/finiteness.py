"""Where a gradient may be infinite or NaN: at a pole or a corner, and where it truly overflows."""

from collections.abc import Sequence

import numpy as np

from optest.judging.statistics import peak, rms
from optest.model.rounding import NDArray, format_of, widen
from optest_kernels.core.dtypes import MINIFLOATS

from .locating import non_finite_failure
from .projection import Projection
from .slopes import KINK, STEP, Point, Slope

OVERFLOW_HEADROOM = 16.0  # a gradient this near the dtype's limit may overflow on its way
MINIFLOAT_HEADROOM = 1.5  # nothing is computed in one, so only the last rounding can overflow
CLOSER = 2.0**-8  # of the step: a tight curve then looks nearly straight, and a corner the same


def unsaturated(gradient: NDArray) -> NDArray:
    """With infinities where a minifloat has its largest size, which may stand for any overflow."""
    if gradient.dtype not in MINIFLOATS:
        return gradient
    wide = widen(gradient)
    return np.where(np.abs(wide) == format_of(gradient.dtype).largest, wide * np.inf, wide)


def finite_part(
    main: Projection,
    slopes: Sequence[Slope],
    usual: Sequence[Slope] | None,
    grad_out: NDArray,
    gradient: NDArray,
) -> tuple[NDArray, NDArray]:
    """The gradient and grad_out without the groups that may be non-finite. No other may be.

    `slopes` are those of every input. `usual` are the same at the given inputs, and excuse
    corners too: a probe may reach one that the kernel's users never do.
    """
    point, groups, position = main.point, main.groups, main.slope.position
    gradient = np.where(point.directions[position].weights() == 0, 0, widen(gradient))
    spoilt = ~np.isfinite(gradient)
    undefined = ~np.isfinite(point.outputs)
    for slope in slopes:
        if slope.kink.any():
            undefined |= _without_derivative(point, slope, usual)
    unexplained = spoilt & (groups.sum_outputs(undefined * 1.0) == 0)[groups.of_input]
    others = [x for i, x in enumerate(point.inputs) if i != position]
    if unexplained.any() and all(np.isfinite(x).all() for x in others):
        _require_overflow(point, position, grad_out, gradient, unexplained)
    dropped = groups.sum_inputs(spoilt * 1.0) > 0
    return (
        np.where(dropped[groups.of_input], 0, gradient),
        np.where(dropped[groups.of_output], 0, grad_out),
    )


def _without_derivative(point: Point, slope: Slope, usual: Sequence[Slope] | None) -> NDArray:
    """Jumps and poles; and with `usual`, corners. A norm with an epsilon has none of them."""
    found = np.asarray(False) if slope.singular is None else slope.singular
    if usual is not None and slope.leeway is not None:
        given = next(each for each in usual if each.position == slope.position)
        steepness = rms(given.value) / (rms(given.direction) or np.inf)
        found = found | (slope.leeway > KINK * steepness * rms(slope.direction))
    _, closer = point.stencil(slope.position, slope.direction, CLOSER * STEP)
    is_curve = np.abs(closer) < CLOSER**0.5 * np.abs(slope.forward - slope.value)
    return np.asarray(found & ~is_curve)


def _require_overflow(
    point: Point, position: int, grad_out: NDArray, gradient: NDArray, spoilt: NDArray
) -> None:
    """Fail, unless the true value of a non-finite element is too large for the dtype."""
    flat, weights = int(spoilt.argmax()), point.directions[position].weights()
    slope, _ = point.stencil(position, weights * (np.arange(weights.size) == flat), STEP)
    column, x = slope / weights[flat], point.inputs[position]
    column = np.where(np.isfinite(point.outputs), column, 0)
    right = float(grad_out @ column)
    size = np.maximum(peak(column) * max(peak(grad_out), 1), abs(right))
    compute_dtype = point.setting.case.contract.compute_dtype or x.dtype
    largest = min(format_of(x.dtype).largest, format_of(compute_dtype).largest)
    if size * (MINIFLOAT_HEADROOM if compute_dtype in MINIFLOATS else OVERFLOW_HEADROOM) < largest:
        raise non_finite_failure(point.setting.name(position), x, gradient, spoilt, right)
