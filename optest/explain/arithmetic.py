"""Recognises GPU arithmetic that a failing kernel has not declared, and names the keyword.

A looser contract would also pass many a plain fault. So a name needs both the mark that this
arithmetic leaves on the errors, and a pass of the failed call once it is declared.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optest import engine
from optest.model.case import Depth
from optest.model.rounding import NDArray, format_of, ulp, widen
from optest.model.verdict import CheckFailure, Fault, Mismatch, Status, Verdict
from optest.running.runner import Runner
from optest_kernels.core.dtypes import FLOAT8S, FLOAT32, DType, is_floating

_TF32_BITS = np.uint32(0xFFFF_E000)  # of a float32
_LEANS = -0.3  # the correlation of errors with answers, below which they lean toward zero
_PROPORTIONAL = 0.98  # the size of that correlation, above which they are a wrong factor
_FEWEST_ERRORS = 8

_FLUSH = (
    "This looks like flushing to zero, which CuPy asks of every kernel: the result is right if"
    " subnormal numbers count as 0. If that is intended, declare subnormals='flush'"
)
_TENSOR_CORE = (
    "This looks like a tensor core's sum, which is truncated where a CPU's is rounded. If that is"
    " intended, declare accumulator='tensor_core'"
)
_TF32 = (
    "This looks like TF32: the result is right once the last 13 bits of the float32 inputs are"
    " zero. If that is intended, declare compute_dtype='tf32'"
)
_FP8_TENSOR_CORE = (
    "This looks like the 13-bit sum of an fp8 tensor core on Ada or Hopper. Move partial sums to"
    " float32 more often, or declare accumulator='tensor_core_fp8'"
)


def with_arithmetic_named(verdict: Verdict, runner: Runner) -> Verdict:
    """With a hint on the first fault, if some arithmetic explains it."""
    first = next(iter(verdict.faults), None)
    if first is None or type(first.failure) is not CheckFailure or first.case.tolerance:
        return verdict
    with np.errstate(all="ignore"):
        hint = _Retrial(first, runner).explanation() if first.arguments else None
    if hint is None:
        return verdict
    named = replace(first, hints=(hint, *first.hints))
    outcomes = (replace(x, fault=named) if x.fault is first else x for x in verdict.outcomes)
    return replace(verdict, outcomes=tuple(outcomes))


@dataclass(frozen=True)
class _Retrial:
    """Makes the failed call again, under other contracts and on changed values."""

    fault: Fault
    runner: Runner

    @cached_property
    def arrays(self) -> list[NDArray]:
        """Any grad_out, then the inputs."""
        return [array for _, array in self.fault.arguments]

    def explanation(self) -> str | None:
        contract, mismatch = self.fault.case.contract, self.fault.failure.mismatch
        met = [(x, x.dtype) for x in self.arrays]
        met += [(mismatch.expected[mismatch.wrong], mismatch.dtype)] if mismatch else []
        meets_subnormals = any(_has_subnormals(*each) for each in met)
        if meets_subnormals and self._is_cured_by(subnormals="flush"):
            return _FLUSH
        if contract.compute_dtype is not None or contract.accumulator == "tensor_core_fp8":
            return None
        if _leans_toward_zero(mismatch) and self._is_cured_by(accumulator="tensor_core"):
            return _TENSOR_CORE
        return _TF32 if self._is_tf32() else _FP8_TENSOR_CORE if self._is_13_bit_sum() else None

    def _is_tf32(self) -> bool:
        if sum(x.dtype == FLOAT32 for x in self.arrays) < 2 or not self._is_cured_by(tf32=True):
            return False
        return self._outcome([*map(_as_tf32, self.arrays)], accumulator="tensor_core") is True

    def _is_13_bit_sum(self) -> bool:
        """On values of both signs its errors look like any noise, so it is tried on their sizes."""
        case, mismatch = self.fault.case, self.fault.failure.mismatch
        elements = (x.scheme.element if x.scheme else x.dtype for x in case.arguments)
        if case.gradient or not mismatch or not any(dtype in FLOAT8S for dtype in elements):
            return False
        if _is_one_factor(mismatch) or not self._is_cured_by(accumulator="tensor_core_fp8"):
            return False
        sizes = [
            each.scheme.unsigned(x) if each.scheme else np.abs(x) if each.format else x
            for each, x in zip(case.arguments, self.arrays, strict=True)
        ]
        found = self._outcome(sizes)
        return isinstance(found, Mismatch) and _leans_toward_zero(found)

    def _is_cured_by(self, **declared: Any) -> bool:
        # If it passes with nothing declared, the fault lies in strides or in state.
        return self._outcome(self.arrays, **declared) is True and not self._passes_as_it_is

    @cached_property
    def _passes_as_it_is(self) -> bool:
        return self._outcome(self.arrays) is True

    def _outcome(self, arrays: list[NDArray], **declared: Any) -> Mismatch | bool:
        """True if the call passes, judged as strictly as it was; else its mismatch, or False."""
        case = self.fault.case
        grad_out = tuple(arrays[: len(arrays) - len(case.inputs)])
        call = replace(
            case.with_inputs(arrays[len(grad_out) :]),
            contract=replace(case.contract, **declared),
            gradient=case.gradient and replace(case.gradient, grad_out=grad_out),
            depth=Depth.VARIED if self.fault.probe else Depth.GIVEN,
            require_finite=False,
        )
        try:
            (outcome,) = engine.run(call, self.runner).outcomes
        except (TypeError, ValueError):  # the reference has no answer there
            return False
        mismatch = outcome.fault.failure.mismatch if outcome.fault else None
        return mismatch or outcome.status is Status.PASSED


def _has_subnormals(values: NDArray, dtype: DType) -> bool:
    if not is_floating(dtype):
        return False
    sizes = np.abs(widen(values))
    return bool(((sizes > 0) & (sizes < format_of(dtype).smallest_normal)).any())


def _as_tf32(x: NDArray) -> NDArray:
    if x.dtype != FLOAT32:
        return x
    return np.where(np.isnan(x), x, (x.view(np.uint32) & _TF32_BITS).view(FLOAT32))


def _correlation(mismatch: Mismatch) -> float:
    """Of the errors with the answers; 0 if they are few, or no more than the last rounding's."""
    finite = np.isfinite(mismatch.actual + mismatch.expected)
    answers = mismatch.expected[finite] * 1.0
    errors = mismatch.actual[finite] - answers
    if errors.size < _FEWEST_ERRORS or (np.abs(errors) <= ulp(answers, mismatch.dtype)).all():
        return 0.0
    return float(errors @ answers / np.linalg.norm(errors) / np.linalg.norm(answers))


def _is_one_factor(mismatch: Mismatch) -> bool:
    """Answers of one sign cannot show it, since truncation takes a like share of each."""
    has_both_signs = (mismatch.expected > 0).any() and (mismatch.expected < 0).any()
    return bool(has_both_signs and abs(_correlation(mismatch)) > _PROPORTIONAL)


def _leans_toward_zero(mismatch: Mismatch | None) -> bool:
    return mismatch is not None and _correlation(mismatch) < _LEANS and not _is_one_factor(mismatch)
