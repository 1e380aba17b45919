"""torch's switches for a lower precision on a GPU, which by themselves leave CPU tensors alone."""

import contextlib
from typing import Any
from unittest import mock

import torch

# By name, the place of the first operand that is multiplied. An addend before it keeps its bits.
_PRODUCTS = {"matmul": 0, "mm": 0, "bmm": 0, "linear": 0, "einsum": 0, "addmm": 1, "baddbmm": 1}
_DROPPED_BITS = 13  # TF32 keeps 10 of float32's 23


def autocast_on_the_cpu() -> contextlib.AbstractContextManager[Any]:
    real = torch.autocast.__init__

    def initialise(
        self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        real(self, device_type, dtype, *args, **kwargs)

    return mock.patch.object(torch.autocast, "__init__", initialise)


def as_multiplied(name: str, args: Any) -> Any:
    """The arguments of a call on the device, rounded if it is a product and TF32 is on."""
    if name not in _PRODUCTS or getattr(torch.backends.cuda.matmul, "fp32_precision", "") != "tf32":
        return args
    return [_in_tf32(x) if at >= _PRODUCTS[name] else x for at, x in enumerate(args)]


def _in_tf32(x: Any) -> Any:
    if not (isinstance(x, torch.Tensor) and x.dtype == torch.float32 and x.dim() > 1):
        return x
    bits = x.detach().view(torch.int32) + (1 << _DROPPED_BITS - 1)
    rounded = (bits >> _DROPPED_BITS << _DROPPED_BITS).view(torch.float32)
    return x + (rounded - x.detach()).nan_to_num(0, 0, 0)  # so that gradients pass through
