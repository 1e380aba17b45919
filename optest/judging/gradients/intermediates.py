"""Errors of values inside the computation, which are measured as they are for a forward kernel.

A value that is off in an output is taken to be off in its slope too, per unit of the input.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from optest.judging.intermediates import (
    COARSE_STEP,
    FINE_STEP,
    LARGEST_AMPLIFICATION,
    own_rounding,
    rounded_constants,
)
from optest.judging.noise import DEVIATION, OWN_ROUNDING_MARGIN
from optest.judging.oracle import Oracle, replaced
from optest.judging.sensitivity import Sensitivity
from optest.judging.statistics import finite_or_zero, rms, signed_weights
from optest.model.rounding import NDArray

from .directions import typical
from .projection import Projection
from .setting import split
from .slopes import Point

CANCELS = 4.0  # times what the inputs and the sums explain, which a few roundings stay below
SMALL = 2.0**-4  # of the root mean square of the outputs
MOST_AMPLIFICATION = 64.0  # about the largest exponent whose power float32 holds
MOST_CANCELLED = 2.0**12  # times a slope's natural size; under 1% of it is then granted in float32


def grant_rounded_constants(projection: Projection, rng: np.random.Generator) -> None:
    """Constants that the kernel works out for itself, such as angles."""
    point, slope = projection.point, projection.slope
    directions = point.directions[slope.position]
    # The input may be zero, but a whole direction further on, every constant has its effect.
    further = np.asarray(directions.x + slope.direction.reshape(directions.x.shape))

    def measure(reference: Sensitivity, scale: NDArray, terms: float) -> NDArray:
        return rounded_constants(reference, np.maximum(scale, typical(reference.value)), terms)

    effects = _by_output(point.at(replaced(point.inputs, slope.position, further)), measure, rng)
    per_unit = directions.weight / np.hypot(directions.weight, directions.size)
    roundoff = DEVIATION * OWN_ROUNDING_MARGIN * point.setting.precision.arithmetic
    projection.grant(roundoff * per_unit * effects * (slope.value != 0))


def grant_own_cancellation(projection: Projection, rng: np.random.Generator) -> None:
    """Terms that the reference itself cancels, as in x - tanh(x) or a difference of logarithms."""
    point, slope = projection.point, projection.slope

    per_unit = _relative_length(projection)
    slopes = split(np.abs(slope.value), point.setting.output_shapes)

    precision = point.setting.precision
    in_arithmetic = DEVIATION * OWN_ROUNDING_MARGIN * precision.arithmetic / projection.relative

    def measure(reference: Sensitivity, scale: NDArray, terms: float) -> NDArray:
        own, steepness = own_rounding(reference), slopes[reference.position].ravel()
        cancelled = per_unit * own * (own > CANCELS * scale * max(terms, 1) ** 0.5)
        # Less than that may be the reference's long sum, which a kernel must keep in float32. It
        # counts only for small outputs, as of a large negative exponent that was rounded.
        is_small = np.abs(reference.value) < SMALL * rms(finite_or_zero(reference.value))
        amplified = steepness * np.fmin(own / scale, MOST_AMPLIFICATION) * is_small
        # Where nearly equal values are subtracted and the rest is magnified, as in a norm, the
        # slope is magnified as much. It shares the rounding of what was subtracted, such as a mean.
        gain = own / (rms(finite_or_zero(reference.value)) or np.inf)
        magnified = per_unit * own * gain * (gain > CANCELS) * in_arithmetic
        return np.asarray(np.maximum.reduce([cancelled, amplified, magnified]))

    projection.grant(projection.relative * _by_output(point, measure, rng))


def grant_autograd_rounding(
    projection: Projection, is_varied: bool, rng: np.random.Generator
) -> None:
    """Terms that the reference's own backward formula cancels, where it has one.

    The forward function may show them nowhere: a norm over one value is constant.
    """
    point, slope, groups = projection.point, projection.slope, projection.groups
    setting, position = point.setting, slope.position
    grad_out = setting.flat(tuple(signed_weights(rng, shape) for shape in setting.output_shapes))
    if (gradient := point.autograd(grad_out).get(position)) is None:
        return

    def differentiated(weights: NDArray, /, *inputs: NDArray, **_: Any) -> NDArray:
        return Point(setting, inputs, point.outputs).autograd(weights)[position]

    oracle = Oracle(replace(setting.case, reference_function=differentiated))
    backward = Sensitivity(oracle, (grad_out, *point.inputs), (gradient,), 0, rng)
    errors = np.maximum(own_rounding(backward, FINE_STEP), own_rounding(backward, COARSE_STEP))
    errors *= slope.direction
    variance = groups.dot_inputs(errors, errors) / groups.dot_outputs(grad_out, grad_out)
    own = np.sqrt(variance)[groups.of_output]
    # That formula may be wrong, or round to float32, so it is believed only within limits.
    natural = np.maximum(np.abs(slope.value), _relative_length(projection) * point.typical_output)
    own = np.minimum(own, MOST_CANCELLED * natural) * (own < LARGEST_AMPLIFICATION * natural)
    projection.grant(DEVIATION * OWN_ROUNDING_MARGIN * setting.precision.arithmetic * own)
    if is_varied:
        # The user never chose this shape, so its few terms may be stored before they cancel. The
        # roundings inside a sum are left out: those must stay in float32.
        terms = max(groups.inputs_each, groups.outputs_each)
        projection.grant(DEVIATION * setting.precision.intermediate * own / terms**0.5)


def _relative_length(projection: Projection) -> float:
    """Of the direction, against the size of the input that it moves."""
    size = projection.point.directions[projection.slope.position].size
    return rms(projection.slope.direction) / (size or np.inf)


def _by_output(
    point: Point,
    measure: Callable[[Sensitivity, NDArray, float], NDArray],
    rng: np.random.Generator,
) -> NDArray:
    """`measure` gets each output, the scale that its inputs explain, and the length of its sums."""
    setting, found = point.setting, []
    outputs = tuple(split(point.outputs, setting.output_shapes))
    for k, (output, live) in enumerate(zip(outputs, setting.live, strict=True)):
        if not (live and output.size):
            found.append(np.zeros(output.size))
            continue
        reference = Sensitivity(setting.oracle, point.inputs, outputs, k, rng)
        response = reference.response(reference.floating, reference.independent)
        reached = {i: np.count_nonzero(reference.fan_out(i)) for i in reference.floating}
        terms = max((n * point.inputs[i].size / output.size for i, n in reached.items()), default=1)
        found.append(measure(reference, np.hypot(reference.value, response), float(terms)))
    return np.concatenate(found)
