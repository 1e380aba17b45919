"""Calls a torch.nn.Module with parameters and buffers of our choosing, and leaves it unchanged."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch

from optest.model.trees import leaves


def state_of(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    return dict(module.named_parameters()), dict(module.named_buffers())


def is_substitutable(module: Any) -> bool:
    """False if some use of its tensors would keep to the originals, whatever a copy held.

    That is so in TorchScript, under torch.compile, and for a tensor in a closure or a tuple.
    """
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        return False
    own = {id(x) for x in (*module.modules(), *module.parameters(), *module.buffers())}
    attributes = [value for each in module.modules() for value in vars(each).values()]
    pending = [
        x for value in attributes if not isinstance(value, MethodType) for x in _pinned(value)
    ]
    seen: set[int] = set()
    while pending:
        if id(value := pending.pop()) in own:
            return False
        if id(value) not in seen:
            seen.add(id(value))
            pending += _pinned(value)
    return True


def _pinned(value: Any) -> list[Any]:
    """What the value holds in a way that cannot be changed."""
    if isinstance(value, FunctionType):
        return list(inspect.getclosurevars(value).nonlocals.values())
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__self__]
    return list(value) if isinstance(value, tuple) else []


class ConstantModule:
    """A module that is called as it is. Its buffers are put back after each call."""

    def __init__(self, module: Any, *, as_reference: bool) -> None:
        self._module = copy.deepcopy(module).double() if as_reference else module

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        saved = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        try:
            return self._module(*inputs, **keywords)
        finally:
            for buffer, values in saved:
                buffer.data.copy_(values)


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
    """One copy serves while the state stays the same, so what it caches by input is tested.

    Other state gets a new copy, since a module may derive tables from its weights at its first
    call. The keyword `state_keyword` holds tensors by name, and `names` says which of the module's
    own each stands for.
    """

    def __init__(self, module: Any, state_keyword: str, names: Mapping[str, str]) -> None:
        self._original, self._keyword, self._names = module, state_keyword, names
        self._state: list[Any] | None = None  # with which the copy was first called

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        state = keywords.pop(self._keyword, {})
        if self._state is None or not all(map(torch.equal, self._state, state.values())):
            self._state = [tensor.detach().clone() for tensor in state.values()]
            self._module = copied(self._original, _unshared)
            self._homes = _homes(self._module, self._names)
        return _run(self._module, self._homes, state, inputs, keywords)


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


Home = tuple[Any, Any]  # a submodule's parameters, buffers or list, and a key in that


def _homes(module: Any, names: Mapping[str, str]) -> dict[str, list[Home]]:
    """Where each named tensor is kept. A tied weight is kept in several places."""
    tables = [table for each in module.modules() for table in (each._parameters, each._buffers)]
    tables += [x for each in module.modules() for x in vars(each).values() if type(x) is list]
    homes: dict[int, list[Home]] = {}
    for table in tables:
        for key, tensor in enumerate(table) if isinstance(table, list) else table.items():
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
        # To replace a buffer is an update too. One of another shape is a cache that has grown.
        if table[key] is not tensor and table[key].shape == tensor.shape:
            tensor.detach().copy_(table[key].detach())
    return returned
