"""Runs the checker on a trial, and records what ran."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from optest import rerun
from optest.judging.gradients import check_backward
from optest.judging.outputs import check_forward
from optest.model.case import HandSet
from optest.model.result import Result
from optest_kernels.core import registry
from optest_kernels.core.dtypes import Array
from optest_kernels.core.kernel import Variant

from . import given
from .call import OperatorCall, Skipped, as_tuple
from .selection import as_variant
from .thorough import check_thoroughly
from .verdicts import recorded

__unittest = True  # keeps this module's frames out of tracebacks


def check_op(
    op: str,
    variant: Variant | str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
) -> Result:
    """Check one variant of a registered operator: its output, and its gradient if it has one.

    The test skips if the variant cannot run here. Without `seed`, the running test's is used.
    """
    operator = registry.op(op)
    trial = OperatorCall.of(operator, as_variant(operator, variant), inputs, attrs or {})
    seed = rerun.seed() if seed is None else seed
    result = check_outputs(trial, seed=seed)
    if not trial.has_gradient():
        return result
    return _merged(result, check_gradients(trial, seed=seed))


def check_outputs(
    trial: OperatorCall,
    *,
    seed: int,
    expected: Mapping[str, Any] | None = None,
    unchecked: Sequence[str] = (),
    tolerance: HandSet | None = None,
    probed: bool = True,
) -> Result:
    op = trial.op
    skipped = frozenset(op.slot_positions("output", unchecked))
    op.slot_positions("output", list(expected or ()))
    wanted = [None if slot in unchecked else (expected or {}).get(slot) for slot in op.outputs]
    if len(skipped) == len(op.outputs):
        raise ValueError(f"{op.name}: no_check_set leaves no output to check")
    if op.reference is None and all(array is None for array in wanted):
        raise ValueError(f"{op.name} has no reference, so the test must give self.outputs")

    def check(trial: OperatorCall, probed: bool) -> Result:
        case = dataclasses.replace(
            trial.forward_case(), unchecked_outputs=skipped, tolerance=tolerance, probed=probed
        )
        return check_forward(case, seed=seed)

    notes = [*_hand_set(tolerance), *[f"no_check_set={','.join(unchecked)}"] * bool(unchecked)]
    with recorded(trial, backward=False, loosened=notes) as results:
        if op.reference is not None:
            keywords = {"unchecked": list(unchecked), "tolerance": tolerance}
            results.append(
                check_thoroughly(
                    trial, check, probed=probed, backward=False, seed=seed, keywords=keywords
                )
            )
        if any(array is not None for array in wanted):
            results.append(given.check_outputs(trial, wanted, tolerance, seed))
    return _merged(*results)


def check_gradients(
    trial: OperatorCall,
    input_slots: Sequence[str] | None = None,
    output_slots: Sequence[str] | None = None,
    *,
    seed: int,
    grad_out: Any = None,
    expected: Sequence[Array] | None = None,
    tolerance: HandSet | None = None,
    probed: bool = True,
) -> Result:
    """Check the gradients of the named inputs through the named outputs; by default, of all."""
    op = trial.op
    wrt, outputs = _gradient_slots(trial, input_slots, output_slots)
    if op.reference is None and expected is None:
        raise ValueError(f"{op.name} has no reference, so the test must give user_defined_grads")
    seeds = None if grad_out is None else given.as_seeds(trial, outputs, as_tuple(grad_out))

    def check(resized: OperatorCall, probed: bool) -> Result:
        case = dataclasses.replace(
            resized.backward_case(wrt, outputs), tolerance=tolerance, probed=probed
        )
        return check_backward(
            case,
            tuple(trial.present.index(position) for position in wrt),
            seed=seed,
            grad_out=seeds if resized is trial else None,
            grad_dtypes=resized.grad_dtypes(outputs),
        )

    with recorded(trial, backward=True, loosened=_hand_set(tolerance)) as results:
        if op.reference is not None:
            keywords = {
                "input_slots": input_slots,
                "output_slots": output_slots,
                "grad_out": seeds,
                "tolerance": tolerance,
            }
            results.append(
                check_thoroughly(
                    trial, check, probed=probed, backward=True, seed=seed, keywords=keywords
                )
            )
        if expected is not None:
            results.append(given.check_gradients(trial, wrt, outputs, seeds, expected, tolerance))
    return _merged(*results)


def _gradient_slots(
    trial: OperatorCall, input_slots: Sequence[str] | None, output_slots: Sequence[str] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    op = trial.op
    every_input, every_output = op.differentiable_inputs(trial.inputs), op.differentiable_outputs
    wrt = every_input if input_slots is None else op.slot_positions("input", input_slots)
    outputs = every_output if output_slots is None else op.slot_positions("output", output_slots)
    trial.kernel(backward=True)
    if not trial.has_gradient():
        raise Skipped(f"{op.name} has no gradient for integer or boolean data")
    for slots, chosen, allowed in (
        (op.inputs, wrt, every_input),
        (op.outputs, outputs, every_output),
    ):
        if not chosen or not set(chosen) <= set(allowed):
            raise ValueError(
                f"{op.name}: cannot differentiate with {[slots[i] for i in chosen]}; name one or"
                f" more of {[slots[i] for i in allowed]}"
            )
    return wrt, outputs


def _hand_set(tolerance: HandSet | None) -> list[str]:
    if tolerance is None:
        return []
    limits = [f"{name}={value:g}" for name, value in vars(tolerance).items() if value]
    return [f"hand-set {', '.join(limits) or 'exact match'}"]


def _merged(first: Result, *others: Result) -> Result:
    results = (first, *others)
    probes = dict.fromkeys(probe for result in results for probe in result.probes)
    share = max(result.share for result in results)
    return dataclasses.replace(first, share=share, probes=tuple(probes))
