"""The session of a forward check: its calls, and what probes may ask of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from optest.judging.comparison import Comparison, Judgement
from optest.judging.mantissa import LOW_BITS
from optest.judging.operands import Operand
from optest.judging.oracle import Arrays
from optest.judging.session import Session
from optest.judging.statistics import thinned
from optest.judging.wording import mismatch_failure
from optest.model.case import Case
from optest.model.rounding import NDArray, round_to
from optest.model.verdict import NAN_HINT, CheckFailure, Mismatch
from optest.running.buffers import Buffer, bits, poison
from optest.running.runner import Runner
from optest_kernels.core.dtypes import is_floating

from .judging import Answer, Judge
from .nonfinite import Planting
from .structure import Structure


class Forward(Session[Answer]):
    backward = False

    def __init__(self, case: Case, runner: Runner) -> None:
        super().__init__(case, runner)
        self.operands = tuple(self.input_operands(0))
        outputs = self.oracle.on_given()
        unspecified = self.contract.nan != "propagate"
        # An infinity that finite inputs lead to, such as a mask, is a value like any other.
        is_free = np.isnan if all(np.isfinite(x).all() for x in case.inputs) else _is_not_finite
        ignored = [is_free(r) if unspecified else False for r in outputs]
        self.given = Answer(case.inputs, outputs, ignored)
        self._structure = Structure(case, outputs)
        self._names, self._checked = self._structure.names, self._structure.checked

    def check_given(self) -> float:
        self.baseline = self.run(self.given)
        dtypes = [result.dtype for result in self.baseline]
        self._judges = {
            k: Judge(self.case, self.oracle, self.given, k, dtypes, self.rng) for k in self._checked
        }
        self.converts = any(judge.converts for judge in self._judges.values())
        share = self._require_right(self.given, self.baseline, self.case.as_probe)
        if self.case.takes_out and any(map(self._may_equal_poison, self._checked)):
            with self.other_poison():
                self._require_right(self.given, self.run(self.given), self.case.as_probe)
        return share

    def expect(self, arrays: Arrays) -> Answer | None:
        outputs = self.oracle.on(arrays)
        if outputs is None or len(outputs) != len(self._names):
            return None
        ignored: list[NDArray | bool] = [False] * len(outputs)
        if self.case.exact or (self.converts and is_floating(self.baseline[0].dtype)):
            return Answer(arrays, outputs, ignored)  # even an overflow has one right answer
        for k in self._checked:
            answer, given, dtype = outputs[k], self.given.outputs[k], self.baseline[k].dtype
            if not answer.size or self.fitting(np.array([answer.min(), answer.max()]), dtype).all():
                continue
            # A given NaN or mask stays in place, and so do the outputs that it leads to.
            unfit = ~self.fitting(answer, dtype)
            if unfit.shape != given.shape or (unfit & self.fitting(given, dtype)).any():
                return None
            ignored[k] = (unfit & (answer != given)) | self.given.ignored[k]
        return Answer(arrays, outputs, ignored)

    def invoke(self, experiment: Answer, buffers: Sequence[Buffer]) -> Arrays:
        return self._structure.invoke(self, experiment.arrays, experiment.outputs, buffers)

    def judge(self, experiment: Answer, results: Arrays) -> None:
        self._require_right(experiment, results, lenient=True)

    def try_special(self, arrays: Arrays, operand: Operand) -> None:
        if self.case.exact:
            if experiment := self.expect(arrays):
                self.verify(experiment)
            return
        floating = [k for k in self._checked if is_floating(self.baseline[k].dtype)]
        planting = Planting.of(self.oracle, self.given, arrays, operand, floating)
        if planting is None:
            return
        ignored: list[NDArray | bool] = [True] * len(self._names)
        results = self.run(Answer(arrays, planting.outputs, ignored))
        for k in floating:
            expected = planting.outputs[k]
            if (lost := planting.swallowed(k, results[k])).any():
                judgement = Judgement(np.inf, np.zeros(lost.shape), lost)
                failure = self._failure(
                    k, results[k], Comparison.of(results[k], expected), judgement
                )
                failure.add_note(NAN_HINT)
                raise failure
            if not (free := planting.free(k, results[k])).all():
                ignored[k] = free | ~self.fitting(expected, results[k].dtype)
        if any(each is not True for each in ignored):
            self.judge(Answer(arrays, planting.outputs, ignored), results)

    def drifts(self, experiment: Answer, results: Arrays) -> dict[str, tuple[float, float]]:
        judges = self._judges.items()
        found = {self._names[k]: judge.drift(experiment, results[k]) for k, judge in judges}
        return {name: drift for name, drift in found.items() if drift}

    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        for k, judge in self._judges.items():
            if judge.power.has_answer and not judge.power.has_told:
                raise ValueError(
                    f"no call could have told the kernel's {self._names[k]} from zeros, so the"
                    " check proves nothing: the allowance is as large as the answer. Give inputs"
                    " on which less of the answer cancels, or declare less slack or a finer"
                    " compute_dtype"
                )
            if judge.power.blind_on_given:
                yield self._names[k], not self.given.outputs[k].any()

    def _require_right(self, experiment: Answer, results: Arrays, lenient: bool) -> float:
        """Returns the share of the bound that was used."""
        share = 0.0
        for k, judge in self._judges.items():
            expected = experiment.outputs[k]
            self._tally_mantissas(k, results[k], expected)
            judgement = judge.judgement(experiment, results[k], lenient)
            if not judgement.passed:
                comparison = Comparison.of(results[k], expected, experiment.ignored[k])
                raise self._failure(k, results[k], comparison, judgement)
            share = max(share, judgement.share)
        return share

    def _failure(
        self, k: int, result: NDArray, comparison: Comparison, judgement: Judgement
    ) -> CheckFailure:
        unwritten = None
        if self.case.takes_out:
            unwritten = np.asarray(bits(result) == bits(poison(result.dtype, self.poison)))
        limit = np.broadcast_to(judgement.limit, result.shape)
        values = comparison.actual, comparison.expected, limit, judgement.wrong
        mismatch = Mismatch(self._names[k], *values, result.dtype, unwritten)
        return mismatch_failure(mismatch, judgement.complaint)

    def _may_equal_poison(self, k: int) -> bool:
        """Whether an unwritten element could pass for a right one."""
        expected = self.given.outputs[k]
        return not is_floating(self.baseline[k].dtype) or bool(np.isnan(expected).any())

    def _tally_mantissas(self, k: int, result: NDArray, expected: NDArray) -> None:
        full = self.case.probed and self._judges[k].precision.is_full_for(result.dtype)
        if full and self.mantissas.wants(self._names[k]):
            needed = bits(round_to(thinned(expected), result.dtype)) % 2**LOW_BITS != 0
            self.mantissas.add(self._names[k], thinned(result), needed)


def _is_not_finite(values: NDArray) -> NDArray:
    return np.asarray(~np.isfinite(values))
