"""Checks against what a test supplies itself: outputs, gradients, or a function that asserts."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optest.judging.expected import check_expected
from optest.model.case import HandSet
from optest.model.result import Result
from optest.model.rounding import round_to
from optest_kernels.core.dtypes import Array, is_floating

from .call import OperatorCall, as_tuple
from .verdicts import recorded

__unittest = True  # keeps this module's frames out of tracebacks


def check_outputs(
    trial: OperatorCall, expected: Sequence[Any], tolerance: HandSet | None, seed: int
) -> Result:
    wanted = [None if array is None else np.asarray(array) for array in expected]
    actual = trial.outputs(like=wanted)
    # Older frameworks give a whole-tensor reduction the shape [1].
    wanted = [
        want.reshape(()) if want is not None and (want.shape, got.shape) == ((1,), ()) else want
        for want, got in zip(wanted, actual, strict=True)
    ]
    case = dataclasses.replace(trial.forward_case(), tolerance=tolerance)
    return check_expected(case, actual, tuple(wanted), seed=seed)


def as_seeds(
    trial: OperatorCall, outputs: Sequence[int], given: Sequence[Any]
) -> tuple[Array, ...]:
    """user_defined_grad_outputs, in the shape and dtype of the outputs they belong to."""
    results = trial.outputs()
    if len(given) != len(outputs):
        raise ValueError(f"user_defined_grad_outputs needs {len(outputs)} array(s), one per output")
    seeds = []
    for position, array in zip(outputs, map(np.asarray, given), strict=True):
        result = results[position]
        if array.shape != result.shape and (array.shape, result.shape) != ((1,), ()):
            raise ValueError(
                f"user_defined_grad_outputs has shape {array.shape}, but"
                f" {trial.op.outputs[position]} has {result.shape}"
            )
        seeds.append(round_to(array.astype(np.float64), result.dtype).reshape(result.shape))
    return tuple(seeds)


def check_gradients(
    trial: OperatorCall,
    wrt: Sequence[int],
    outputs: Sequence[int],
    seeds: tuple[Array, ...] | None,
    expected: Sequence[Array],
    tolerance: HandSet | None,
) -> Result:
    wanted = tuple(map(np.asarray, as_tuple(expected)))
    if len(wanted) != len(wrt):
        raise ValueError(f"user_defined_grads needs {len(wrt)} array(s), one per input to check")
    if seeds is None:
        seeds, wanted = _for_mean_loss([trial.outputs()[i] for i in outputs], wanted)
    backward = trial.backward_case(wrt, outputs)
    actual = backward.kernel(seeds[0] if len(seeds) == 1 else seeds, *map(np.copy, trial.arrays))
    case = dataclasses.replace(
        backward,
        reference=None,
        contract=dataclasses.replace(backward.contract, out_dtype=None),
        output_names=tuple(f"the gradient of {trial.op.inputs[position]}" for position in wrt),
        tolerance=tolerance,
    )
    return check_expected(case, actual, wanted)


def check_with(trial: OperatorCall, checker: Callable[[list[Array]], object]) -> None:
    with recorded(trial, backward=False, loosened=["hand-set check_output_customized"]):
        verdict = checker(list(trial.outputs()))
        if isinstance(verdict, bool | np.bool_) and not verdict:
            raise AssertionError("the function given to check_output_customized returned False")


def _for_mean_loss(
    results: Sequence[Array], gradients: Sequence[Array]
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Seeds for the mean of the outputs, times the first one's size: 1/size may not fit float16."""
    scale = len(results) * results[0].size
    seeds = tuple(np.full(y.shape, results[0].size / max(y.size, 1), y.dtype) for y in results)
    scaled = tuple(
        round_to(g.astype(np.float64) * scale, g.dtype) if is_floating(g.dtype) else g * scale
        for g in gradients
    )
    return seeds, scaled
