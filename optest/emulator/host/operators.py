"""What the stand-in for torch's C++ API asks of torch itself. torch.cpp calls it."""

from typing import Any

import torch

from .. import tensors
from .runtime import RUNTIME
from .torch_device import is_on_host

# The emulated device poisons or moves what these give, and knows them by Python's names.
_FUNCTIONS = ("empty", "empty_like", "empty_strided", "tensor")
_METHODS = ("to", "type_as", "new_empty", "new_empty_strided")
# Host code asks these often, and they are many times quicker without the emulated device.
_QUERIES = ("size", "stride", "dim", "numel")


def named(name: str) -> Any:
    return getattr(torch, name)


def address(tensor: Any) -> int:
    if tensor is None:
        raise RuntimeError("data_ptr() was called on an undefined tensor")
    with torch._C.DisableTorchFunction():
        if not tensor.numel():
            return 0
        if tensor.is_meta:
            return id(tensor) << 8  # aligned and distinct, for host code that checks as much
        # A kernel that is given a CPU tensor's address cannot reach it, as on a GPU.
        return int(tensor.data_ptr()) if is_on_host(tensor) else RUNTIME.lend(tensors.span(tensor))


def member(tensor: Any, name: str, *args: Any) -> Any:
    if name in _QUERIES:
        with torch._C.DisableTorchFunction():
            return getattr(tensor, name)(*args)
    found = getattr(tensor, name)
    if args and isinstance(args[0], torch.memory_format):
        return found(memory_format=args[0])
    return found(*args) if callable(found) else found


def aten(overload: str, arguments: dict[str, Any]) -> Any:
    """C++ gives every argument, under the name that the operator's schema has for it."""
    name, _, variant = overload.partition(".")
    requires_grad = False
    if "options" in arguments:
        arguments["dtype"], arguments["device"], requires_grad = arguments.pop("options")
    if name in _FUNCTIONS + _METHODS:
        first = [arguments.pop(key) for key in ("self", "other") if key in arguments]
        given = {key: value for key, value in arguments.items() if value is not None}
        result = getattr(torch if name in _FUNCTIONS else torch.Tensor, name)(*first, **given)
    else:
        result = getattr(getattr(torch.ops.aten, name), variant or "default")(**arguments)
    return result.requires_grad_() if requires_grad else result
