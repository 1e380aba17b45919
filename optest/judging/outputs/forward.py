"""The session of a forward check: its calls, and what probes may ask of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from optest.judging.comparison import Comparison, Judgement
from optest.judging.mantissa import LOW_BITS
from optest.judging.operands import Operand
from optest.judging.oracle import Arrays
from optest.judging.session import Session
from optest.judging.statistics import thinned
from optest.judging.wording import mismatch_failure
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, round_to
from optest.model.verdict import NAN_HINT, CheckFailure, Mismatch
from optest.running.buffers import Buffer, bits, poison
from optest.running.runner import Runner
from optest_kernels.core.dtypes import FLOATS, DType, is_floating

from .conventions import Conventions
from .judging import Answer, Judge
from .nonfinite import Planting
from .quantized import Reader
from .structure import Structure


class Forward(Session[Answer]):
    backward = False

    def __init__(
        self, case: Case, runner: Runner, answer: Arrays | None = None, origin: Self | None = None
    ) -> None:
        """A varied call has an `origin`, the given call's session, and may know its `answer`."""
        super().__init__(case, runner)
        self._first_judges: dict[int, Judge] = origin._judges if origin else {}
        self.operands = tuple(self.input_operands(0))
        outputs = answer or self.oracle.on_given()
        unspecified = self.contract.nan != "propagate"
        # An infinity that finite inputs lead to, such as a mask, is a value like any other.
        is_free = np.isnan if all(np.isfinite(x).all() for x in case.inputs) else _is_not_finite
        ignored = [is_free(r) if unspecified else False for r in outputs]
        self.given = Answer(case.inputs, outputs, ignored)
        self._reader, self._conventions = Reader(case, self.given), Conventions(case)
        self._structure = Structure(case, self._reader.stand_ins(outputs))
        self._names, self._checked = self._structure.names, self._structure.checked

    def check_given(self) -> float:
        self.baseline = self.run(self.given)
        given, results = self._reader.read(self.given, self.baseline)
        dtypes, oracle = [result.dtype for result in results], given.oracle or self.oracle
        self._ranges = self._reader.ranges(self.baseline)
        self._judges: dict[int, Judge] = {
            k: Judge(
                self.case,
                oracle,
                given,
                k,
                dtypes,
                self.rng,
                self._reader.precision(k, results),
                self._first_judges.get(k),
            )
            for k in self._checked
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
            answer, given, dtype = outputs[k], self.given.outputs[k], self._ranges[k]
            if not answer.size or self.fitting(np.array([answer.min(), answer.max()]), dtype).all():
                continue
            # A given NaN or mask stays in place, and so do the outputs that it leads to.
            unfit = ~self.fitting(answer, dtype)
            if unfit.shape != given.shape or (unfit & self.fitting(given, dtype)).any():
                return None
            ignored[k] = (unfit & (answer != given)) | self.given.ignored[k]
        return Answer(arrays, outputs, ignored)

    def invoke(self, experiment: Answer, buffers: Sequence[Buffer]) -> Arrays:
        expected = self._reader.stand_ins(experiment.outputs)
        return self._structure.invoke(self, experiment.arrays, expected, buffers)

    def output_range(self) -> tuple[tuple[DType, ...], tuple[bool, ...]]:
        return self._ranges, super().output_range()[1]

    def judge(self, experiment: Answer, results: Arrays) -> None:
        self._require_right(experiment, results, lenient=True)

    def try_special(self, arrays: Arrays, operand: Operand, *, exactly: bool = False) -> None:
        """`exactly` says that an infinity in the answer may not come out as NaN."""
        if self.case.exact:
            if experiment := self.expect(arrays):
                self.verify(experiment)
            return
        floating = [k for k in self._checked if self._shows_nan(k)]
        planting = Planting.of(self.oracle, self.given, arrays, operand, floating)
        if planting is None:
            return
        ignored: list[NDArray | bool] = [True] * len(self._names)
        results = self.run(Answer(arrays, planting.outputs, ignored))
        decoded = self._reader.decoded(results)
        for k in floating:
            expected = planting.outputs[k]
            if k in decoded and not planting.has_nan:  # a quantiser saturates an infinity
                continue
            result = decoded[k] if k in decoded else self._settled(k, results[k], expected)
            if (lost := planting.swallowed(k, result)).any():
                judgement = Judgement(np.inf, np.zeros(lost.shape), lost)
                failure = self._failure(k, result, Comparison.of(result, expected), judgement)
                failure.add_note(NAN_HINT)
                raise failure
            if not (free := planting.free(k, result)).all():
                is_due = np.isinf(expected) & exactly & format_of(result.dtype).has_infinity
                ignored[k] = free | ~(self.fitting(expected, result.dtype) | is_due)
        if any(each is not True for each in ignored):
            self.judge(Answer(arrays, planting.outputs, ignored), results)

    def drifts(self, experiment: Answer, results: Arrays) -> dict[str, tuple[float, float]]:
        (experiment, results), judges = self._reader.read(experiment, results), self._judges.items()
        found = {self._names[k]: judge.drift(experiment, results[k]) for k, judge in judges}
        return {name: drift for name, drift in found.items() if drift}

    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        for k, judge in self._judges.items():
            if k in self._reader.told_from_zeros:
                continue
            if judge.power.has_answer and not judge.power.has_told:
                raise ValueError(
                    f"no call could have told the kernel's {self._names[k]} from zeros, so the"
                    " check proves nothing: the allowance is as large as the answer. Give inputs"
                    " on which less of the answer cancels, or declare less slack or a finer"
                    " compute_dtype"
                )
            if judge.power.blind_on_given:
                is_flat = not self.given.outputs[k].any()
                # State often starts at zero and stays there, as a running mean does in inference.
                is_idle_state = is_flat and k >= len(self._names) - len(self.case.updated)
                if not (is_idle_state and judge.power.has_told):
                    yield self._names[k], is_flat

    def _require_right(self, experiment: Answer, results: Arrays, lenient: bool) -> float:
        """Returns the share of the bound that was used."""
        try:
            return self._require_answer(experiment, results, lenient)
        except CheckFailure:
            for arrays in self._conventions.flushed(experiment.arrays):
                if outputs := self.oracle.on(arrays):
                    with suppress(CheckFailure):
                        flushed = Answer(arrays, outputs, experiment.ignored)
                        return self._require_answer(flushed, results, lenient)
            raise

    def _require_answer(self, experiment: Answer, results: Arrays, lenient: bool) -> float:
        share = 0.0
        experiment, results = self._reader.read(experiment, results)
        for k, judge in self._judges.items():
            expected = experiment.outputs[k]
            self._tally_mantissas(k, results[k], expected)
            result = self._settled(k, results[k], expected, experiment.ignored[k])
            judgement = judge.judgement(experiment, result, lenient)
            if not judgement.passed:
                comparison = Comparison.of(result, expected, experiment.ignored[k])
                raise self._failure(k, result, comparison, judgement)
            share = max(share, judgement.share)
        return share

    def _settled(
        self, k: int, result: NDArray, expected: NDArray, ignored: NDArray | bool = False
    ) -> NDArray:
        exact = self.case.exact or self.converts
        return self._conventions.settled(self._names[k], result, expected, ignored, exact=exact)

    def _shows_nan(self, k: int) -> bool:
        """Whether a NaN in the answer must show. A quantiser's may be in a code or in its scale."""
        if k in self.case.quantized_parts:
            return k in self.case.quantized_outputs
        return is_floating(self._ranges[k]) and format_of(self._ranges[k]).has_nan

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
        return self.baseline[k].dtype not in FLOATS or bool(np.isnan(expected).any())

    def _tally_mantissas(self, k: int, result: NDArray, expected: NDArray) -> None:
        full = self.case.probed and self._judges[k].precision.is_full_for(result.dtype)
        if full and self.mantissas.wants(self._names[k]):
            needed = bits(round_to(thinned(expected), result.dtype)) % 2**LOW_BITS != 0
            self.mantissas.add(self._names[k], thinned(result), needed)


def _is_not_finite(values: NDArray) -> NDArray:
    return np.asarray(~np.isfinite(values))
