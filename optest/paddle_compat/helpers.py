"""The functions that Paddle's tests import from `op_test` and its sibling modules."""

import contextlib
import unittest
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from optest.model.trees import as_tuple
from optest_kernels.core import dispatch
from optest_kernels.core.dtypes import BFLOAT16, Array, is_floating

from . import core, operators

T = TypeVar("T")

paddle_static_guard = static_guard = dygraph_guard = pir_executor_guard = contextlib.nullcontext


def _set_use_system_allocator(value: bool | None = None) -> bool:
    """There is no other allocator here. Returns the earlier setting, as Paddle's does."""
    return True


def copy_bits_from_float_to_uint16(f: float) -> int:
    return int(convert_float_to_uint16(f))


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> Array:
    """The upper halves of float32 values: bfloat16 by truncation, as in Paddle."""
    return np.asarray(np.asarray(float_list, np.float32).view(np.uint32) >> 16, np.uint16)


def convert_uint16_to_float(in_list: Any) -> Array:
    return np.asarray(in_list, np.uint16).view(BFLOAT16).astype(np.float32)


def randomize_probability(batch_size: int, class_num: int, dtype: Any = "float32") -> Array:
    weights = np.random.uniform(0.1, 1, (batch_size, class_num))  # noqa: NPY002  seeded per test
    return (weights / weights.sum(axis=1, keepdims=True)).astype(dtype)


def skip_check_grad_ci(reason: str | None = None) -> Callable[[T], T]:
    """As in Paddle, this only sets the flag; a `check_grad` that is still called still runs."""
    return _flagging("no_need_check_grad", reason)


def skip_check_inplace_ci(reason: str | None = None) -> Callable[[T], T]:
    return _flagging("no_need_check_inplace", reason)


def _flagging(flag: str, reason: str | None) -> Callable[[T], T]:
    if not isinstance(reason, str):
        raise ValueError(f"setting {flag} needs reason='...'")

    def decorate(target: T) -> T:
        setattr(target, flag, True)
        return target

    return decorate


class OpTestTool:
    @staticmethod
    def skip_if(condition: object, reason: str) -> Callable[[T], T]:
        decorator: Any = unittest.skipIf(condition, reason)
        return decorator  # type: ignore[no-any-return]

    @staticmethod
    def skip_if_not_cpu() -> Callable[[T], T]:
        """Pins a class to the CPU, where our kernels have every dtype."""
        return _flagging("_cpu_only", "the class asks for the CPU")

    skip_if_not_cpu_bf16 = skip_if_not_cpu


def test_with_pir_api(function: T) -> T:
    return function


test_with_pir_api.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it


def prog_scope() -> Callable[[T], T]:
    return lambda function: function


def get_places() -> list[Any]:
    return [core.CPUPlace(), *[core.CUDAPlace(0)] * core.is_compiled_with_cuda()]


def get_devices() -> list[str]:
    return ["cpu", *["gpu"] * core.is_compiled_with_cuda()]


def get_device() -> str:
    return get_devices()[-1]


def get_device_class() -> Any:
    return type(get_places()[-1])


def get_device_place(device_id: int = 0) -> Any:
    return get_device_class()(device_id)


def is_custom_device() -> bool:
    return False


class _Operation(NamedTuple):
    op_type: str
    attrs: Mapping[str, Any]


def create_op(
    scope: object, op_type: str, inputs: Any, outputs: Any, attrs: Mapping[str, Any], **_: Any
) -> _Operation:
    return _Operation(op_type, attrs)


def get_numeric_gradient(
    place: object,
    scope: object,
    op: _Operation,
    inputs: Mapping[str, Any],
    input_to_check: str,
    output_names: Sequence[str],
    delta: float = 0.005,
    in_place: bool = False,
) -> Array:
    """Central differences of the mean of the named outputs, taken on the float64 reference."""
    call = operators.restate(op.op_type, inputs, op.attrs, None)
    operator = call.op.with_input_count(len(call.inputs))
    dispatch.preferred_libraries(operator, call.attrs)  # takes the use_* flags out
    attrs = operator.with_defaults(operator.parse_attributes(call.attrs))
    reference = operator.reference
    if reference is None:
        raise ValueError(f"{operator.name} has no reference to take differences of")
    given: list[Array] = [call.inputs.get(slot) for slot in operator.inputs]
    wide = [x.astype(np.float64) if x is not None and is_floating(x.dtype) else x for x in given]
    (position,) = operator.slot_positions("input", call.slots(input_to_check))
    outputs = operator.slot_positions("output", output_names)

    def loss(index: tuple[int, ...], step: float) -> float:
        moved = wide[position].copy()
        moved[index] += step
        results = as_tuple(reference(*wide[:position], moved, *wide[position + 1 :], **attrs))
        return float(np.mean([np.mean(results[i]) for i in outputs]))

    shape = wide[position].shape
    slopes = [(loss(at, delta) - loss(at, -delta)) / (2 * delta) for at in np.ndindex(shape)]
    return (call.alpha * np.reshape(slopes, shape)).astype(given[position].dtype)
