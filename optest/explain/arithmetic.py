"""Recognises GPU arithmetic that a failing kernel has not declared, and names the keyword.

A looser contract would also pass many a plain fault. So a name needs both the mark that this
arithmetic leaves on the errors, and a pass of the failed call once it is declared.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from optest import engine
from optest.model.case import Case, Depth
from optest.model.rounding import NDArray, format_of, ulp, widen
from optest.model.verdict import CheckFailure, Fault, Mismatch, Status, Verdict
from optest.running.runner import Runner
from optest_kernels.core.dtypes import FLOAT8S, FLOAT32, DType, is_floating

_TF32_BITS = np.uint32(0xFFFF_E000)  # of a float32
_LEANS = -0.3  # the correlation of errors with answers, below which they lean toward zero
_PROPORTIONAL = -0.9999  # and below which they are a wrong factor
_FEWEST_ERRORS = 8
_FP8_SUM_BITS = 13  # of the fraction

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
        hint = _explanation(first, runner) if first.arguments else None
    if hint is None:
        return verdict
    named = replace(first, hints=(hint, *first.hints))
    outcomes = (replace(x, fault=named) if x.fault is first else x for x in verdict.outcomes)
    return replace(verdict, outcomes=tuple(outcomes))


def _explanation(fault: Fault, runner: Runner) -> str | None:
    def passes(case: Case, **declared: Any) -> bool:
        try:
            verdict = engine.run(replace(case, contract=replace(case.contract, **declared)), runner)
        except (TypeError, ValueError):  # the allowance is then too wide to tell anything
            return False
        return all(outcome.status is Status.PASSED for outcome in verdict.outcomes)

    arrays = [array for _, array in fault.arguments]
    call = _call_on(fault, arrays)
    for declared, hint in _suspects(fault, arrays):
        if not passes(call, **declared):
            continue
        if passes(call):  # the fault lies in strides or in state, not in these values
            return None
        if "tf32" not in declared or passes(
            _call_on(fault, [*map(_as_tf32, arrays)]), accumulator="tensor_core"
        ):
            return hint
    return None


def _call_on(fault: Fault, arrays: list[NDArray]) -> Case:
    """The failed call alone, judged as strictly as it was."""
    case = fault.case
    grad_out = tuple(arrays[: len(arrays) - len(case.inputs)])
    return replace(
        case.with_inputs(arrays[len(grad_out) :]),
        gradient=case.gradient and replace(case.gradient, grad_out=grad_out),
        depth=Depth.VARIED if fault.probe else Depth.GIVEN,
        require_finite=False,
    )


def _suspects(fault: Fault, arrays: list[NDArray]) -> Iterator[tuple[dict[str, Any], str]]:
    """Fields of a contract and their hint, for each arithmetic whose mark the fault bears."""
    contract, mismatch = fault.case.contract, fault.failure.mismatch
    met = [(x, x.dtype) for x in arrays]
    met += [(mismatch.expected[mismatch.wrong], mismatch.dtype)] if mismatch else []
    if contract.subnormals != "flush" and any(_has_subnormals(*each) for each in met):
        yield {"subnormals": "flush"}, _FLUSH
    if contract.compute_dtype is not None or contract.accumulator == "tensor_core_fp8":
        return
    leans = mismatch is not None and _leans_toward_zero(mismatch)
    if leans and contract.accumulator != "tensor_core":
        yield {"accumulator": "tensor_core"}, _TENSOR_CORE
    if not contract.tf32 and sum(x.dtype == FLOAT32 for x in arrays) > 1:
        yield {"tf32": True}, _TF32
    elements = (x.scheme.element if x.scheme else x.dtype for x in fault.case.arguments)
    if (
        mismatch
        and any(dtype in FLOAT8S for dtype in elements)
        and (leans or _has_13_bits(mismatch))
    ):
        yield {"accumulator": "tensor_core_fp8"}, _FP8_TENSOR_CORE


def _has_13_bits(mismatch: Mismatch) -> bool:
    """Whether the results need all 13 bits of such a sum, and no more."""
    whole = np.frexp(mismatch.actual)[0] * 2.0 ** (_FP8_SUM_BITS + 1)
    return bool((whole % 1 == 0).all() and (whole % 2 == 1).any())


def _has_subnormals(values: NDArray, dtype: DType) -> bool:
    if not is_floating(dtype):
        return False
    sizes = np.abs(widen(values))
    return bool(((sizes > 0) & (sizes < format_of(dtype).smallest_normal)).any())


def _as_tf32(x: NDArray) -> NDArray:
    if x.dtype != FLOAT32:
        return x
    return np.where(np.isnan(x), x, (x.view(np.uint32) & _TF32_BITS).view(FLOAT32))


def _leans_toward_zero(mismatch: Mismatch) -> bool:
    """By more than a truncated result would, and not by one factor throughout."""
    finite = np.isfinite(mismatch.actual + mismatch.expected)
    answers = mismatch.expected[finite] * 1.0
    errors = mismatch.actual[finite] - answers
    if errors.size < _FEWEST_ERRORS or (np.abs(errors) <= ulp(answers, mismatch.dtype)).all():
        return False
    correlation = errors @ answers / np.linalg.norm(errors) / np.linalg.norm(answers)
    is_one_sign = (answers >= 0).all() or (answers <= 0).all()  # such sums all lose a like share
    return bool(correlation < _LEANS and (is_one_sign or correlation > _PROPORTIONAL))
