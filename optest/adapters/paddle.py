"""Paddle's CPU kernels as the library `paddle`: `optest verify --load optest.adapters.paddle`.

They go through the adapter that serves the place `xpu`, so this is how that adapter is tested.
"""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from optest.running.crossing import Crossing
from optest_kernels.core import registry
from optest_kernels.core.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    DType,
)
from optest_kernels.core.kernel import Variant

from . import paddle_differences, paddle_kernels

_WIDE_FLOATS = (FLOAT64, FLOAT32)  # what an operator has unless it is listed
_DTYPES = {
    "cast": (*FLOATS, *INTEGERS[:5], BOOL),  # NumPy's wider unsigned types do not cross
    "elementwise_add": (*_WIDE_FLOATS, INT32, INT64),
    "pool2d": (*_WIDE_FLOATS, FLOAT16),
    "reduce_mean": (*_WIDE_FLOATS, INT32, INT64),
    "reduce_sum": (*_WIDE_FLOATS, INT32, INT64),
    "scale": (*FLOATS, INT32, INT64),
}


def _missing() -> str | None:
    return None if importlib.util.find_spec("paddle") else "needs Paddle: pip install paddlepaddle"


def _on_cpu(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arrays: Any, **attrs: Any) -> Any:
        import paddle

        from optest.running.paddle_arrays import PaddleDevice

        with_attrs = functools.partial(kernel, **attrs)
        return Crossing(with_attrs, PaddleDevice(paddle.CPUPlace()))(*arrays)

    return call


def _register(op: str, dtype: DType, backward: bool) -> None:
    kernel = paddle_kernels.kernel(op, backward=backward)
    contract = paddle_differences.contract(op, dtype, backward=backward)
    kernel = replace(kernel, function=_on_cpu(kernel.function), contract=contract, missing=_missing)
    registry.add_kernel(op, [Variant("cpu", "paddle", dtype)], kernel, backward=backward)


for _op in paddle_kernels.OPERATORS:
    for _dtype in _DTYPES.get(_op, _WIDE_FLOATS):
        for _backward in paddle_kernels.directions(_dtype):
            _register(_op, _dtype, _backward)
paddle_differences.declare()
