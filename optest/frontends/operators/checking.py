"""Builds the Cases that check an operator's outputs and its gradients, and concludes them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from optest import rerun
from optest.frontends.settings import Settings, configured
from optest.model.case import Case, Depth, HandSet
from optest.model.result import Result
from optest.model.trees import as_tuple
from optest_kernels.core import registry
from optest_kernels.core.dtypes import Array
from optest_kernels.core.kernel import Variant

from . import stated
from .call import OperatorCall, Skipped
from .origin import concluded
from .selection import as_variant

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks


def check_op(
    op: str,
    variant: Variant | str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
    **settings: Unpack[Settings],
) -> Result:
    """Check one variant of a registered operator: its output, and its gradient if it has one.

    The test skips if the variant cannot run here. Without `seed`, the running test's is used.
    `vary`, `shapes`, `sizes`, `isolate`, `timeout` and `budget` are as in `check`, and apply to
    each direction.
    """
    operator = registry.op(op)
    call = OperatorCall.of(operator, as_variant(operator, variant), inputs, attrs or {})
    seed = rerun.seed() if seed is None else seed
    result = check_outputs(call, seed=seed, **settings)
    if not call.has_gradient():
        return result
    return result.joined(check_gradients(call, seed=seed, **settings))


def check_outputs(
    call: OperatorCall,
    *,
    seed: int,
    expected: Mapping[str, Any] | None = None,
    unchecked: Sequence[str] = (),
    tolerance: HandSet | None = None,
    probed: bool = True,
    **settings: Unpack[Settings],
) -> Result:
    op = call.op
    skipped = frozenset(op.slot_positions("output", unchecked))
    op.slot_positions("output", list(expected or ()))
    wanted = [None if slot in unchecked else (expected or {}).get(slot) for slot in op.outputs]
    is_stated = any(array is not None for array in wanted)
    if len(skipped) == len(op.outputs) + len(call.signature.updated):
        raise ValueError(f"{op.name}: no_check_set leaves no output to check")
    if op.reference is None and not is_stated:
        raise ValueError(f"{op.name} has no reference, so the test must give self.outputs")
    loosened = [f"no_check_set={','.join(unchecked)}"] * bool(unchecked)
    results = []
    if op.reference is not None:
        case = _finished(outputs_case(call, unchecked), seed, tolerance, probed, settings)
        results.append(concluded(call, case, {"unchecked": list(unchecked)}, loosened))
    if is_stated:
        case = _finished(stated.outputs_case(call, wanted), seed, tolerance, False, settings)
        results.append(concluded(call, case, None, loosened))
    return functools.reduce(Result.joined, results)


def check_gradients(
    call: OperatorCall,
    input_slots: Sequence[str] | None = None,
    output_slots: Sequence[str] | None = None,
    *,
    seed: int,
    grad_out: Any = None,
    expected: Sequence[Array] | None = None,
    tolerance: HandSet | None = None,
    probed: bool = True,
    **settings: Unpack[Settings],
) -> Result:
    """Check the gradients of the named inputs through the named outputs; by default, of all."""
    wrt, outputs = _gradient_slots(call, input_slots, output_slots)
    if call.op.reference is None and expected is None:
        raise ValueError(
            f"{call.op.name} has no reference, so the test must give user_defined_grads"
        )
    if grad_out is not None:
        grad_out = stated.as_grad_out(call, outputs, as_tuple(grad_out))
    results = []
    if call.op.reference is not None:
        case = gradients_case(call, input_slots, output_slots, grad_out)
        keywords = {"input_slots": input_slots, "output_slots": output_slots, "grad_out": grad_out}
        results.append(
            concluded(call, _finished(case, seed, tolerance, probed, settings), keywords)
        )
    if expected is not None:
        case = stated.gradients_case(call, wrt, outputs, grad_out, expected)
        results.append(concluded(call, _finished(case, seed, tolerance, False, settings)))
    return functools.reduce(Result.joined, results)


def check_known_answers(call: OperatorCall, answers: Mapping[str, Any], *, backward: bool) -> None:
    build = stated.known_gradients_case if backward else stated.known_outputs_case
    concluded(call, configured(build(call, answers)))


def outputs_case(call: OperatorCall, unchecked: Sequence[str] = ()) -> Case:
    skipped = frozenset(call.op.slot_positions("output", unchecked))
    return dataclasses.replace(call.forward_case(), unchecked_outputs=skipped)


def gradients_case(
    call: OperatorCall,
    input_slots: Sequence[str] | None = None,
    output_slots: Sequence[str] | None = None,
    grad_out: tuple[Array, ...] | None = None,
) -> Case:
    case = call.backward_case(*_gradient_slots(call, input_slots, output_slots))
    assert case.gradient is not None
    return dataclasses.replace(case, gradient=dataclasses.replace(case.gradient, grad_out=grad_out))


def _finished(
    case: Case, seed: int, tolerance: HandSet | None, probed: bool, settings: Settings
) -> Case:
    depth = Depth.FULL if probed else Depth.GIVEN
    case = dataclasses.replace(case, seed=seed, tolerance=tolerance, depth=depth)
    return configured(case, **settings)


def _gradient_slots(
    call: OperatorCall, input_slots: Sequence[str] | None, output_slots: Sequence[str] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    op = call.op
    every_input, every_output = call.differentiable_inputs(), op.differentiable_outputs
    wrt = every_input if input_slots is None else op.slot_positions("input", input_slots)
    outputs = every_output if output_slots is None else op.slot_positions("output", output_slots)
    call.kernel(backward=True)
    if not call.has_gradient():
        raise Skipped(f"{op.name} has no gradient for integer or boolean data")
    if not every_output:
        raise ValueError(f"{op.name} has no output to differentiate: an InOut input is not one")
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
