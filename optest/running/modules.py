"""Calls a torch.nn.Module with parameters and buffers of our choosing, and leaves it unchanged."""

import copy
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import torch

from optest.model.trees import leaves


def state_of(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its parameters, and the buffers that it saves. Other buffers are constants by convention."""
    saved = module.state_dict(keep_vars=True)
    return dict(module.named_parameters()), {k: v for k, v in module.named_buffers() if k in saved}


def copied(value: Any, convert: Callable[[Any], Any], copies: dict[int, Any] | None = None) -> Any:
    """A module of the same structure, with each tensor converted. What is tied stays tied.

    It is no deep copy, which fails on a module that holds a compiled extension.
    """
    copies = {} if copies is None else copies  # by the original's identity
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, torch.Tensor):
        return copies.setdefault(id(value), convert(value))
    if isinstance(value, torch.nn.Module):
        module = copies[id(value)] = object.__new__(type(value))
        vars(module).update(copied(vars(value), convert, copies))
        return module
    if isinstance(value, dict):
        items = copy.copy(value)
        items.update({key: copied(item, convert, copies) for key, item in value.items()})
        return items
    if type(value) in (list, tuple, set):
        return type(value)(copied(item, convert, copies) for item in value)
    if isinstance(value, MethodType) and id(value.__self__) in copies:  # a patched `forward`
        return MethodType(value.__func__, copies[id(value.__self__)])
    return value


def _unshared(tensor: Any) -> Any:
    clone = tensor.detach().clone()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(clone, tensor.requires_grad) if is_parameter else clone


class KernelModule:
    """One copy serves every call, so that whatever the module caches is put to the test.

    The keyword `state_keyword` holds tensors by name, and `names` says which of the module's own
    each stands for.
    """

    def __init__(self, module: Any, state_keyword: str, names: Mapping[str, str]) -> None:
        self._module, self._keyword = copied(module, _unshared), state_keyword
        self._homes = _homes(self._module, names)

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _run(self._module, self._homes, keywords.pop(self._keyword, {}), inputs, keywords)


class ReferenceModule:
    """Each call has a new copy in float64, so that it is a pure function."""

    def __init__(self, module: Any, state_keyword: str, names: Mapping[str, str]) -> None:
        def widened(tensor: Any) -> Any:
            return tensor.detach().to(
                torch.float64 if tensor.is_floating_point() else None, copy=True
            )

        self._module, self._keyword, self._names = copied(module, widened), state_keyword, names
        self._constant = {id(x) for x in self._module.parameters()}

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        state = keywords.pop(self._keyword, {})
        arguments = (x for _, x in leaves((inputs, keywords), "an input"))
        devices = [x.device for x in arguments if isinstance(x, torch.Tensor)]
        device = min(devices, key=lambda each: each.type == "cpu", default=None)
        module = copied(self._module, lambda x: x.to(device, copy=id(x) not in self._constant))
        return _run(module, _homes(module, self._names), state, inputs, keywords)


Home = tuple[dict[str, Any], str]  # a submodule's table of parameters or buffers, and a key in it


def _homes(module: Any, names: Mapping[str, str]) -> dict[str, list[Home]]:
    """Where each named tensor is kept. A tied weight is kept in several places."""
    tables = [table for each in module.modules() for table in (each._parameters, each._buffers)]
    homes: dict[int, list[Home]] = {}
    for table in tables:
        for key, tensor in table.items():
            homes.setdefault(id(tensor), []).append((table, key))
    own = {}
    for prefix, each in module.named_modules():
        for key, tensor in (each._parameters | each._buffers).items():
            own[f"{prefix}.{key}".lstrip(".")] = homes[id(tensor)]
    return {name: own[theirs] for name, theirs in names.items()}


def _run(
    module: Any,
    homes: Mapping[str, list[Home]],
    state: Mapping[str, Any],
    inputs: tuple[Any, ...],
    keywords: Mapping[str, Any],
) -> Any:
    for name, tensor in state.items():
        for table, key in homes[name]:
            table[key] = tensor
    returned = module(*inputs, **keywords)
    for name, tensor in state.items():
        table, key = homes[name][0]
        if table[key] is not tensor:  # the module replaced a buffer, which is an update too
            tensor.detach().copy_(table[key].detach())
    return returned
