"""Judges the values of a kernel's outputs, measuring the reference only as far as they need."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS, JUMP_MARGIN, Comparison, Judgement
from optest.judging.conversions import is_conversion
from optest.judging.noise import (
    ELEMENT_LIMIT,
    PERSISTENT_BIAS,
    PROBE_LIMIT,
    Noise,
    Precision,
    Scale,
)
from optest.judging.oracle import Arrays, Oracle, is_wide
from optest.judging.scales import Scales, rough_scale
from optest.judging.screening import relative_limit, suspects
from optest.judging.sensitivity import EVERY_ELEMENT, Sensitivity
from optest.judging.statistics import (
    POOL_SIZE,
    SAMPLE_SIZE,
    finite_or_zero,
    quantile,
    spaced,
    thinned,
)
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, ulp, widen
from optest_kernels.core.dtypes import FLOAT64, DType, is_floating

from .selections import Selection, integer_jumps

Test: TypeAlias = Callable[[Comparison], Judgement]


@dataclass
class Answer:
    """Inputs, and the reference's outputs on them."""

    arrays: Arrays
    outputs: Arrays
    ignored: Sequence[NDArray | bool]  # by output: elements with no right value
    # By output: the noise that was last measured for all of it, to be tried first next time.
    noise: dict[int, Noise] = field(default_factory=dict)
    oracle: Oracle | None = None  # that gave the outputs, if not the check's own


@dataclass
class Power:
    """What the calls so far could tell about one output."""

    blind_on_given: bool = False  # zeros would have passed there
    has_told: bool = False  # some call would have rejected zeros
    has_answer: bool = False  # some answer was not zero, yet zeros would have passed


class Judge:
    """Judges one output."""

    def __init__(
        self,
        case: Case,
        oracle: Oracle,
        given: Answer,
        position: int,
        dtypes: Sequence[DType],
        rng: np.random.Generator,
        precision: Precision,
        origin: "Judge | None" = None,
    ) -> None:
        self._case, self._given, self._position = case, given, position
        self._dtype, contract = dtypes[position], case.contract
        self.precision = precision
        self.power = Power(has_told=case.as_probe)  # the given call answers for a check's power
        undeclared = contract.compute_dtype is None and contract.slack <= 1 and not contract.tf32
        is_unary = len(dtypes) == len(case.inputs) == 1
        self.converts = undeclared and is_unary and self._converts(given)
        self._reference = Sensitivity(oracle, given.arrays, given.outputs, position, rng)
        self._scales: Scales = Scales(
            self._reference, self.precision, origin._scales if origin else None
        )
        self._selection = Selection(self._reference, tuple(dtypes), self.precision.coarsest)

    def judgement(self, experiment: Answer, result: NDArray, lenient: bool) -> Judgement:
        """If it fails, its arrays have the shape of the result."""
        expected, ignored = experiment.outputs[self._position], experiment.ignored[self._position]
        tests = self._exact_tests(experiment)
        if tests is not None:
            return self._first_passed(experiment, Comparison.of(result, expected, ignored), tests)
        doubtful = suspects(result, expected, ignored, self.precision, lenient)
        if lenient and not doubtful.size and self.power.has_told:
            return Judgement(0.0, np.zeros(()), np.zeros((), bool))
        # A large output is judged on a fair sample, and on the elements that need a closer look.
        step = spaced(result.size, SAMPLE_SIZE if lenient else POOL_SIZE).step
        fair = np.arange(0, result.size, step)
        indices = np.concatenate([fair, doubtful[doubtful % step != 0]])
        reference = self._around(experiment, indices if step > 1 else EVERY_ELEMENT)
        skipped = reference.choose(np.broadcast_to(ignored, result.shape))
        comparison = Comparison.of(reference.choose(result), reference.choose(expected), skipped)
        tests = self._noise_tests(experiment, reference, comparison, fair.size, lenient)
        judgement = self._first_passed(experiment, comparison, tests)
        if judgement.passed:
            return judgement
        size = np.abs(finite_or_zero(expected)).reshape(-1)
        relative = relative_limit(self.precision, PROBE_LIMIT if lenient else ELEMENT_LIMIT)
        limit = ulp(size, result.dtype) / 2 + relative * size
        wrong = np.zeros(result.size, bool)
        limit[indices], wrong[indices] = judgement.limit, judgement.wrong
        limit, wrong = limit.reshape(result.shape), wrong.reshape(result.shape)
        return replace(judgement, limit=limit, wrong=wrong)

    def drift(self, experiment: Answer, result: NDArray) -> tuple[float, float] | None:
        """The relative error of a whole output, and how much of that may persist between draws."""
        given = self._given.outputs[self._position]
        if not is_floating(result.dtype) or result.shape != given.shape:
            return None
        reference = self._around(experiment, spaced(result.size))
        expected, actual, limits = reference.value, widen(thinned(result)), format_of(result.dtype)
        usable = (np.abs(expected) > limits.smallest_normal) & np.isfinite(expected + actual)
        usable &= expected != thinned(given)  # a constant fill cannot drift
        if not usable.any():
            return None
        roundoff = max(self.precision.intermediate, limits.roundoff)

        def drift_within(scale: Scale) -> tuple[float, float]:
            # Where terms cancel the error is not relative, so small elements get less weight.
            size = np.maximum(scale.local[usable], quantile(scale.local[usable]))
            weights, errors = expected[usable] / size, (actual - expected)[usable] / size
            arithmetic = Noise.of(scale, self.precision).arithmetic[usable] / size
            norm = float(weights @ weights)
            shared = COHERENT_DEVIATIONS * float(np.abs(weights) @ arithmetic) / norm
            return float(weights @ errors) / norm, PERSISTENT_BIAS * roundoff + shared

        slope, limit = drift_within(rough_scale(expected))
        if abs(slope) <= limit:
            return slope, limit
        return drift_within(self._scales.measured(reference))

    def _first_passed(
        self, experiment: Answer, comparison: Comparison, tests: Iterator[Test]
    ) -> Judgement:
        for test in tests:
            if (judgement := test(comparison)).passed:
                if not self.power.has_told:
                    self._try_zeros(experiment, comparison, test)
                break
            if judgement.wrong.any() and _only_nans(comparison, judgement.wrong):
                break  # no fuller model explains a NaN
        return judgement

    def _try_zeros(self, experiment: Answer, comparison: Comparison, test: Test) -> None:
        """Note whether the test that the kernel has just passed would have passed zeros too."""
        finite = np.isfinite(comparison.ideal)
        zeros = np.where(finite, 0, comparison.actual).astype(comparison.actual.dtype)
        judgement = test(replace(comparison, actual=zeros))
        self.power.has_told = not judgement.passed
        if judgement.passed and zeros.size:
            self.power.blind_on_given |= experiment is self._given
            # What lies within the reference's own rounding is no answer, nor is what underflows.
            least = judgement.limit * format_of(FLOAT64).roundoff / self.precision.arithmetic
            normal = format_of(self._dtype).smallest_normal if is_floating(self._dtype) else 0
            answers = finite & (np.abs(comparison.ideal) > np.maximum(least, 2 * normal))
            self.power.has_answer |= bool((answers & np.logical_not(comparison.ignored)).any())

    def _exact_tests(self, experiment: Answer) -> Iterator[Test] | None:
        """The tests of an output that is not judged by the model of noise. None for one that is."""
        case = self._case
        if case.tolerance:
            return iter([partial(Comparison.by_hand, tolerance=case.tolerance)])
        if case.exact or (self.converts and self._converts(experiment)):
            return iter([partial(Comparison.exactly, signed_zeros=case.exact)])
        return self._integer_tests(experiment) if self._is_discrete(experiment) else None

    def _integer_tests(self, experiment: Answer) -> Iterator[Test]:
        """Exact, but for a near tie among the floats behind them, as of argmax() or rint()."""
        expected = experiment.outputs[self._position]
        own_rounding = 2 * format_of(FLOAT64).roundoff if is_wide(expected) else 0.0
        yield partial(Comparison.within, limit=np.abs(expected * own_rounding))
        reference, selection = self._around(experiment, EVERY_ELEMENT), self._selection
        if selection.selects:
            yield partial(self._judge_selection, reference, experiment is not self._given)
            return
        for jumps in integer_jumps(reference, self.precision.coarsest, selection.has_tie_rule):
            yield partial(Comparison.within, limit=JUMP_MARGIN * jumps.reshape(expected.shape))

    def _judge_selection(
        self, reference: Sensitivity, probed: bool, comparison: Comparison
    ) -> Judgement:
        actual, limit = comparison.actual, np.zeros(comparison.actual.shape)
        if (repeats := self._selection.repeats(actual, comparison.expected)).any():
            return Judgement(np.inf, limit, repeats, "an index occurs more than once")
        wrong = self._selection.unexplained(reference, actual, probed or self._case.as_probe)
        wrong &= np.logical_not(comparison.ignored)
        return Judgement(np.inf if wrong.any() else 0.0, limit, wrong)

    def _noise_tests(
        self,
        experiment: Answer,
        reference: Sensitivity,
        comparison: Comparison,
        pooled: int,
        lenient: bool,
    ) -> Iterator[Test]:
        """Under ever fuller models. The first costs no call of the reference."""
        test = partial(Comparison.against, lenient=lenient, pooled=pooled)
        yield partial(test, noise=Noise.of(rough_scale(comparison.expected), self.precision))
        remembers = reference.chosen is EVERY_ELEMENT
        if remembers and self._position in experiment.noise:
            yield partial(test, noise=experiment.noise[self._position])
        saturated = not is_floating(self._dtype) and comparison.expected != reference.value
        for scale in self._scales.estimates(reference, pooled, lenient):
            noise = Noise.of(scale, self.precision).without(saturated)
            if remembers:
                experiment.noise[self._position] = noise
            yield partial(test, noise=noise)
        for jumps in reference.jumps(self.precision.coarsest, noise.total):
            if jumps.any():
                yield partial(test, noise=noise, jumps=jumps)

    def _around(self, experiment: Answer, chosen: NDArray | slice) -> Sensitivity:
        oracle, arrays = experiment.oracle or self._reference.oracle, experiment.arrays
        return replace(
            self._reference, oracle=oracle, inputs=arrays, outputs=experiment.outputs, chosen=chosen
        )

    def _converts(self, experiment: Answer) -> bool:
        return is_conversion(experiment.arrays, experiment.outputs[0], self._dtype)

    def _is_discrete(self, experiment: Answer) -> bool:
        """Whether the result must equal the reference's, not merely be that rounded."""
        expected, given = experiment.outputs[self._position], self._given.outputs[self._position]
        if is_floating(self._dtype):
            return False
        if not is_wide(expected) or self._dtype.kind == "b":
            return True
        if any(is_floating(x.dtype) for x in experiment.arrays):
            return False
        return all((r == np.rint(r)).all() for r in (expected, given))


def _only_nans(comparison: Comparison, wrong: NDArray) -> bool:
    return bool((np.isnan(comparison.actual) | np.isnan(comparison.ideal))[wrong].all())
