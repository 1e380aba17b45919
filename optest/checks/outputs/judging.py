"""Judges the values of a kernel's outputs, measuring the reference only as far as they need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from optest_kernels.core.dtypes import FLOAT64, DType, is_floating

from ..comparison import COHERENT_DEVIATIONS, JUMP_MARGIN, Comparison, Verdict
from ..conversions import is_conversion
from ..noise import PERSISTENT_BIAS, PROBE_LENIENCY, Noise, Precision, Scale
from ..oracle import Arrays, Oracle, is_wide
from ..rounding import NDArray, grid, widen
from ..sensitivity import Sensitivity, rough_scale
from ..subject import Subject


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
        subject: Subject,
        oracle: Oracle,
        given: Answer,
        dtypes: Sequence[DType],
        rng: np.random.Generator,
    ) -> None:
        self._subject, self._oracle, self._given, self._rng = subject, oracle, given, rng
        self._dtypes, contract = dtypes, subject.contract
        inputs = [x.dtype for x in subject.inputs]
        self.precisions = [Precision.of(inputs, dtype, contract) for dtype in dtypes]
        undeclared = contract.compute_dtype is None and contract.slack <= 1
        self.converts = undeclared and len(dtypes) == 1 and self._converts(given)
        self._terms: list[dict[int, float]] = []
        self._floors = [(0.0, 0.0)] * len(dtypes)
        if subject.probed:
            # Probes multiply their noise, so this leaves them the given inputs' own allowance.
            floors = (scale.floors() for scale in self._scales(given))
            self._floors = [(local / PROBE_LENIENCY, total) for local, total in floors]

    def verdict(self, trial: Answer, k: int, comparison: Comparison, lenient: bool) -> Verdict:
        for verdict in self.verdicts(trial, k, comparison, lenient):
            if verdict.passed:
                break
        return verdict

    def verdicts(
        self, trial: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Iterator[Verdict]:
        """Under ever fuller models. Most results pass the first, which costs no reference call."""
        if self._subject.tolerance:
            yield comparison.by_hand(self._subject.tolerance)
        elif self._subject.exact or (self.converts and self._converts(trial)):
            yield comparison.exactly(signed_zeros=self._subject.exact)
        elif self._is_integer_arithmetic(trial, k):
            yield from self._between_integers(trial, k, comparison)
        else:
            yield from self._within_noise(trial, k, comparison, lenient)

    def drift(self, trial: Answer, k: int, result: NDArray) -> tuple[float, float] | None:
        """The relative error of a whole output, and how much of that may persist between draws."""
        expected, precision = trial.outputs[k], self.precisions[k]
        if not is_floating(result.dtype) or expected.shape != self._given.outputs[k].shape:
            return None
        noise = Noise.of(self._scales(self._given)[k], precision)
        size = np.abs(expected * 1.0)
        usable = np.isfinite(expected) & (size > grid(result.dtype).smallest_normal)
        arrays = expected, widen(result), noise.arithmetic, noise.total
        expected, actual, arithmetic, total = (np.asarray(x)[usable] for x in arrays)
        roundoff = max(precision.intermediate, grid(result.dtype).roundoff)
        deviation = np.hypot(total, roundoff * expected)
        weights = expected / deviation
        if not (norm := float(weights @ weights)) > 0:
            return None
        shared = float(np.abs(weights) @ (arithmetic / deviation)) / norm
        slope = float(weights @ ((actual - expected) / deviation)) / norm
        return slope, PERSISTENT_BIAS * roundoff + COHERENT_DEVIATIONS * shared

    def _between_integers(self, trial: Answer, k: int, comparison: Comparison) -> Iterator[Verdict]:
        """Exact, but for a near tie among the floats behind them, as of argmax() or rint()."""
        expected = trial.outputs[k]
        own_rounding = 2 * grid(FLOAT64).roundoff if is_wide(expected) else 0.0
        yield comparison.within(np.abs(expected * own_rounding))
        for jumps in self._sensitivity(trial).jumps(k, self.precisions[k].coarsest, 0.0):
            yield comparison.within(JUMP_MARGIN * jumps)

    def _within_noise(
        self, trial: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Iterator[Verdict]:
        precision, floors = self.precisions[k], self._floors[k] if lenient else (0.0, 0.0)
        if trial.scales is None:
            rough = rough_scale(comparison.expected)
            yield comparison.against(Noise.of(rough, precision, floors), lenient)
        scale = self._scales(trial)[k]
        if not is_floating(comparison.dtype):  # what saturates has no noise to share
            scale = scale.only(comparison.expected == trial.outputs[k])
        noise = Noise.of(scale, precision, floors)
        yield comparison.against(noise, lenient)
        sensitivity = self._sensitivity(trial)
        if is_floating(comparison.dtype) and (wider := sensitivity.as_softmax(k, scale)):
            noise = Noise.of(wider, precision, floors)
            yield comparison.against(noise, lenient)
        for jumps in sensitivity.jumps(k, precision.coarsest, noise.total):
            if jumps.any():
                yield comparison.against(noise, lenient, jumps)

    def _sensitivity(self, trial: Answer) -> Sensitivity:
        return Sensitivity(self._oracle, tuple(map(widen, trial.arrays)), trial.outputs, self._rng)

    def _scales(self, trial: Answer) -> list[Scale]:
        if trial.scales is None:
            self._terms = self._terms or self._sensitivity(self._given).terms()
            trial.scales = self._sensitivity(trial).scales(self._terms, self.precisions)
        return trial.scales

    def _converts(self, trial: Answer) -> bool:
        return is_conversion(trial.arrays, trial.outputs[0], self._dtypes[0])

    def _is_integer_arithmetic(self, trial: Answer, k: int) -> bool:
        if is_floating(self._dtypes[k]):
            return False
        if not is_wide(trial.outputs[k]):
            return True
        if any(is_floating(x.dtype) for x in trial.arrays):
            return False
        return all((r == np.rint(r)).all() for r in (trial.outputs[k], self._given.outputs[k]))
