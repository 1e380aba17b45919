"""How far a slope moves when the values that a kernel works from are off by a rounding."""

from dataclasses import dataclass

import numpy as np

from optest.judging.intermediates import rounded_constants
from optest.judging.noise import DEVIATION, ELEMENT_LIMIT, OWN_ROUNDING_MARGIN
from optest.judging.sensitivity import Sensitivity
from optest.judging.statistics import finite_or_zero, peak, rms, signed_weights
from optest.model.rounding import NDArray, format_of, widen

from .directions import typical
from .projection import Projection
from .setting import split
from .slopes import FINE_STEP, KINK, STEP, Point, Slope

REACH = 4.0  # roundoffs by which a kernel's intermediates may land beyond a kink
LEAST_REACH = 2.0**-17  # a smaller move changes a slope by less than the slope's own noise
ZERO_REACH = 16 * STEP  # of a direction; zeros tie, and no relative error would part them
PAIRS = 4  # of opposite moves; one pair misses a kink within reach about one time in five
WEIGHTS_RMS = 0.76  # of `signed_weights`
STEEPEST = 2.0  # a slope that is worked out from an output is off by at most this many of it
TIGHTEST = 2.0**-4  # a slope that changes by this much over the least reach has crossed a kink
# An output that sums many kinks may be moved this much further than by any of the moves tried.
POOLED_KINKS = 2.0
RARE = 0.01  # as a share of an input
OTHER_STEPS = 2.5, 6.0  # times the usual step


def grant_first_rounding(projection: Projection, rng: np.random.Generator) -> None:
    """A low estimate of what `grant_roundings` finds, in a twentieth of the calls."""
    point, slope = projection.point, projection.slope
    drift = np.abs(_drift(slope, _moved(point, _independent(point, LEAST_REACH, rng), 1)))
    is_smooth = drift < np.sqrt(LEAST_REACH) * np.abs(slope.value)  # no kink has been crossed
    excess = np.maximum(drift - point.fuzz_of(slope, STEP), 0) * is_smooth
    projection.grant(projection.relative * excess / (LEAST_REACH * PAIRS**0.5))


def grant_roundings(projection: Projection, has_pole: bool, rng: np.random.Generator) -> None:
    """Allow for inputs that are rounded, and mark the kinks that such a rounding could cross.

    A kernel may also work from its stored output. That is right for inputs which are off by as
    much as it takes to move the output by its rounding, so the allowance grows to match.
    """
    point, slope, groups = projection.point, projection.slope, projection.groups
    reach = max(REACH * point.setting.precision.coarsest, LEAST_REACH)
    fan_in = max(1, groups.inputs_each / max(groups.outputs_each, 1))
    margin = POOLED_KINKS if fan_in > 1 else 1.0
    squares = np.zeros((4, slope.value.size))
    for _ in range(PAIRS):
        far = _Response.of(point, slope, _independent(point, reach, rng), reach, margin)
        near, steepness = _with_other_signs(point, slope, rng)
        squares += np.square([far.bending, near.bending, near.outputs, steepness * WEIGHTS_RMS])
    far_bending, near_bending, response, steepness = np.sqrt(squares / PAIRS) / WEIGHTS_RMS
    bending, steepness = (
        np.maximum(far_bending, near_bending),
        np.maximum(steepness, abs(slope.value)),
    )
    # Independent moves do not shift a long sum as far as its own rounding does.
    scaled = {
        i: _Response.of(point, slope, {i: reach * finite_or_zero(widen(each.x))}, reach, margin)
        for i, each in point.directions.items()
    }
    bending = np.max([bending, *(each.bending for each in scaled.values())], 0)
    response = np.max([response, *(each.outputs for each in scaled.values())], 0)

    natural = point.directions[slope.position].weight / fan_in**0.5

    def from_stored(size: NDArray, per_output: NDArray) -> NDArray:
        steepest = STEEPEST * np.maximum(size * natural, peak(slope.value))
        return np.asarray(np.minimum(np.nan_to_num(size * per_output), steepest))

    per_output = bending / response
    if fan_in > 1:
        # An output that pools many inputs may scale their slopes as a whole, even where those have
        # levelled off. The outputs whose slopes still bend show by how much.
        pooled = steepness * (bending @ bending) / (bending @ (steepness * response))
        per_output = np.fmax(per_output, pooled)
    moved = np.maximum(bending, from_stored(np.abs(point.rounded_outputs), per_output))
    if not has_pole:  # the part of the output that is due to this input may stand for it alone
        own, origin = scaled[slope.position], point.without(slope.position)
        part = np.abs(finite_or_zero(point.outputs - origin.outputs))
        moved = np.maximum(moved, from_stored(part, own.bending / own.outputs))
    unseen = np.sqrt(steepness**2 - slope.value**2)
    projection.grant(projection.relative * np.hypot(moved, unseen))


@dataclass(frozen=True)
class _Response:
    """By output: changes per relative error in the inputs."""

    bending: NDArray  # of the slope
    outputs: NDArray

    @classmethod
    def of(
        cls,
        point: Point,
        slope: Slope,
        moves: dict[int, NDArray],
        reach: float,
        margin: float = 1.0,
    ) -> "_Response":
        """Marks the kinks within reach. Opposite moves change a smooth slope by opposite amounts,
        and a kink is what is left over."""
        forward, sides = slope.forward, [_moved(point, moves, sign) for sign in (1, -1)]
        up, down = (_drift(slope, side) for side in sides)
        drift, fuzz = np.maximum(np.abs(up), np.abs(down)), point.fuzz_of(slope, STEP)
        noise = 4 * fuzz + reach * typical(slope.value)
        crossed = slope.corner | (np.abs(up + down) > drift / 4 + noise)
        slope.mark_kinks(
            (margin * drift + np.abs(forward - slope.value)) * crossed, crossed & point.coarse
        )
        bending = np.maximum(np.abs(up - down) - fuzz, 0) * ~crossed
        outputs = np.abs(finite_or_zero(sides[0].outputs - sides[1].outputs))
        return cls(bending / (2 * reach), outputs / (2 * reach))


def _with_other_signs(
    point: Point, slope: Slope, rng: np.random.Generator
) -> tuple[_Response, NDArray]:
    """The response of a direction with new signs, and the size of its slope.

    Along any one direction, large terms may cancel by chance or because it keeps their ties.
    """
    signs = np.sign(signed_weights(rng, slope.direction.shape))
    other = point.slope(slope.position, slope.direction * signs)
    found = _Response.of(point, other, _independent(point, LEAST_REACH, rng), LEAST_REACH)
    steepness = np.abs(other.value) * ~(other.kink | point.jumps(other.value))
    # Three tied values can look like a curve, but no curve is as tight as that.
    is_smooth = found.bending * LEAST_REACH < TIGHTEST * np.maximum(steepness, typical(steepness))
    return _Response(found.bending * is_smooth, found.outputs), steepness


def grant_rounded_constants(projection: Projection, rng: np.random.Generator) -> None:
    """A constant that the kernel works out, such as an angle, is off in its slopes as it is in
    the outputs of a forward kernel."""
    point, slope, setting = projection.point, projection.slope, projection.point.setting
    # The input may be zero, but a whole direction further on, every constant has its effect.
    directions = point.directions[slope.position]
    moved = _moved(point, {slope.position: slope.direction.reshape(directions.x.shape)}, 1)
    per_unit = directions.weight / np.hypot(directions.weight, directions.size) * (slope.value != 0)
    outputs, effects = tuple(split(moved.outputs, setting.output_shapes)), []
    for k, (output, live) in enumerate(zip(outputs, setting.live, strict=True)):
        if not (live and output.size):
            effects.append(np.zeros(output.size))
            continue
        reference = Sensitivity(setting.oracle, moved.inputs, outputs, k, rng)
        response = reference.response(reference.floating, reference.independent)
        fed = (
            np.count_nonzero(reference.fan_out(i)) * point.inputs[i].size
            for i in reference.floating
        )
        terms = max(fed, default=0) / output.size
        scale = np.maximum(np.hypot(reference.value, response), typical(output))
        effects.append(rounded_constants(reference, scale, terms))
    roundoff = DEVIATION * OWN_ROUNDING_MARGIN * setting.precision.arithmetic
    projection.grant(roundoff * per_unit * np.concatenate(effects))


def grant_flushing(projection: Projection, main: Slope) -> None:
    """Subnormal numbers may be read and stored as zero on a probe, or by contract. On the given
    inputs they may too, so long as they are too rare and small to be what is being tested."""
    point, slope = projection.point, projection.slope
    is_allowed = point.given is not None or point.setting.case.contract.subnormals == "flush"
    flushed = list(point.inputs)
    for i in point.directions:
        x = point.inputs[i]
        is_small = (np.abs(x) < format_of(x.dtype).smallest_normal) & (x != 0)
        if is_small.any() and (is_allowed or is_small.mean() < RARE):
            flushed[i] = np.where(is_small, 0, widen(x))
    if any(new is not old for new, old in zip(flushed, point.inputs, strict=True)):
        projection.scatter.append(_drift(slope, point.at(flushed)))
    normal = format_of(projection.dtype).smallest_normal
    rounding = (
        ELEMENT_LIMIT * projection.relative * typical(main.value, 0.5) / (rms(main.direction) or 1)
    )
    projection.may_flush = is_allowed or normal < rounding


def grant_reference_noise(projection: Projection, precisely: bool) -> None:
    """Measure the reference's own error, from how its slopes change with the size of the step.

    A long sum in the reference errs alike in all the outputs that share it, so that error does
    not average out over a projection as independent roundings do.
    """
    point, slope = projection.point, projection.slope
    for factor in OTHER_STEPS:
        step = factor * (FINE_STEP if precisely else STEP)
        value, _ = point.stencil(slope.position, slope.direction, step)
        scatter = finite_or_zero(value - slope.value)
        has_kink = np.abs(scatter) > KINK**0.5 * np.abs(slope.value) + KINK * typical(slope.value)
        projection.scatter.append(scatter * ~(has_kink | slope.kink))


def _drift(slope: Slope, at: Point) -> NDArray:
    return finite_or_zero(at.difference(slope.position, slope.direction) - slope.forward)


def _independent(point: Point, reach: float, rng: np.random.Generator) -> dict[int, NDArray]:
    moves = {}
    for i, directions in point.directions.items():
        x = finite_or_zero(widen(directions.x))
        sizes = np.where(directions.x == 0, ZERO_REACH * directions.weight, reach * x)
        moves[i] = sizes * signed_weights(rng, x.shape)
    return moves


def _moved(point: Point, moves: dict[int, NDArray], sign: int) -> Point:
    pairs = enumerate(point.inputs)
    return point.at([np.asarray(x + sign * moves[i]) if i in moves else x for i, x in pairs])
