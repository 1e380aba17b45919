"""Terms that a backward kernel cancels, and that the reference's slope therefore does not show.

The slope of tanh at 4 is 0.001, but a kernel may form it as 1 - 0.999. A function that saturates
shows the size of such terms where it does not: at inputs of ordinary size, and with the
differentiated input at zero. What an output is granted never grows with a large output elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np

from optest.judging.statistics import finite_or_zero, rms, sample
from optest.model.rounding import NDArray

from .directions import typical
from .ordinary import NEARLY_ALL, Ordinary
from .projection import Projection
from .slopes import Point, Slope

# A cancelled term may be this many times the slope at zero. The largest met is in the derivative
# of x * (1 + tanh(cubic(x))), which is off by 8 roundoffs of that slope if the tanh is stored.
ORIGIN_GAIN = 3.0
# Limits on a typical slope, as a factor and a quantile, so that steep slopes do not set it. Evenly
# sized slopes stay within each.
IN_SUMS = 4.0, NEARLY_ALL  # a few steep terms of a sum may be just what the others cancel
ALONE = 2.0, 0.5  # with no sums, steep slopes are the far end of a range
NEAR_POLES = 4.0, 0.25  # most rows before a norm may be padding
ORDINARILY = 256.0, 0.25  # slopes at ordinary inputs differ by more only if their scales do
DWARFED = 2.0**-6  # of the slope in another input
LARGE = 4.0  # times an input's ordinary size; the arithmetic's own allowance covers less


def grant_usual_terms(projection: Projection, main: Slope, ordinary: Ordinary) -> None:
    """Terms as large as a typical slope, of which ordinary inputs set the size.

    `main` is the slope along a direction that moves the whole input.
    """
    position = main.position
    dependence, enlargement = ordinary.dependence(position), ordinary.enlargement(projection.point)
    own, given = max(1, enlargement.pop(position)), ordinary.enlargement()
    limit = NEAR_POLES if dependence.has_pole else IN_SUMS
    limit = limit if projection.groups.inputs_each > 1 else ALONE
    usual = min(_pooled(dependence.slopes, each) for each in (limit, ORDINARILY))
    usual *= rms(main.direction)
    # Each input may be a factor of the terms, but they grow no faster, as exp(x) would have them.
    most = usual * own * math.prod(max(1, factor) for factor in enlargement.values())
    here = min(_pooled(main.value, limit), most)
    if ordinary.is_multilinear():  # no terms are hidden, but a transform spreads its errors evenly
        projection.grant_evenly(projection.arithmetic * here, main)
        return
    by_probe = math.prod(max(1, factor / given[i]) for i, factor in enlargement.items())
    if dependence.has_pole:  # as in a norm, whose terms shrink as its input grows
        projection.grant_evenly(projection.arithmetic * usual * by_probe / own, main)
        least = usual / own
    elif dependence.is_linear:  # the terms are values of a function of the other inputs
        least = usual * math.prod(min(1, factor) for factor in enlargement.values())
    else:
        least = usual * by_probe
    projection.grant_evenly(projection.relative * max(here, least), main)


def grant_cancelled_terms(
    projection: Projection, main: Slope, others: Sequence[Slope], ordinary: Ordinary
) -> None:
    """Terms whose size each output shows for itself. `others` are slopes in the other inputs."""
    point, slope, position = projection.point, projection.slope, main.position
    enlargement, dependence = ordinary.enlargement(point), ordinary.dependence(position)
    # The slope that outputs of this size would have, if no terms cancelled.
    size = point.directions[position].size / min(1, enlargement[position] or 1) or 1
    natural = point.rounded_outputs * (rms(slope.direction) / size)
    if vanishes(point, main, others, ordinary):
        # Such a gradient, as of a bias before a norm, sums the terms of the other gradients.
        terms = max((rms(other.value) / (rms(other.direction) or 1) for other in others), default=0)
        terms *= max(1, *enlargement.values())  # a rounding of any input unbalances them
        projection.grant_evenly(projection.relative * terms * rms(main.direction), main)
        projection.grant(projection.relative * natural)
        if ordinary.origin:
            # A varied shape has made the terms cancel, as a norm over one value does. The user's
            # own shape shows how large they become.
            terms = ordinary.origin.dependence(position).at_zero
            projection.grant_evenly(projection.arithmetic * terms * rms(main.direction), main)
    elif not dependence.is_linear:
        projection.grant(projection.arithmetic * natural / projection.groups.inputs_each**0.5)
    if not dependence.has_pole:
        origin = finite_or_zero(point.slope_at(point.without(position), position, slope.direction))
        cancelled = np.minimum(np.abs(origin), np.abs(origin - slope.value))
        projection.grant(projection.relative * ORIGIN_GAIN * cancelled)


def grant_recomputed_exponents(
    projection: Projection, ordinary: Ordinary, rng: np.random.Generator
) -> None:
    """A curve whose slope levels off as its input grows is taken to hold an exponential.

    A kernel that recomputes the exponent is off by a roundoff of that exponent's size, which may
    be the product of the inputs' sizes. Where the reference has saturated, it does not show this.
    """
    point = projection.point
    enlarged = {i: factor for i, factor in ordinary.enlargement(point).items() if factor > LARGE}
    product = math.prod(enlarged.values())
    for position, factor in enlarged.items():
        dependence = ordinary.dependence(position)
        if dependence.is_linear or dependence.has_pole:
            continue
        direction = point.directions[position].random(rng)
        here = _pooled(point.difference(position, direction)) / (rms(direction) or 1)
        # In saturation one element may take the slope that its whole group shared.
        level = _pooled(dependence.slopes) * projection.groups.inputs_each**0.5 * product / factor
        if here < level * factor**0.5:  # nearer to level than to growing with the input
            projection.magnification = product
            return


def vanishes(point: Point, slope: Slope, others: Sequence[Slope], ordinary: Ordinary) -> bool:
    """Whether the outputs ignore the input, or would but for an epsilon."""
    is_dwarfed = not others or any(rms(slope.value) < DWARFED * rms(each.value) for each in others)
    return point.is_noise(slope) or (is_dwarfed and ordinary.dependence(slope.position).is_ignored)


def _pooled(slopes: NDArray, limit: tuple[float, float] = IN_SUMS) -> float:
    """The root mean square, but no more than a multiple of a quantile."""
    sizes, (factor, share) = finite_or_zero(sample(slopes)), limit
    return min(rms(sizes), factor * typical(sizes, share))
