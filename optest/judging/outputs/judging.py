"""Judges the values of a kernel's outputs, measuring the reference only as far as they need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from optest.judging.comparison import COHERENT_DEVIATIONS, JUMP_MARGIN, Comparison, Judgement
from optest.judging.conversions import is_conversion
from optest.judging.noise import PERSISTENT_BIAS, PROBE_LENIENCY, Noise, Precision, Scale
from optest.judging.oracle import Arrays, Oracle, is_wide
from optest.judging.sensitivity import Sensitivity, rough_scale
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, widen
from optest_kernels.core.dtypes import FLOAT64, DType, is_floating


@dataclass
class Answer:
    """Inputs, and the reference's outputs on them."""

    arrays: Arrays
    outputs: Arrays
    ignored: Sequence[NDArray | bool]  # by output: elements with no right value
    scales: list[Scale] | None = None  # measured once an error needs explaining


class Judge:
    """Outputs are named by their position, `k`."""

    def __init__(
        self,
        case: Case,
        oracle: Oracle,
        given: Answer,
        dtypes: Sequence[DType],
        rng: np.random.Generator,
    ) -> None:
        self._case, self._oracle, self._given, self._rng = case, oracle, given, rng
        self._dtypes, contract = dtypes, case.contract
        inputs = [x.dtype for x in case.inputs]
        self.precisions = [Precision.of(inputs, dtype, contract) for dtype in dtypes]
        undeclared = contract.compute_dtype is None and contract.slack <= 1
        self.converts = undeclared and len(dtypes) == 1 and self._converts(given)
        self._terms: list[dict[int, float]] = []
        self._floors = [(0.0, 0.0)] * len(dtypes)
        if case.probed:
            # Probes multiply their noise, so this leaves them the given inputs' own allowance.
            floors = (scale.floors() for scale in self._scales(given))
            self._floors = [(local / PROBE_LENIENCY, total) for local, total in floors]

    def judgement(
        self, experiment: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Judgement:
        for judgement in self.judgements(experiment, k, comparison, lenient):
            if judgement.passed:
                break
        return judgement

    def judgements(
        self, experiment: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Iterator[Judgement]:
        """Under ever fuller models. Most results pass the first, which costs no reference call."""
        if self._case.tolerance:
            yield comparison.by_hand(self._case.tolerance)
        elif self._case.exact or (self.converts and self._converts(experiment)):
            yield comparison.exactly(signed_zeros=self._case.exact)
        elif self._is_integer_arithmetic(experiment, k):
            yield from self._between_integers(experiment, k, comparison)
        else:
            yield from self._within_noise(experiment, k, comparison, lenient)

    def drift(self, experiment: Answer, k: int, result: NDArray) -> tuple[float, float] | None:
        """The relative error of a whole output, and how much of that may persist between draws."""
        expected, precision = experiment.outputs[k], self.precisions[k]
        if not is_floating(result.dtype) or expected.shape != self._given.outputs[k].shape:
            return None
        noise = Noise.of(self._scales(self._given)[k], precision)
        size = np.abs(expected * 1.0)
        usable = np.isfinite(expected) & (size > format_of(result.dtype).smallest_normal)
        arrays = expected, widen(result), noise.arithmetic, noise.total
        expected, actual, arithmetic, total = (np.asarray(x)[usable] for x in arrays)
        roundoff = max(precision.intermediate, format_of(result.dtype).roundoff)
        deviation = np.hypot(total, roundoff * expected)
        weights = expected / deviation
        if not (norm := float(weights @ weights)) > 0:
            return None
        shared = float(np.abs(weights) @ (arithmetic / deviation)) / norm
        slope = float(weights @ ((actual - expected) / deviation)) / norm
        return slope, PERSISTENT_BIAS * roundoff + COHERENT_DEVIATIONS * shared

    def _between_integers(
        self, experiment: Answer, k: int, comparison: Comparison
    ) -> Iterator[Judgement]:
        """Exact, but for a near tie among the floats behind them, as of argmax() or rint()."""
        expected = experiment.outputs[k]
        own_rounding = 2 * format_of(FLOAT64).roundoff if is_wide(expected) else 0.0
        yield comparison.within(np.abs(expected * own_rounding))
        for jumps in self._sensitivity(experiment).jumps(k, self.precisions[k].coarsest, 0.0):
            yield comparison.within(JUMP_MARGIN * jumps)

    def _within_noise(
        self, experiment: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Iterator[Judgement]:
        precision, floors = self.precisions[k], self._floors[k] if lenient else (0.0, 0.0)
        if experiment.scales is None:
            rough = rough_scale(comparison.expected)
            yield comparison.against(Noise.of(rough, precision, floors), lenient)
        scale = self._scales(experiment)[k]
        if not is_floating(comparison.dtype):  # what saturates has no noise to share
            scale = scale.only(comparison.expected == experiment.outputs[k])
        noise = Noise.of(scale, precision, floors)
        yield comparison.against(noise, lenient)
        sensitivity = self._sensitivity(experiment)
        if is_floating(comparison.dtype) and (wider := sensitivity.as_softmax(k, scale)):
            noise = Noise.of(wider, precision, floors)
            yield comparison.against(noise, lenient)
        for jumps in sensitivity.jumps(k, precision.coarsest, noise.total):
            if jumps.any():
                yield comparison.against(noise, lenient, jumps)

    def _sensitivity(self, experiment: Answer) -> Sensitivity:
        return Sensitivity(
            self._oracle, tuple(map(widen, experiment.arrays)), experiment.outputs, self._rng
        )

    def _scales(self, experiment: Answer) -> list[Scale]:
        if experiment.scales is None:
            self._terms = self._terms or self._sensitivity(self._given).terms()
            experiment.scales = self._sensitivity(experiment).scales(self._terms, self.precisions)
        return experiment.scales

    def _converts(self, experiment: Answer) -> bool:
        return is_conversion(experiment.arrays, experiment.outputs[0], self._dtypes[0])

    def _is_integer_arithmetic(self, experiment: Answer, k: int) -> bool:
        if is_floating(self._dtypes[k]):
            return False
        if not is_wide(experiment.outputs[k]):
            return True
        if any(is_floating(x.dtype) for x in experiment.arrays):
            return False
        return all((r == np.rint(r)).all() for r in (experiment.outputs[k], self._given.outputs[k]))
