"""Narrows a failed projection down to an element of the gradient, and finds its right value."""

import numpy as np

from optest.judging.noise import ELEMENT_LIMIT
from optest.judging.statistics import finite_or_zero
from optest.judging.wording import element_line, index_of, mismatch_failure, number
from optest.model.rounding import NDArray, widen
from optest.model.verdict import CheckFailure, Mismatch

from .groups import Groups
from .projection import Projection, Residuals

WHOLE_GRADIENT = 16  # elements in a group, up to which each gets differences of its own
WRONG_AUTOGRAD = (
    "The reference's own autograd does not match its differences either, so look for a detached"
    " value or a wrong custom rule in the code that the two share"
)


def gradient_failure(
    projection: Projection, failed: Residuals, grad_out: NDArray, result: NDArray
) -> CheckFailure:
    point, groups, position = projection.point, projection.groups, projection.slope.position
    name, dtype = point.setting.name(position), projection.dtype
    gradient, direction, group_of = widen(result), projection.slope.direction, groups.of_input
    limit = (failed.limits / np.sqrt(projection.span))[group_of]

    def expected_along(direction: NDArray) -> NDArray:
        return groups.dot_outputs(grad_out, point.two_sided(position, direction).value)

    def elements(chosen: NDArray) -> NDArray:
        """The right values, for at most one chosen element in each group."""
        weights = point.directions[position].weights()
        return finite_or_zero(expected_along(weights * chosen)[group_of] / weights)

    hints = []
    expected = point.autograd(grad_out).get(position)
    if expected is not None and not _agrees(projection, grad_out, expected):
        hints, expected = [WRONG_AUTOGRAD], None
    if expected is None and groups.inputs_each <= WHOLE_GRADIENT:
        expected = np.where(direction == 0, gradient, failed.expected[group_of] / direction)
        for rank in range(groups.inputs_each) if groups.inputs_each > 1 else ():
            chosen = groups.input_ranks == rank
            expected[chosen] = elements(chosen)[chosen]
    if expected is not None:
        limit = np.fmax(limit, ELEMENT_LIMIT * projection.relative * np.abs(expected))
        wrong = np.abs(gradient - expected) > limit
        arrays = (x.reshape(groups.shape) for x in (gradient, expected, limit, wrong))
        actual, right, limits, wrong = arrays
        mismatch = Mismatch(name, actual, right, limits, wrong, dtype)
        complaint = None if wrong.any() else "the errors add up to more than rounding explains"
        failure = mismatch_failure(mismatch, complaint)
        failure.details += hints
        return failure

    group = int(failed.scores.argmax())
    suspects = np.flatnonzero((group_of == group) & (direction != 0))
    error = (failed.found - failed.expected)[group]
    while suspects.size > 1:  # the errors of two halves add up, so one is measured
        first, second = np.array_split(suspects, 2)
        half = direction * _mask(first, gradient.size)
        part = gradient @ half - expected_along(half)[group]
        suspects, error = (
            (first, part) if abs(part) >= abs(error - part) else (second, error - part)
        )
    flat = int(suspects[0])
    right = elements(_mask(suspects, gradient.size))[flat]
    line = element_line(index_of(flat, groups.shape), gradient[flat], right, limit[flat], dtype)
    return CheckFailure(
        f"{name}: {_extent(groups, failed, group)}", [line, *_factor(failed), *hints]
    )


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


def _agrees(projection: Projection, grad_out: NDArray, gradient: NDArray) -> bool:
    residuals = projection.residuals(grad_out, gradient, lenient=False)
    return bool(np.isfinite(gradient).all() and residuals.share(pooled=False) <= 1)


def _mask(indices: NDArray, size: int) -> NDArray:
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def _extent(groups: Groups, failed: Residuals, group: int) -> str:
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
