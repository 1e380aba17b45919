"""sum as the gradient of a feature map that four branches read, for a batch of 8."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...peers import onnx_call, to_torch
from .cases import in_slots


def _torch(*x: Array) -> Callable[[], Any]:
    """torch has no such operator, and its chain rounds 16-bit data at every step."""
    first, second, *others = map(to_torch, x)
    return lambda: functools.reduce(lambda total, term: total.add_(term), others, first + second)


def _onnx(*x: Array) -> Callable[[], Any]:
    return onnx_call("Sum", x)


def sum() -> Iterator[Workload]:
    case = Case("4 of 8x512x28x28", in_slots(*[(8, 512, 28, 28)] * 4))
    yield Workload(case, {"torch": _torch, "onnxruntime": _onnx}, (FLOAT32, FLOAT16, BFLOAT16))
