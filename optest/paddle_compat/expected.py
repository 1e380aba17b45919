"""Compares what a Paddle test expects with what the kernel gave.

Those files compute their expectations from inputs that are rounded, or truncated, only afterwards.
So the expectations get a wider bound than the kernel, which is judged against the reference.
"""

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from optest.frontends.operators.call import OperatorCall
from optest.model.trees import as_tuple
from optest_kernels.core.dtypes import Array, is_floating

# Two operands, the expectation and the result may each have lost up to one step of the dtype.
_ROUNDINGS = 4
DEFAULT_TOLERANCE = 1e-5  # Paddle's atol and rtol
_DEFAULT_RELATIVE_ERROR = 0.005  # Paddle's max_relative_error


def require_agreement(
    op_call: OperatorCall, expected: Mapping[str, Array], atol: float | None, rtol: float | None
) -> None:
    positions = op_call.op.slot_positions("output", list(expected))
    results = op_call.outputs()
    # For a sum of products, the result on absolute values is the size of all that is summed.
    absolute = [np.abs(x.astype(np.float64)) if is_floating(x.dtype) else x for x in op_call.arrays]
    sizes = as_tuple(op_call.reference(*absolute))
    for position, (slot, given) in zip(positions, expected.items(), strict=True):
        result = np.asarray(results[position])
        if given.shape != result.shape and (given.shape, result.shape) != ((1,), ()):
            raise AssertionError(
                f"{slot} has shape {result.shape}, but self.outputs gives {given.shape}"
            )
        limit: Array = 0
        if is_floating(result.dtype):
            rounding = _rounding([*op_call.arrays, result, given])
            relative = rounding + (DEFAULT_TOLERANCE if rtol is None else rtol)
            size = np.nan_to_num(np.abs(sizes[position]), posinf=0)
            limit = relative * size + (DEFAULT_TOLERANCE if atol is None else atol)
        _compare(slot, result, given.reshape(result.shape), np.broadcast_to(limit, result.shape))


def gradient_limit(op_call: OperatorCall, max_relative_error: float | None) -> float:
    """The relative error that `user_defined_grads` may have."""
    limit = _DEFAULT_RELATIVE_ERROR if max_relative_error is None else max_relative_error
    return limit + _rounding(op_call.arrays)


def _rounding(arrays: Sequence[Array]) -> float:
    steps = [float(ml_dtypes.finfo(x.dtype).eps) for x in arrays if is_floating(x.dtype)]
    return _ROUNDINGS * max(steps)


def _compare(slot: str, result: Array, given: Array, limit: Array) -> None:
    if is_floating(result.dtype):
        result, given = result.astype(np.float64), given.astype(np.float64)
        wrong = ~np.isclose(result, given, rtol=0, atol=limit, equal_nan=True)
    else:
        wrong = result != given
    if wrong.any():
        error = np.abs(result.astype(np.float64) - given.astype(np.float64))
        worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), wrong.shape)
        raise AssertionError(
            f"{slot} agrees with the operator's reference, but not with self.outputs in"
            f" {wrong.sum()} of {wrong.size} elements\nworst at {list(map(int, worst))}:"
            f" got {result[worst]}, expected {given[worst]}, limit {limit[worst]:.3g}"
        )
