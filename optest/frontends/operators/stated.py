"""Cases whose results are written down: by a test itself, or as a shipped case's known answers."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from optest.frontends.conclusion import recorded
from optest.model.case import Case, Depth, Stated
from optest.model.rounding import round_to
from optest.model.trees import as_tuple
from optest_kernels.core.dtypes import Array, Spec, is_floating

from .call import OperatorCall, on_host
from .origin import record_of, refusal_as_skip

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks


def outputs_case(call: OperatorCall, expected: Sequence[Any]) -> Case:
    wanted = tuple(None if array is None else np.asarray(on_host(array)) for array in expected)
    return _stating(call.plain_case(like=wanted), Stated(wanted))


def gradients_case(
    call: OperatorCall,
    wrt: Sequence[int],
    outputs: Sequence[int],
    grad_out: tuple[Array, ...] | None,
    expected: Sequence[Array],
) -> Case:
    """Without `grad_out`, the gradients are those of the mean of the outputs."""
    wanted = tuple(np.asarray(on_host(array)) for array in as_tuple(expected))
    if len(wanted) != len(wrt):
        raise ValueError(f"user_defined_grads needs {len(wrt)} array(s), one per input to check")
    if grad_out is None:
        grad_out, wanted = _for_mean_loss(_specs(call, outputs), wanted)
    return _stating(_backward_case(call, wrt, outputs, grad_out), Stated(wanted))


def known_outputs_case(call: OperatorCall, answers: Mapping[str, Any]) -> Case:
    call.op.slot_positions("output", list(answers))
    specs = _specs(call, range(len(call.op.outputs)))
    return _knowing(call.plain_case(), [answers.get(slot) for slot in call.op.outputs], specs)


def known_gradients_case(call: OperatorCall, answers: Mapping[str, Any]) -> Case:
    """The answers are for a grad_out of ones."""
    wrt, outputs = call.op.slot_positions("input", list(answers)), call.op.differentiable_outputs
    grad_out = tuple(np.ones(*spec) for spec in _specs(call, outputs))
    specs = [Spec(x.shape, x.dtype) for x in (np.asarray(call.inputs[i]) for i in wrt)]
    return _knowing(_backward_case(call, wrt, outputs, grad_out), list(answers.values()), specs)


def as_grad_out(
    call: OperatorCall, outputs: Sequence[int], given: Sequence[Any]
) -> tuple[Array, ...]:
    """user_defined_grad_outputs, in the shape and dtype of the outputs they belong to."""
    if len(given) != len(outputs):
        raise ValueError(f"user_defined_grad_outputs needs {len(outputs)} array(s), one per output")
    grad_out = []
    for position, each, spec in zip(outputs, given, _specs(call, outputs), strict=True):
        array = np.asarray(on_host(each))
        if array.shape != spec.shape and (array.shape, spec.shape) != ((1,), ()):
            raise ValueError(
                f"user_defined_grad_outputs has shape {array.shape}, but"
                f" {call.op.outputs[position]} has {spec.shape}"
            )
        grad_out.append(round_to(array.astype(np.float64), spec.dtype).reshape(spec.shape))
    return tuple(grad_out)


def check_with(call: OperatorCall, checker: Callable[[list[Array]], object]) -> None:
    """Hand the outputs to a function that asserts on them."""
    loosened = call.kernel(backward=False).contract.loosened()
    record = record_of(call, *loosened, "hand-set check_output_customized")
    with refusal_as_skip(), recorded(record):
        verdict = checker(list(call.outputs()))
        if isinstance(verdict, bool | np.bool_) and not verdict:
            raise AssertionError("the function given to check_output_customized returned False")


def _stating(case: Case, stated: Stated) -> Case:
    return dataclasses.replace(case, stated=stated, depth=Depth.GIVEN)


def _knowing(case: Case, answers: Sequence[Any], specs: Sequence[Spec]) -> Case:
    pairs = zip(answers, specs, strict=True)
    results = tuple(None if x is None else np.broadcast_to(x, spec.shape) for x, spec in pairs)
    contract = dataclasses.replace(case.contract, out_dtype=tuple(spec.dtype for spec in specs))
    return _stating(dataclasses.replace(case, contract=contract), Stated(results, known=True))


def _backward_case(
    call: OperatorCall, wrt: Sequence[int], outputs: Sequence[int], grad_out: tuple[Array, ...]
) -> Case:
    case = call.backward_case(wrt, outputs)
    assert case.gradient is not None
    return dataclasses.replace(
        case,
        reference_function=None,  # it gives outputs, which say nothing of these results
        gradient=dataclasses.replace(case.gradient, grad_out=grad_out),
        output_names=tuple(f"the gradient of {call.op.inputs[position]}" for position in wrt),
    )


def _specs(call: OperatorCall, outputs: Sequence[int]) -> list[Spec]:
    with refusal_as_skip():
        every = call.call.plan.outputs if call.call.plan else call.outputs()
    return [Spec(every[position].shape, every[position].dtype) for position in outputs]


def _for_mean_loss(
    specs: Sequence[Spec], gradients: Sequence[Array]
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """grad_out for the outputs' mean, times the first one's size: 1/size may not fit float16."""
    scale = len(specs) * specs[0].size
    grad_out = tuple(np.full(y.shape, specs[0].size / max(y.size, 1), y.dtype) for y in specs)
    scaled = tuple(
        round_to(g.astype(np.float64) * scale, g.dtype) if is_floating(g.dtype) else g * scale
        for g in gradients
    )
    return grad_out, scaled
