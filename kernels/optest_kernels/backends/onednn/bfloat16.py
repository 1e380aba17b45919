"""oneDNN reads bfloat16 only on a CPU with AVX-512. Elsewhere it is handed a float32 copy."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ...core import registry
from ...core.contract import Contract
from ...core.dtypes import BFLOAT16, FLOAT32, DType
from ...core.errors import UnsupportedError
from .constants import Algorithm, Prop
from .layout import Tensor
from .library import missing
from .primitives import primitive

F = TypeVar("F", bound=Callable[..., Any])


@functools.cache
def reads(dtype: DType) -> bool:
    """Whether oneDNN has kernels for this dtype on this CPU."""
    data = Tensor.dense((1, 1), dtype=dtype)
    try:
        primitive("softmax_forward", Prop.INFERENCE, Algorithm.SOFTMAX, data, data, 1)
    except UnsupportedError:
        return False
    return True


def kernel(op: str, *, flushes: bool = False, **properties: Any) -> Callable[[F], F]:
    """Registers for float32 and bfloat16. oneDNN's own bfloat16 arithmetic `flushes` subnormals."""

    def register(function: F) -> F:
        for dtype in FLOAT32, BFLOAT16:
            contract = Contract(subnormals="flush" if flushes and dtype == BFLOAT16 else "keep")
            variant: dict[str, Any] = {
                "library": "onednn",
                "missing": missing,
                "contract": contract,
            }
            registry.kernel(op, dtypes=[dtype], **variant, **properties)(function)
        return function

    return register
