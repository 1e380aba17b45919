"""Makes functions of a kernel and a reference that are torch modules."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optest.model import guesses
from optest.model.case import Function
from optest.model.rounding import widen
from optest.model.wrappers import Fixed, InOut
from optest.running.autograd import Autograd
from optest.running.calling import FlatReference

from .signature import STATE_KEYWORD, Signature

_PREFIX = "module."  # before the name of a parameter or a buffer, to tell it from a keyword


@dataclass(frozen=True)
class Functions:
    kernel: Function
    reference: Function
    state: Mapping[str, Any] = field(default_factory=dict)  # the tensors that both take, by name
    notes: tuple[str, ...] = ()  # on how they were paired


def as_functions(kernel: Function, reference: Function) -> Functions:
    """Where both are modules, the kernel's parameters and buffers become inputs of both."""
    forward = kernel.function if isinstance(kernel, Autograd) else kernel
    if not (_is_module(forward) or _is_module(reference)):
        return Functions(kernel, reference)
    from optest.running.modules import KernelModule, ReferenceModule, state_of

    ours, theirs = (state_of(x) if _is_module(x) else None for x in (forward, reference))
    pairs, how = _paired(ours, theirs)
    if _is_module(forward):
        forward = KernelModule(forward, STATE_KEYWORD, {_PREFIX + name: name for name in pairs})
        kernel = Autograd(forward) if isinstance(kernel, Autograd) else forward
    if _is_module(reference):
        names = {_PREFIX + name: other for name, other in pairs.items()}
        reference = ReferenceModule(reference, STATE_KEYWORD, names)
    tensors = {**ours[0], **ours[1]} if ours else {}
    state = {_PREFIX + name: tensors[name] for name in sorted(pairs)}
    return Functions(kernel, reference, state, (how,) if how else ())


def with_roles(
    functions: Functions, inputs: Sequence[Any], keywords: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    """The state in wrappers. One call of the reference shows which buffers it updates."""
    if all(tensor.requires_grad for tensor in functions.state.values()):
        return dict(functions.state)
    signature = Signature(inputs, keywords, names, state=functions.state)
    first = len(signature.inputs) - len(functions.state)
    before = after = tuple(map(widen, signature.inputs[first:]))
    flat = FlatReference(
        functions.reference, signature.template, tuple(range(first, len(signature.inputs)))
    )
    scalars = {scalar.name: scalar.value for scalar in signature.scalars}
    with contextlib.suppress(Exception):  # the engine reports a reference that raises
        after = signature.bridge.reference(flat)(*map(widen, signature.inputs), **scalars)[
            -len(before) :
        ]
    state: dict[str, Any] = {}
    for (name, tensor), old, new in zip(functions.state.items(), before, after, strict=True):
        if not np.array_equal(old, new, equal_nan=True):
            state[name] = InOut(tensor)
        else:
            is_table = not tensor.is_floating_point() or guesses.is_mask(old)
            state[name] = Fixed(tensor) if is_table and not tensor.requires_grad else tensor
    return state


def _is_module(function: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(function, torch.nn.Module)


State = tuple[dict[str, Any], dict[str, Any]]  # parameters and buffers, by name


def _paired(ours: State | None, theirs: State | None) -> tuple[dict[str, str], str | None]:
    """The reference's name for each of the kernel's tensors, and a note unless all is as usual."""
    constants = "The module's parameters and buffers stayed constants, and were not probed:"
    if ours is None or theirs is None:
        has_state = any(ours or theirs or ())
        return {}, f"{constants} only one side is a module" if has_state else None
    pairs: dict[str, str] = {}
    by_order = False
    for kind, mine, other in zip(("parameters", "buffers"), ours, theirs, strict=True):
        shapes, other_shapes = ({k: x.shape for k, x in each.items()} for each in (mine, other))
        # A kernel may keep further buffers, such as a workspace.
        if shapes == other_shapes or (kind == "buffers" and other_shapes.items() <= shapes.items()):
            pairs |= {name: name for name in other}
        elif list(shapes.values()) == list(other_shapes.values()):
            pairs, by_order = pairs | dict(zip(mine, other, strict=True)), True
        else:
            return {}, f"{constants} the {kind} {list(mine)} and {list(other)} cannot be paired"
    renamed = ", ".join(f"{name} with {other}" for name, other in pairs.items() if name != other)
    return pairs, f"The modules' tensors were paired by order: {renamed}" if by_order else None
