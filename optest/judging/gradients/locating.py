"""Narrows a failed projection down to an element of the gradient, and finds its right value."""

import numpy as np

from optest.judging.wording import element_line, index_of, mismatch_failure, number
from optest.model.rounding import NDArray
from optest.model.verdict import CheckFailure, Mismatch

from .projection import GradientModel, Residuals
from .slopes import Point

WHOLE_GRADIENT = 16  # elements in a group, up to which each gets differences of its own


def gradient_failure(
    name: str,
    point: Point,
    model: GradientModel,
    failed: Residuals,
    seed: NDArray,
    gradient: NDArray,
) -> CheckFailure:
    groups, position = model.groups, failed.slope.position

    def project(chosen: NDArray) -> Residuals:
        slope = point.along(position, failed.slope.direction * chosen)
        return model.residuals(slope, seed, gradient)

    def elements(chosen: NDArray) -> tuple[NDArray, NDArray]:
        """The right values and their limits, for at most one chosen element in each group."""
        weights = point.weights(position)
        found = model.residuals(point.along(position, weights * chosen, True), seed, gradient)
        return found.expected[groups.of_input] / weights, found.limits[groups.of_input] / weights

    if groups.inputs_each <= WHOLE_GRADIENT:
        expected, limit = np.zeros((2, gradient.size))
        for rank in range(groups.inputs_each):
            chosen = groups.input_ranks == rank
            expected[chosen], limit[chosen] = (x[chosen] for x in elements(chosen))
        wrong = np.abs(gradient - expected) > limit
        actual, right, limits = (x.reshape(groups.shape) for x in (gradient, expected, limit))
        mismatch = Mismatch(name, actual, right, limits, wrong.reshape(groups.shape), model.dtype)
        return mismatch_failure(mismatch, "the errors add up to more than rounding explains")

    group = int(failed.scores.argmax())
    suspects = np.flatnonzero((groups.of_input == group) & (failed.slope.direction != 0))
    error = (failed.found - failed.expected)[group]
    while suspects.size > 1:  # the errors of two halves add up, so one is measured
        first, second = np.array_split(suspects, 2)
        half = project(_mask(first, gradient.size))
        part = (half.found - half.expected)[group]
        suspects, error = (
            (first, part) if abs(part) >= abs(error - part) else (second, error - part)
        )
    flat = int(suspects[0])
    expected, limit = (x[flat] for x in elements(_mask(suspects, gradient.size)))
    line = element_line(index_of(flat, groups.shape), gradient[flat], expected, limit, model.dtype)
    return CheckFailure(f"{name}: {_extent(model, failed, group)}", [line, *_factor(failed)])


def non_finite_failure(
    name: str, x: NDArray, gradient: NDArray, spoilt: NDArray, first_right: float
) -> CheckFailure:
    """Only the first spoilt element has been differenced; its right value stands in for all."""
    first = int(spoilt.argmax())
    arrays = gradient, np.where(spoilt, first_right, gradient), np.zeros(x.size), spoilt
    actual, expected, limit, wrong = (array.reshape(x.shape) for array in arrays)
    mismatch = Mismatch(name, actual, expected, limit, wrong, x.dtype)
    line = f"First at index {index_of(first, x.shape)}: got {gradient[first]}, expected"
    return CheckFailure(
        f"{name}: {np.count_nonzero(spoilt)} of {x.size} elements are not finite",
        [f"{line} {number(first_right, x.dtype)}"],
        mismatch,
    )


def _mask(indices: NDArray, size: int) -> NDArray:
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def _extent(model: GradientModel, failed: Residuals, group: int) -> str:
    groups = model.groups
    excess = f"{failed.share(pooled=True):.3g} times the limit"
    if groups.count == 1:
        return f"its {groups.inputs_each} elements, projected on one direction, are off by {excess}"
    wrong = np.count_nonzero(np.abs(failed.found - failed.expected) > failed.limits)
    count = f"{wrong} of {groups.count}" if wrong else f"taken together, its {groups.count}"
    return (
        f"{count} slices of {groups.inputs_each} elements are wrong; the worst is"
        f" {groups.describe(group)}, at {excess}"
    )


def _factor(failed: Residuals) -> list[str]:
    """A line on the constant factor that explains every projection, if there is one."""
    found, expected = failed.found, failed.expected
    if found.size < 4 or not expected.any():
        return []
    factor = found @ expected / (expected @ expected)
    explained = (np.abs(found - factor * expected) <= failed.limits * max(1, abs(factor))).all()
    return [f"Pattern: every slice is {factor:.6g} times what it should be"] * bool(explained)
