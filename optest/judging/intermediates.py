"""Finds the size of values inside a computation, from calls of the reference alone.

Errors in the inputs do not show everything that a kernel rounds. In 1 + erf(x) a term of size 1
cancels, though the result hardly depends on x. In x - max(x) the difference is rounded, not x. An
angle of position times frequency is no input at all. Each function here measures one kind of
such value, for every chosen element. None looks at how the reference is written.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from optest.model.rounding import NDArray, format_of, widen
from optest.running.rounding_modes import directed_roundings
from optest_kernels.core.dtypes import FLOAT64, MINIFLOATS

from .noise import DEVIATION
from .sensitivity import Sensitivity
from .statistics import finite_or_zero

# Factors on an input at which slopes are taken: one for values of ten or so, one for hundreds.
SHRINKS = (2.0**-3, 2.0**-8)
# Relative steps along which the reference's own rounding is seen. The fine one changes every
# rounding of a value like the input. The coarse one also moves a value that hardly depends on it.
FINE_STEP, COARSE_STEP = 2.0**-36, 2.0**-24
LINE_POINTS = 10  # a parabola through them leaves seven degrees of freedom
JITTER = 2.0**-14  # relative: fills the mantissas, and moves the inputs off exact ties and kinks
CURVE_STEP = 2.0**-10  # relative: curvature then shows as 2**-20 of the value, rounding as 2**-50
CURVED = 2.0**-34  # of the value: midway between those two
# Roundoffs. A larger effect of the rounding mode is a step, or a reference that is not float64.
LARGEST_AMPLIFICATION = 2.0**20
LEAST_AMPLIFICATION = 8.0  # the roundings that every kernel is granted cover a smaller one
NEIGHBOURS = 3  # on each side along each axis; as far as the tile of a Winograd transform reaches


def cancelling_terms(
    reference: Sensitivity, position: int, enlargement: float
) -> Iterator[NDArray]:
    """How large each element becomes when one input is no larger: ever better estimates.

    An element in a tail of the function may be the difference of terms of that size. They are
    the value at zero, as 1/2 in a sigmoid, and the value at the opposite sign, as x in
    x * (1 + erf(x)). The second counts only as far as the slope near zero leads to it, or exp(20)
    would stand for the terms of exp(-20). `enlargement` is that of the input by a probe.
    """

    def at(factor: float) -> NDArray:
        return reference.at({position: reference.scaled(position, factor)})

    found = np.abs(finite_or_zero(at(0.0)))
    opposite = np.abs(finite_or_zero(at(-1.0)))
    for shrink in SHRINKS[0], SHRINKS[1] / enlargement:
        slope = finite_or_zero(at(shrink) - at(shrink / 2)) / (shrink / 2)
        # A gate is half open at zero, so its slope there leads to half of its full value.
        found = np.maximum(found, np.minimum(opposite, 2 * np.abs(slope)))
        yield found


def flushed_inputs(reference: Sensitivity) -> NDArray | float:
    """How far each element moves if subnormal inputs are read as zero."""
    flushed = {}
    for i in reference.floating:
        x = widen(reference.inputs[i])
        is_small = np.abs(x) < format_of(reference.inputs[i].dtype).smallest_normal
        if x[is_small].any() and reference.inputs[i].dtype not in MINIFLOATS:
            flushed[i] = np.where(is_small, 0.0, x)
    return np.abs(reference.change(flushed)) if flushed else 0.0


def own_rounding(
    reference: Sensitivity, step: float = FINE_STEP, usual: Sequence[float] | None = None
) -> NDArray:
    """The scale of the rounding errors that the reference itself makes.

    Along a very short line of inputs the exact function is a parabola, so what a fitted parabola
    leaves over is rounding error. Divided by float64's roundoff, it is that of the same algorithm
    in any precision. With `usual`, the line is no shorter than for inputs of those sizes, so that
    it changes the rounding of 1 + x for a tiny x too.
    """
    centres, steps, rng = {}, {}, reference.rng
    for i in reference.floating:
        shape = reference.inputs[i].shape
        x = centres[i] = reference.scaled(i, 1 + JITTER * reference.independent(shape))
        size = np.maximum(np.abs(finite_or_zero(x)), usual[i] if usual else 0)
        # Away from zero, where many functions have a kink.
        steps[i] = step * size * np.sign(np.nan_to_num(x)) * rng.uniform(0.5, 1.5, shape)
    # Unevenly spaced, or the roundings could fall on a line themselves.
    points = (np.arange(LINE_POINTS) + rng.random(LINE_POINTS)) / LINE_POINTS
    values = np.array(
        [reference.at({i: x + t * steps[i] for i, x in centres.items()}) for t in points]
    )
    beyond_parabola = np.linalg.qr(np.vander(points, 3), "complete").Q[:, 3:]
    residuals = finite_or_zero(beyond_parabola.T @ (values - values[0]))
    deviation = np.hypot.reduce(residuals, 0) / len(residuals) ** 0.5
    found = deviation / format_of(FLOAT64).roundoff / DEVIATION
    # A line that is longer than the inputs themselves brings roundings of its own size.
    return np.asarray(np.where(found > LEAST_AMPLIFICATION * np.ptp(values, axis=0), found, 0.0))


def is_curved(reference: Sensitivity, scale: NDArray) -> NDArray:
    """Where an element is not linear in each input by itself, and so is more than a sum."""
    curved = np.zeros(scale.shape, bool)
    for i in reference.floating:
        move = CURVE_STEP * reference.independent(reference.inputs[i].shape)
        up, down = (reference.change({i: reference.scaled(i, 1 + s * move)}) for s in (1, -1))
        curved |= np.abs(up + down) > CURVED * scale
    return curved


def rounded_constants(reference: Sensitivity, scale: NDArray, terms: float) -> NDArray:
    """The scale of errors that come from constants which the reference works out for itself.

    No change of the inputs alters how those round, but the processor's rounding mode does. It
    also biases every sum of `terms` values, so only an effect beyond that counts. The roundings
    of one constant may cancel by chance, so each element takes the largest effect near it.
    `reference` and `scale` cover the whole output.
    """
    results = directed_roundings(lambda: reference.at({}))
    effect = finite_or_zero(np.ptp([*results, reference.value], axis=0)) / (
        2 * format_of(FLOAT64).roundoff
    )
    counts = (effect > (LEAST_AMPLIFICATION + terms) * scale) & (
        effect < LARGEST_AMPLIFICATION * scale
    )
    return largest_nearby(np.where(counts, effect, 0.0).reshape(reference.shape)).reshape(-1)


def largest_nearby(values: NDArray) -> NDArray:
    values = values.copy()
    for axis in range(values.ndim if values.any() else 0):
        target = np.moveaxis(values, axis, 0)
        source = target.copy()
        for shift in range(1, NEIGHBOURS + 1):
            np.maximum(target[shift:], source[:-shift], out=target[shift:])
            np.maximum(target[:-shift], source[shift:], out=target[:-shift])
    return values


def shared_axes(moved: NDArray) -> list[int]:
    """The output's axes along which the elements weigh the same inputs, each by its position.

    Along those a kernel may share work, as a transform or a scan does, and so spread its errors.
    They show in `moved`, the response to one input element: it reaches a part of the axis, or all
    of it but mostly one place. It reaches a whole row of a matrix product alike, which is no sign.
    """
    axes = []
    for axis, length in enumerate(moved.shape if moved.any() else ()):
        profile = np.moveaxis(moved, axis, 0).reshape(length, -1).max(1) / moved.max()
        reached = np.count_nonzero(profile)
        if reached > 1 and (reached < length or profile @ profile < 2):
            axes.append(axis)
    return axes
