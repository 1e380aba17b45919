"""scale at the size of a feature map."""

from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import FLOAT16, FLOAT32, Array
from ...peers import to_torch


def _torch(x: Array, *, scale: float, bias: float, **_: Any) -> Callable[[], Any]:
    source = to_torch(x)
    addend = source.new_tensor(bias)
    return lambda: addend.add(source, alpha=scale)  # one pass, as ours is


def scale() -> Iterator[Workload]:
    case = Case("8x512x28x28", {"X": (8, 512, 28, 28)}, {"scale": 0.3, "bias": 1.5})
    yield Workload(case, {"torch": _torch}, (FLOAT32, FLOAT16))
