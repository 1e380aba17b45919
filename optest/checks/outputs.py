"""The forward check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest_kernels.core.dtypes import FLOAT64, DType, is_floating

from . import nonfinite
from .buffers import Buffer, bits, poison
from .comparison import COHERENT_DEVIATIONS, Comparison, Verdict
from .conversions import is_conversion
from .failure import CheckFailure, Mismatch
from .mantissa import LOW_BITS
from .noise import PERSISTENT_BIAS, PROBE_LENIENCY, Noise, Precision, Scale
from .operands import Operand
from .oracle import Arrays, as_tuple, is_wide
from .result import Result
from .rounding import NDArray, grid, round_to, widen
from .running import run_check
from .sensitivity import Sensitivity, rough_scale
from .session import Session, as_results
from .subject import Subject
from .wording import mismatch_failure


def check_forward(subject: Subject, *, seed: int = 0) -> Result:
    __tracebackhide__ = True
    with np.errstate(all="ignore"):
        return run_check(Forward(subject, seed))


@dataclass
class Answer:
    """Inputs, and the reference's outputs on them."""

    arrays: Arrays
    outputs: Arrays
    ignored: tuple[NDArray | bool, ...]  # by output: elements with no right value
    scales: list[Scale] | None = None  # measured once an error needs explaining


class Forward(Session[Answer]):
    backward = False

    def __init__(self, subject: Subject, seed: int) -> None:
        super().__init__(subject, seed)
        self.operands = tuple(self.input_operands(0))
        outputs = self.oracle.on_given()
        unspecified = self.contract.nan != "propagate"
        ignored = tuple(np.isnan(r) if unspecified else False for r in outputs)
        self.given = Answer(subject.inputs, outputs, ignored)
        self.names = [subject.output_name(k, len(outputs)) for k in range(len(outputs))]
        self.checked = [k for k in range(len(outputs)) if k not in subject.unchecked_outputs]
        self.dtypes: list[DType | None] = self._declared_dtypes()

        self._terms: list[dict[int, float]] | None = None
        self._floors = [(0.0, 0.0)] * len(outputs)

    def check_given(self) -> float:
        self.baseline = self.run(self.given)
        self.dtypes = [result.dtype for result in self.baseline]
        inputs = [x.dtype for x in self.subject.inputs]
        self.precisions = [Precision.of(inputs, y.dtype, self.contract) for y in self.baseline]
        plain = self.contract.compute_dtype is None and self.contract.slack <= 1
        self.converts = plain and len(self.baseline) == 1 and self._converts(self.given)
        if self.subject.probed:
            # Probes multiply their noise, so this leaves them the given inputs' own allowance.
            floors = (scale.floors() for scale in self._scales(self.given))
            self._floors = [(local / PROBE_LENIENCY, total) for local, total in floors]
        share = self._judge(self.given, self.baseline, self.subject.as_probe)
        if self.subject.takes_out and any(self._may_equal_poison(k) for k in self.checked):
            self.poison = 1
            self._judge(self.given, self.run(self.given), self.subject.as_probe)
            self.poison = 0
        return share

    def expect(self, arrays: Arrays) -> Answer | None:
        outputs = self.oracle.on(arrays)
        if outputs is None or len(outputs) != len(self.names):
            return None
        ignored: list[NDArray | bool] = [False] * len(outputs)
        overflows_exactly = self.converts and is_floating(self.baseline[0].dtype)
        for k in [] if self.subject.exact or overflows_exactly else self.checked:
            dtype, given = self.baseline[k].dtype, self.given.outputs[k]
            unfit = ~self.fitting(outputs[k], dtype)
            if unfit.any():
                # Given NaNs stay in place, and so do the outputs that they spoil.
                if unfit.shape != given.shape or (unfit & np.isfinite(given)).any():
                    return None
                ignored[k] = unfit
        return Answer(arrays, outputs, tuple(ignored))

    @staticmethod
    def answer(arrays: Arrays, outputs: Arrays, ignored: Sequence[NDArray | bool]) -> Answer:
        return Answer(arrays, outputs, tuple(ignored))

    def invoke(self, trial: Answer, buffers: Sequence[Buffer]) -> Arrays:
        arguments = [buffer.array for buffer in buffers]
        if self.subject.takes_out:
            return self._invoke_with_out(trial, buffers, arguments)
        returned = self.call(trial.arrays, buffers, *arguments)
        if (count := len(as_tuple(returned))) != len(self.names):
            raise CheckFailure(
                f"the kernel returned {count} output(s), and the reference {len(self.names)}"
            )
        results = as_results(returned, self.names)
        for k in self.checked:
            self._require_structure(k, results[k], trial.outputs[k])
        return results

    def judge(self, trial: Answer, results: Arrays) -> None:
        self._judge(trial, results, lenient=True)

    def try_special(self, arrays: Arrays, operand: Operand) -> None:
        if not self.subject.exact:
            nonfinite.try_forward(self, arrays, operand)
        elif trial := self.expect(arrays):
            self.verify(trial)

    def drifts(self, trial: Answer, results: Arrays) -> dict[str, tuple[float, float]]:
        drifts = {}
        for k in self.checked:
            r, dtype, precision = trial.outputs[k], results[k].dtype, self.precisions[k]
            if not is_floating(dtype) or r.shape != self.given.outputs[k].shape:
                continue
            noise = Noise.of(self._scales(self.given)[k], precision)
            usable = np.isfinite(r) & (np.abs(r * 1.0) > grid(dtype).smallest_normal)
            r, actual = r[usable], widen(results[k])[usable]
            roundoff = max(precision.intermediate, grid(dtype).roundoff)
            deviation = np.hypot(np.asarray(noise.total)[usable], roundoff * r)
            weights = r / deviation
            if (norm := float(weights @ weights)) > 0:
                shared = np.abs(weights) @ (np.asarray(noise.arithmetic)[usable] / deviation)
                limit = PERSISTENT_BIAS * roundoff + COHERENT_DEVIATIONS * shared / norm
                drifts[self.names[k]] = (weights @ ((actual - r) / deviation) / norm, limit)
        return drifts

    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        for k in self.checked:
            zeros, expected = np.zeros_like(self.baseline[k]), self.given.outputs[k]
            comparison = Comparison.of(zeros, expected, self.given.ignored[k])
            if zeros.size and next(self._verdicts(self.given, k, comparison, False)).passed:
                yield self.names[k], not expected.any()

    def _judge(self, trial: Answer, results: Arrays, lenient: bool) -> float:
        share = 0.0
        for k in self.checked:
            comparison = Comparison.of(results[k], trial.outputs[k], trial.ignored[k])
            self._tally_mantissas(k, results[k], comparison)
            if not comparison.differing(self.subject.exact).any():
                continue
            for verdict in self._verdicts(trial, k, comparison, lenient):
                if verdict.passed:
                    break
            else:
                raise self.failure(k, results[k], comparison, verdict)
            share = max(share, verdict.share)
        return share

    def _verdicts(
        self, trial: Answer, k: int, comparison: Comparison, lenient: bool
    ) -> Iterator[Verdict]:
        """Verdicts under ever fuller models. Most results pass the first, which costs nothing."""
        precision, expected = self.precisions[k], trial.outputs[k]
        if self.subject.tolerance:
            yield comparison.by_hand(self.subject.tolerance)
            return
        if self.subject.exact or (self.converts and self._converts(trial)):
            yield comparison.exactly(signed_zeros=self.subject.exact)
            return
        roundoff = max(precision.intermediate, precision.accumulated())
        if not is_floating(comparison.dtype) and self._is_integer_arithmetic(trial, k):
            # Only float64's own rounding of a huge answer is excused.
            yield comparison.within(
                np.abs(expected) * grid(FLOAT64).roundoff * 2 * is_wide(expected)
            )
            for jumps in self._sensitivity(trial).jumps(k, roundoff, 0.0):
                yield comparison.within(comparison.jump_limit(jumps))
            return
        floors = self._floors[k] if lenient else (0.0, 0.0)
        if trial.scales is None:
            rough = rough_scale(comparison.expected)
            yield comparison.against(Noise.of(rough, precision, floors), lenient)
        scale = self._scales(trial)[k]
        if not is_floating(comparison.dtype):  # what saturates has no noise to share
            scale = scale.only(comparison.expected == expected)
        noise = Noise.of(scale, precision, floors)
        yield comparison.against(noise, lenient)
        for jumps in self._sensitivity(trial).jumps(k, roundoff, noise.total):
            if jumps.any():
                yield comparison.against(noise, lenient, jumps)

    def failure(
        self, k: int, result: NDArray, comparison: Comparison, verdict: Verdict
    ) -> CheckFailure:
        unwritten = None
        if self.subject.takes_out:
            unwritten = np.asarray(bits(result) == bits(poison(result.dtype, self.poison)))
        limit = np.broadcast_to(verdict.limit, result.shape)
        values = comparison.actual, comparison.expected, limit, verdict.wrong
        mismatch = Mismatch(self.names[k], *values, result.dtype, unwritten)
        return mismatch_failure(mismatch, verdict.complaint)

    def _sensitivity(self, trial: Answer) -> Sensitivity:
        return Sensitivity(self.oracle, tuple(map(widen, trial.arrays)), trial.outputs, self.rng)

    def _scales(self, trial: Answer) -> list[Scale]:
        if trial.scales is None:
            self._terms = self._terms or self._sensitivity(self.given).terms()
            trial.scales = self._sensitivity(trial).scales(self._terms, self.precisions)
        return trial.scales

    def _converts(self, trial: Answer) -> bool:
        return is_conversion(trial.arrays, trial.outputs[0], self.baseline[0].dtype)

    def _is_integer_arithmetic(self, trial: Answer, k: int) -> bool:
        expected = trial.outputs[k]
        if not is_wide(expected):
            return True
        has_floats = any(operand.floating for operand in self.operands)
        return not has_floats and all(
            (r == np.rint(r)).all() for r in (expected, self.given.outputs[k])
        )

    def _may_equal_poison(self, k: int) -> bool:
        """Whether an unwritten element could pass for a right one."""
        expected = self.given.outputs[k]
        return not is_floating(self.baseline[k].dtype) or bool(np.isnan(expected).any())

    def _tally_mantissas(self, k: int, result: NDArray, comparison: Comparison) -> None:
        full = self.subject.probed and self.precisions[k].is_full_for(result.dtype)
        if full and self.mantissas.wants(self.names[k]):
            needed = bits(round_to(comparison.ideal, result.dtype)) % 2**LOW_BITS != 0
            self.mantissas.add(self.names[k], result, needed)

    def _declared_dtypes(self) -> list[DType | None]:
        declared, outputs = self.contract.out_dtype, self.given.outputs
        if isinstance(declared, tuple):
            self.require_one_per_output(declared, len(outputs))
            return list(declared)
        # Among several outputs, indices keep their own dtype.
        return [declared if is_wide(r) or len(outputs) == 1 else None for r in outputs]

    def _require_structure(self, k: int, result: NDArray, expected: NDArray) -> None:
        name, wanted = self.names[k], self.dtypes[k]
        if result.shape != expected.shape:
            raise CheckFailure(f"{name}: the shape is {result.shape}, expected {expected.shape}")
        if wanted is not None and result.dtype != wanted:
            raise CheckFailure(f"{name}: the dtype is {result.dtype}, expected {wanted}")
        allowed = {str(operand.dtype) for operand in self.operands if operand.floating}
        if (
            wanted is None
            and is_floating(result.dtype)
            and allowed - {str(result.dtype)} == allowed != set()
        ):
            raise CheckFailure(
                f"{name}: the dtype is {result.dtype}, expected {' or '.join(sorted(allowed))}",
                [f"If that is intended, declare it with out_dtype='{result.dtype}'"],
            )

    def _invoke_with_out(
        self, trial: Answer, buffers: Sequence[Buffer], arguments: list[Any]
    ) -> Arrays:
        outs = [
            Buffer(r.shape, poison(self._out_dtype(k), self.poison))
            for k, r in enumerate(trial.outputs)
        ]
        results = tuple(out.array for out in outs)
        self.call(trial.arrays, buffers, *arguments, out=results if outs[1:] else results[0])
        for name, out in zip(self.names, outs, strict=True):
            before, after = out.overruns()
            if before or after:
                raise CheckFailure(
                    f"{name}: the kernel wrote out of bounds, into the guard band: {before}"
                    f" element(s) before the start of `out` and {after} past its end"
                )
        return results

    def _out_dtype(self, k: int) -> DType:
        declared, expected = self.dtypes[k], self.given.outputs[k]
        if declared is not None:
            return declared
        floating = [operand.dtype for operand in self.operands if operand.floating]
        is_index = len(self.names) > 1 and not is_wide(expected)
        return expected.dtype if is_index or not floating else floating[0]
