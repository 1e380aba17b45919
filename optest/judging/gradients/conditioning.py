"""How far a slope moves when the values that a kernel works from are off by a rounding."""

from dataclasses import dataclass

import numpy as np

from optest.judging.noise import ELEMENT_LIMIT
from optest.judging.sensitivity import rounded_positions
from optest.judging.statistics import finite_or_zero, peak, rms, signed_weights
from optest.model.rounding import NDArray, format_of, widen

from .directions import typical
from .projection import Projection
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
FURTHEST = 8.0  # roundoffs of the inputs for one of the output; a logsumexp of 1,000 values takes 7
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
    point, slope = projection.point, projection.slope
    reach = max(REACH * point.setting.precision.coarsest, LEAST_REACH)
    margin = POOLED_KINKS if projection.groups.fan_in > 1 else 1.0
    squares = np.zeros((4, slope.value.size))
    for _ in range(PAIRS):
        far = _Response.of(point, slope, _independent(point, reach, rng), reach, margin)
        near, steepness = _with_other_signs(point, slope, rng)
        squares += np.square([far.bending, near.bending, near.outputs, steepness * WEIGHTS_RMS])
    *bendings, outputs, steepness = np.sqrt(squares / PAIRS) / WEIGHTS_RMS
    steepness = np.maximum(steepness, np.abs(slope.value))
    # Independent moves do not shift a long sum as far as its own rounding does.
    scaled = {
        i: _Response.of(point, slope, {i: reach * finite_or_zero(widen(x))}, reach, margin)
        for i, x in _rounded_inputs(point).items()
    }
    found = _Response(
        np.max([*bendings, *(each.bending for each in scaled.values())], 0),
        np.max([outputs, *(each.outputs for each in scaled.values())], 0),
    )
    own = None if has_pole else scaled.get(slope.position)
    moved = np.maximum(found.bending, _referred_back(projection, found, own, steepness))
    unseen = np.sqrt(steepness**2 - slope.value**2)
    projection.grant(projection.relative * np.hypot(moved, unseen))


def _referred_back(
    projection: Projection, found: "_Response", own: "_Response | None", steepness: NDArray
) -> NDArray:
    """The change of the slope when the inputs move so far that the output changes by its own size.

    `own` is the response to the differentiated input alone. The estimate is linear, and would be
    infinite where the output is level, so it is capped by the slopes that such an output can have.
    """
    point, slope, fan_in = projection.point, projection.slope, projection.groups.fan_in
    size = np.abs(point.rounded_outputs)
    natural = point.directions[slope.position].weight / fan_in**0.5

    def capped(size: NDArray, per_output: NDArray) -> NDArray:
        steepest = STEEPEST * np.maximum(size * natural, peak(slope.value))
        return np.asarray(np.minimum(np.nan_to_num(size * per_output), steepest))

    moved = capped(size, found.bending / found.outputs)
    if own:  # the part of the output that is due to this input may stand for that input alone
        part = np.abs(point.outputs - point.without(slope.position).outputs)
        moved = np.maximum(moved, capped(np.fmin(part, size), own.bending / own.outputs))
    if fan_in > 1 and size.size > 1:
        # An output that pools many inputs may scale all their slopes, even where those have
        # levelled off. The outputs whose slopes still bend show by how much.
        rate = (found.bending @ found.bending) / (found.bending @ (steepness * found.outputs))
        within_reach = rate * steepness * np.minimum(size, FURTHEST * found.outputs)
        moved = np.fmax(np.maximum(moved, capped(size, rate * steepness)), within_reach)
    return moved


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


def _rounded_inputs(point: Point) -> dict[int, NDArray]:
    return {i: point.inputs[i] for i in rounded_positions(point.inputs)}


def _independent(point: Point, reach: float, rng: np.random.Generator) -> dict[int, NDArray]:
    moves = {}
    for i, x in _rounded_inputs(point).items():
        least = ZERO_REACH * point.directions[i].weight
        sizes = np.where(x == 0, least, reach * finite_or_zero(widen(x)))
        moves[i] = sizes * signed_weights(rng, x.shape)
    return moves


def _moved(point: Point, moves: dict[int, NDArray], sign: int) -> Point:
    pairs = enumerate(point.inputs)
    return point.at([np.asarray(x + sign * moves[i]) if i in moves else x for i, x in pairs])
