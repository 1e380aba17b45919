"""Puts the measurements of the reference together, as the scale of each element's errors.

Measuring costs calls of the reference, and most results need little of it. So the scale comes as
a rising sequence of estimates, which the caller leaves as soon as the errors are explained.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optest.model.rounding import NDArray, widen

from . import intermediates
from .noise import DEVIATION, ELEMENT_LIMIT, PROBE_LENIENCY, Precision, Scale, growth_of
from .sensitivity import NUDGE, Sensitivity
from .statistics import finite_or_zero, peak, quantile, rms, sample, spaced

SAMPLES = 6  # independent nudges that usually suffice
MORE_SAMPLES = 24  # then under one element in 1e12 is left with a fifth of its true response
SHARED_SAMPLES = 2  # for a response that is then averaged over many elements
CUTS = 2  # looks at the partial sums of each input
FAN_OUT_TRIES = 3  # one element may lie at a border, or lose to a maximum
# "A few roundings" to the storage dtype may come to this many times the visible terms.
FEW_ROUNDINGS = 4.0
# A partial sum of random terms may exceed their response by this much without any cancellation.
BY_CHANCE = 2.0
SHORT_SUM = 8  # terms; up to here, a transform or a running sum saves no work
# A few huge elements may lift the typical size of the others by no more than this.
OUTLIER = 64.0
HIGH_SHARE = 3 / 4  # up to half of an output may be a tail, so its typical size is a high quantile
LOW_SHARE = 1 / 8  # an output may be mostly fill, so its ordinary size is a low quantile


def rough_scale(output: NDArray) -> Scale:
    """A lower bound on the measured scale, for no reference calls."""
    own = np.abs(finite_or_zero(output))
    return Scale(own, own)


def unmeasured_scale(output: NDArray, terms: int) -> Scale:
    """For values that come with no reference to measure: each may be a sum of so many terms of
    the size that is typical of them all."""
    own = rough_scale(output).local
    local, total = _typical(own, own, rms(own))
    return Scale(np.maximum(own, local), np.maximum(own, total), terms**0.5)


@dataclass(frozen=True, eq=False)
class Scales:
    """The error scales of one output, on the given inputs and on any made from them."""

    given: Sensitivity  # of the whole output
    precision: Precision
    origin: "Scales | None" = None  # those of the user's call, if this one is a variation of it

    def estimates(self, reference: Sensitivity, pooled: int, lenient: bool) -> Iterator[Scale]:
        """The first `pooled` of the chosen elements are a fair sample of the output."""
        estimate = _Estimate(self, reference, pooled, lenient)
        for _ in estimate.refinements():
            yield estimate.scale()

    def fullest(self) -> Scale:
        """On the given inputs, in the shape of the output."""
        *_, scale = self.estimates(self.given, self.given.value.size, lenient=False)
        local, total, own = (
            np.reshape(x, self.given.shape) for x in (scale.local, scale.total, scale.own)
        )
        return Scale(local, total, scale.growth, own, scale.terms)

    def measured(self, reference: Sensitivity) -> Scale:
        """From the response to errors in the inputs alone."""
        return self._measure(reference).scale()

    @cached_property
    def typical_of_given(self) -> tuple[float, float]:
        """A varied call may have so few outputs that all lie in a tail, as a probe's may."""
        local, total = self._sample_of_given.typical()
        first_local, first_total = self.origin.typical_of_given if self.origin else (0.0, 0.0)
        return max(local, first_local), max(total, first_total)

    @cached_property
    def own_rounding_of_given(self) -> float:
        """How many times its visible terms the reference's own rounding typically comes to."""
        estimate = self._sample_of_given
        ratios = intermediates.own_rounding(estimate.reference) / estimate.scale().total
        return max(1.0, quantile(ratios[ratios > 0]))

    @cached_property
    def _sample_of_given(self) -> "_Estimate":
        return self._measure(replace(self.given, chosen=spaced(self.given.value.size)))

    def _measure(self, reference: Sensitivity) -> "_Estimate":
        estimate = _Estimate(self, reference, reference.value.size, lenient=False)
        estimate.nudge(SAMPLES)
        estimate.measure_sums()
        return estimate

    @cached_property
    def usual(self) -> list[float]:
        """By input: the median size of the given values."""
        return [quantile(np.abs(finite_or_zero(widen(sample(x))))) for x in self.given.inputs]

    @cached_property
    def structure(self) -> tuple[dict[int, float], tuple[int, ...]]:
        """By input, how many of its elements feed one of the output; and the shared axes."""
        terms, axes = {}, set[int]()
        for i, x in enumerate(self.given.inputs):
            reached = 1
            for _ in range(FAN_OUT_TRIES if i in self.given.floating else 0):
                moved = self.given.fan_out(i)
                reached = max(reached, int(np.count_nonzero(moved)))
                axes.update(intermediates.shared_axes(moved))
            terms[i] = reached * x.size / max(self.given.value.size, 1)
        return terms, tuple(sorted(axes))


def _typical(local: NDArray, total: NDArray, size: float) -> tuple[float, float]:
    """`size` is the root mean square of the output. A pole gives a few elements a far larger
    scale than that."""
    cap = OUTLIER * max(quantile(total), size)
    return quantile(local, HIGH_SHARE), rms(np.minimum(total, cap or np.inf))


def _is_quantised(x: NDArray) -> bool:
    """Pixels, samples and codes: integers that are computed with as floats."""
    return x.dtype.kind in "iu" and x.itemsize <= 2


class _Estimate:
    """What is known so far of the chosen elements."""

    def __init__(self, scales: Scales, reference: Sensitivity, pooled: int, lenient: bool) -> None:
        self._scales, self.reference = scales, reference
        self._pooled, self._lenient = slice(pooled), lenient
        self._size = self._local = self._total = rough_scale(reference.value).local
        self._responses, self._samples = np.zeros(self._size.shape), 0
        self._growth, self._terms = 1.0, 1.0
        # Two kinds of value that no error in the inputs shows: terms that cancel, and the rest.
        self._cancelling: NDArray | float = 0.0
        self._hidden: NDArray | float = 0.0
        self._stored: NDArray | float = 0.0  # intermediates of the reference's own algorithm
        self._own: NDArray | float = 0.0

    def refinements(self) -> Iterator[None]:
        """Pauses after each measurement. Those that most often suffice come first."""
        reference = self.reference
        for _ in range(2):
            self.nudge(1)
            yield
        if not reference.floating or any(_is_quantised(x) for x in reference.inputs):
            # Integers cannot be nudged, so their terms could be of any ordinary size.
            sizes = self._total[self._pooled]
            self._hide(OUTLIER * quantile(sizes[sizes > 0]) or np.inf)
            yield
        # With several inputs an output is most often a sum of products, and with one a curve.
        stages = [self._measure_tails, self._measure_sums_fully]
        for stage in stages[:: -1 if len(reference.floating) > 1 else 1]:
            yield from stage()
        self._allow_rounded_constants()
        yield
        self._allow_flushing()
        self._allow_sharing()
        yield
        self._mirror_the_reference()
        yield
        self.nudge(MORE_SAMPLES - self._samples)
        yield
        usual = self._scales.usual
        self._hide(intermediates.own_rounding(reference, intermediates.COARSE_STEP, usual))
        yield

    def _measure_tails(self) -> Iterator[None]:
        for i in self.reference.floating:
            for terms in intermediates.cancelling_terms(self.reference, i, self._enlargement(i)):
                self._cancelling = np.maximum(self._cancelling, terms)
                yield

    def _measure_sums_fully(self) -> Iterator[None]:
        self.nudge(SAMPLES - self._samples)
        self.measure_sums()
        yield

    def scale(self) -> Scale:
        local, total = np.maximum(self._local, self._stored), self._total
        if np.any(self._cancelling) or np.any(self._hidden):
            # These are a guess at the kernel's algorithm, and an overestimate near a pole. So they
            # count only up to the size that is typical of the whole output.
            most_local, most_total = self._ceilings()
            cancelling, most_cancelling = self._cancelling, most_local
            if self._lenient:
                # A term that cancels is rounded no worse on a probe, so it gets none of the
                # leniency. A probe may mix two sizes, which a quantile does not represent.
                cancelling = cancelling / PROBE_LENIENCY
                most_cancelling = max(most_local, most_total) / PROBE_LENIENCY
            local = np.maximum(local, np.minimum(cancelling, most_cancelling))
            local = np.maximum(local, np.minimum(self._hidden, most_local))
            total = np.maximum(total, np.minimum(np.maximum(cancelling, self._hidden), most_total))
        return Scale(local, total, self._growth, self._own, self._terms, self._alignment())

    def _alignment(self) -> NDArray | float:
        """How far the terms share a sign. The response of a product has both factors' in it."""
        if not (self._scales.precision.truncation and self._samples):
            return 1.0
        terms = self._responses / (2 * self._samples) ** 0.5
        return np.clip(finite_or_zero(self._total / terms), 1, self._terms**0.5)

    def nudge(self, count: int) -> None:
        reference = self.reference
        for _ in range(count if reference.floating else 0):
            response = reference.response(reference.floating, reference.independent)
            self._responses = np.hypot(self._responses, response)
        self._samples += count
        # Dividing the first few by the full number keeps each estimate below the next.
        response = self._responses / max(self._samples, SAMPLES) ** 0.5
        self._local = np.maximum(self._local, response)
        self._total = np.maximum(self._total, response)

    def measure_sums(self) -> None:
        reference = self.reference
        for i in reference.floating:  # one at a time, or the signs of two factors would cancel
            for draw in reference.coherent, *[reference.cut] * CUTS:
                self._total = np.maximum(self._total, reference.response([i], draw))
        terms, _ = self._scales.structure
        self._terms = max([1.0, *terms.values()])
        # Products are alike only if all their factors are, so the most varied input decides.
        summed = [reference.inputs[i] for i, count in terms.items() if count >= self._terms / 2]
        growths = (
            growth_of(self._terms, widen(sample(x)) * 1.0, self._scales.precision) for x in summed
        )
        self._growth = min(growths, default=1.0)

    def _hide(self, terms: NDArray | float) -> None:
        self._hidden = np.maximum(self._hidden, terms)

    def typical(self) -> tuple[float, float]:
        """Local and total scales, among the elements that are computed and not a constant fill."""
        local, total, size, responses = (
            x[self._pooled] for x in (self._local, self._total, self._size, self._responses)
        )
        computed = responses > NUDGE * size
        kept = computed if computed.any() else slice(None)
        return _typical(local[kept], total[kept], rms(size[kept]))

    def _ceilings(self) -> tuple[float, float]:
        local, total = self.typical()
        if self._lenient:  # a probe may put every element in a tail, where nothing is typical
            given_local, given_total = self._scales.typical_of_given
            return max(local, given_local), max(total, given_total)
        return local, total

    def _probed(self) -> list[int]:
        """The inputs whose values a probe chose."""
        reference, given = self.reference, self._scales.given
        return [i for i in reference.floating if reference.inputs[i] is not given.inputs[i]]

    def _enlargement(self, position: int) -> float:
        if position not in self._probed():
            return 1.0
        both = self.reference, self._scales.given
        now, before = (peak(finite_or_zero(widen(each.inputs[position]))) for each in both)
        return max(1.0, now / (before or 1.0))

    def _allow_flushing(self) -> None:
        lost, precision = intermediates.flushed_inputs(self.reference), self._scales.precision
        if not self._lenient:  # a probe's limit already holds the smallest normal number
            lost = lost + precision.smallest_normal
        # As a scale: one whose limit is twice what is lost.
        scale = 2 * lost / (ELEMENT_LIMIT * DEVIATION * precision.intermediate)
        if precision.flushes:
            self._stored = scale
        else:  # undeclared, it passes only beside values so large that the loss is a rounding
            self._hide(scale)

    def _allow_sharing(self) -> None:
        """An algorithm that shares work among outputs, as an FFT does, shares their errors too."""
        reference, (_, axes) = self.reference, self._scales.structure
        if self._terms <= 1:
            return
        probed = self._probed()  # the contrasts in these are the probe's, not the user's
        if probed and (self._terms > SHORT_SUM or len(reference.floating) > 1):
            self._hide(rms(self._response_of(reference, probed)[self._pooled]))
        elif probed:  # a few fixed weights are no reason to share beyond a tile
            response = self._response_of(reference.whole(), probed).reshape(reference.shape)
            self._hide(reference.choose(intermediates.largest_nearby(response)))
        if axes and len(reference.shape) == len(self._scales.given.shape):
            response = self._response_of(reference.whole(), reference.floating)
            top = OUTLIER * quantile(response[response > 0], LOW_SHARE)
            squares = np.where(response <= top, response / (top or 1), 0) ** 2
            shared = top * np.sqrt(squares.reshape(reference.shape).mean(axes, keepdims=True))
            self._hide(reference.choose(np.broadcast_to(shared, reference.shape)))

    def _mirror_the_reference(self) -> None:
        """A kernel may be the reference's algorithm in its own precision."""
        reference = self.reference
        own = intermediates.own_rounding(reference)
        self._hide(own)
        if reference.oracle.seems_narrow():  # its roundings are not float64's
            return
        # More than the inputs or any ill-conditioning could account for is a step, not a rounding.
        sizes = (
            rms(finite_or_zero(widen(sample(reference.inputs[i])))) for i in reference.floating
        )
        on_inputs = self._terms * max(sizes, default=0.0)
        own[own > np.maximum(intermediates.LARGEST_AMPLIFICATION * self._total, on_inputs)] = 0
        self._own = np.maximum(self._own, own)
        precision = self._scales.precision
        if precision.intermediate <= precision.arithmetic:
            return
        # Some of those roundings may be to the storage dtype, but none inside a sum. Sums account
        # for a factor of sqrt(terms) at most, and on a probe for no more than they did before.
        summed = self._terms**0.5
        if self._lenient:
            summed = min(summed, self._scales.own_rounding_of_given)
        curved = intermediates.is_curved(reference, self._total)
        most = np.where(curved, FEW_ROUNDINGS * self._total, self._total)
        stored = np.minimum(own, np.maximum(most, own / summed))
        stored[~curved & (stored < BY_CHANCE * self._local)] = 0
        if self._terms > 1 and (cancels := stored > self._total).any():
            # Past a kink, as of max(difference, 0), an element shows nothing of its terms.
            stored[self._responses == 0] = quantile(stored[cancels])
        self._stored = np.maximum(self._stored, stored)

    def _allow_rounded_constants(self) -> None:
        whole = self.reference.whole()
        visible = np.maximum(
            rough_scale(whole.value).local, self._response_of(whole, whole.floating)
        )
        constants = intermediates.rounded_constants(whole, visible, self._terms)
        self._own = self.reference.choose(constants)

    @staticmethod
    def _response_of(reference: Sensitivity, positions: list[int]) -> NDArray:
        found = np.zeros(reference.value.shape)
        for _ in range(SHARED_SAMPLES):
            found = np.hypot(found, reference.response(positions, reference.independent))
        return np.asarray(found / SHARED_SAMPLES**0.5)
