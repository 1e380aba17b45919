"""Shipped cases whose answers are written down, so that they need no reference."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from optest import rerun
from optest.model.rounding import round_to
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import Array, Spec, accumulator, is_floating

from .call import OperatorCall, as_tuple
from .verdicts import recorded

# A correct kernel may be this many roundings of its accumulator away before the last rounding:
# one for a reciprocal, one for the product, and two for a library function.
_ROUNDINGS = 4
_CHUNK = 2**22  # elements compared at a time, so that a huge output is never widened whole


def check_outputs(trial: OperatorCall, answers: Mapping[str, Any]) -> None:
    positions = trial.op.slot_positions("output", list(answers))
    assert trial.call.plan is not None
    with recorded(trial, backward=False):
        results = as_tuple(trial.forward(*trial.arrays))
        contract = trial.kernel(backward=False).contract
        for position, (slot, answer) in zip(positions, answers.items(), strict=True):
            spec = trial.call.plan.outputs[position]
            _compare(slot, results[position], answer, spec, contract, trial.op.exact)


def check_gradients(trial: OperatorCall, answers: Mapping[str, Any]) -> None:
    """The answers are for a grad_out of ones."""
    wrt, outputs = trial.op.slot_positions("input", list(answers)), trial.op.differentiable_outputs
    assert trial.call.plan is not None
    seeds = tuple(np.ones(*trial.call.plan.outputs[position]) for position in outputs)
    with recorded(trial, backward=True):
        case = trial.backward_case(wrt, outputs)
        gradients = case.kernel(seeds[0] if len(seeds) == 1 else seeds, *trial.arrays)
        for position, gradient, (slot, answer) in zip(wrt, gradients, answers.items(), strict=True):
            spec = trial.call.specs[position]
            assert spec is not None
            _compare(f"the gradient of {slot}", gradient, answer, spec, case.contract, False)


def _compare(
    name: str, actual: Array, answer: Any, spec: Spec, contract: Contract, exact: bool
) -> None:
    actual = np.asarray(actual)
    if Spec(actual.shape, actual.dtype) != spec:
        raise _failure(
            f"{name} is {actual.dtype} of shape {actual.shape},"
            f" but must be {spec.dtype} of shape {spec.shape}"
        )
    bounds = _bounds(np.asarray(answer), spec, contract, exact)
    right, low, high = (np.broadcast_to(bound, spec.shape) for bound in bounds)
    wrong, first, start = 0, None, 0
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for got, lo, hi in np.nditer([actual, low, high], flags, order="C", buffersize=_CHUNK):
        with np.errstate(invalid="ignore"):
            bad = np.flatnonzero(~(((lo <= got) & (got <= hi)) | ((lo != lo) & (got != got))))
        if first is None and bad.size:
            first = tuple(map(int, np.unravel_index(start + bad[0], spec.shape)))
        wrong, start = wrong + bad.size, start + got.size
    if first is not None:
        raise _failure(
            f"{name}: {wrong} of {actual.size} elements differ from the known answer\n"
            f"First at index {first}: got {actual[first]}, expected {right[first]},"
            f" limit [{low[first]}, {high[first]}]"
        )


def _bounds(answer: Array, spec: Spec, contract: Contract, exact: bool) -> tuple[Array, ...]:
    """The rounded answer, and the lowest and highest values that count as it."""
    if (answer.dtype == spec.dtype and exact) or not is_floating(spec.dtype):
        return (answer.astype(spec.dtype),) * 3
    computed_in = contract.compute_dtype or accumulator(spec.dtype)
    noise = (
        0 if exact else _ROUNDINGS * contract.slack * float(ml_dtypes.finfo(computed_in).eps) / 2
    )
    wide = answer.astype(np.float64)
    with np.errstate(over="ignore"):
        ends = wide * (1 - noise), wide * (1 + noise)
    return tuple(round_to(x, spec.dtype) for x in (wide, np.minimum(*ends), np.maximum(*ends)))


def _failure(text: str) -> AssertionError:
    command = rerun.command()
    return AssertionError(f"{text}\nRerun: {command}" if command else text)
