"""What the stand-in for torch's C++ API asks of torch itself. include/optest_torch.h calls it."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import tensors
from .runtime import RUNTIME

# C++ takes these by position, after so many others; Python only by name.
_KEYWORD_ONLY = {
    "add": (2, ["alpha"]),
    "sub": (2, ["alpha"]),
    "div": (2, ["rounding_mode"]),
    "addmm": (3, ["beta", "alpha"]),
    "baddbmm": (3, ["beta", "alpha"]),
    "gelu": (1, ["approximate"]),
}
_TAKE_SIZES = ("empty", "zeros", "ones", "full", "rand", "randn", "view", "reshape")
_PLAIN_ATEN = ("slice", "norm")  # Python has no such function, or one with other parameters


def named(name: str) -> Any:
    return getattr(torch, name)


def options(dtype: Any, device: str | None, requires_grad: bool | None) -> dict[str, Any]:
    given = {"dtype": dtype, "device": device, "requires_grad": requires_grad}
    return {name: value for name, value in given.items() if value is not None}


def as_tensor(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"the extension needs a tensor, but got {type(value).__name__}")
    return value


def address(tensor: Any) -> int:
    if tensor is None:
        raise RuntimeError("data_ptr() was called on an undefined tensor")
    return RUNTIME.lend(tensors.span(tensor)) if tensor.numel() else 0


def apply(name: str, tensor: Any, given: Sequence[Any]) -> Any:
    """A function of torch's or, given a tensor, its method or property, with C++'s arguments."""
    args = [] if tensor is None else [tensor]
    kwargs: dict[str, Any] = {}
    for value in given:
        if isinstance(value, dict):
            kwargs |= value
        elif isinstance(value, torch.dtype | torch.memory_format):
            kwargs[type(value).__name__] = value
        elif value is ...:  # C++'s `{}`
            args.append([] if name.removeprefix("new_") in _TAKE_SIZES else None)
        else:
            args.append(value)
    count, keywords = _KEYWORD_ONLY.get(name.rstrip("_"), (len(args), []))
    kwargs |= dict(zip(keywords, args[count:], strict=False))
    if name in _PLAIN_ATEN:
        return getattr(torch.ops.aten, name)(*args, **kwargs)
    if tensor is None:
        function = getattr(torch, name, None) or getattr(torch.nn.functional, name)
        return function(*args[:count], **kwargs)
    member = getattr(tensor, name)
    return member(*args[1:count], **kwargs) if callable(member) else member
