"""Paddle's CPU kernels as the library `paddle`: `optest verify --load optest.adapters.paddle`.

They go through the adapter that serves the place `xpu`, so this is how that adapter is tested.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from optest_kernels.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT32, INT64, INTEGERS
from optest_kernels.core.kernel import Variant

from . import paddle_kernels
from .crossing import Crossing

_WIDE_FLOATS = (FLOAT64, FLOAT32)  # what an operator has unless it is listed
_DTYPES = {
    "cast": (*FLOATS, *INTEGERS[:5], BOOL),  # NumPy's wider unsigned types do not cross
    "elementwise_add": (*_WIDE_FLOATS, INT32, INT64),
    "pool2d": (*_WIDE_FLOATS, FLOAT16),
    "reduce_mean": (*_WIDE_FLOATS, INT32, INT64),
    "scale": (*FLOATS, INT32, INT64),
}


def _missing() -> str | None:
    return None if importlib.util.find_spec("paddle") else "needs Paddle: pip install paddlepaddle"


def _on_cpu(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arrays: Any, **attrs: Any) -> Any:
        import paddle

        from .paddle_arrays import PaddleDevice

        with_attrs = functools.partial(kernel, **attrs)
        return Crossing(with_attrs, PaddleDevice(paddle.CPUPlace()))(*arrays)

    return call


for _op in paddle_kernels.OPERATORS:
    _variants = [Variant("cpu", "paddle", dtype) for dtype in _DTYPES.get(_op, _WIDE_FLOATS)]
    paddle_kernels.register(_op, _variants, wrap=_on_cpu, missing=_missing)
