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
_CONSTANTS = "stayed constants, and were not probed"


@dataclass(frozen=True)
class Functions:
    kernel: Function
    reference: Function
    state: Mapping[str, Any] = field(default_factory=dict)  # the tensors that both take, by name
    unsaved: frozenset[str] = frozenset()  # the buffers among them that no checkpoint holds
    notes: tuple[str, ...] = ()  # on how they were paired


def as_functions(kernel: Function, reference: Function) -> Functions:
    """Where both are modules, the kernel's parameters and buffers become inputs of both."""
    forward: Any = kernel.function if isinstance(kernel, Autograd) else kernel
    if not (_is_module(forward) or _is_module(reference)):
        return Functions(kernel, reference)
    from optest.running import modules

    sides = [x for x in (forward, reference) if _is_module(x)]
    pairs: dict[str, str] = {}
    if len(sides) == 2 and all(map(modules.is_substitutable, sides)):
        pairs, notes = _paired(*map(modules.state_of, sides))
    else:
        why = "only one side is a module" if len(sides) < 2 else "one is compiled, or captures them"
        has_state = any(any(modules.state_of(side)) for side in sides)
        notes = [f"The parameters and buffers {_CONSTANTS}: {why}"] * has_state
    state, unsaved = {}, set[str]()
    if _is_module(forward):
        tensors = dict(forward.named_parameters()) | dict(forward.named_buffers())
        unsaved = pairs.keys() - forward.state_dict().keys()
        buffers = pairs.keys() & dict(forward.named_buffers())
        unequal = sorted(k for k in buffers if not _equal(tensors[k], reference, pairs[k]))
        # A constant is part of the algorithm, so to share a wrong one would hide the fault.
        own = [k for k in unequal if k in unsaved or _is_table(tensors[k])]
        pairs = {k: v for k, v in pairs.items() if k not in own}
        if own:
            notes.append(f"The constant buffers {own} differ, so each module kept its own")
        if shared := [k for k in unequal if k not in own]:
            notes.append(f"The buffers {shared} differ, and both modules got the kernel's")
        state = {_PREFIX + name: tensors[name] for name in pairs}
        if modules.is_substitutable(forward):
            forward = modules.KernelModule(forward, STATE_KEYWORD, {_PREFIX + x: x for x in pairs})
        else:
            forward = modules.ConstantModule(forward, as_reference=False)
        kernel = Autograd(forward) if isinstance(kernel, Autograd) else forward
    if _is_module(reference) and modules.is_substitutable(reference):
        names = {_PREFIX + name: other for name, other in pairs.items()}
        reference = modules.ReferenceModule(reference, STATE_KEYWORD, names)
    elif _is_module(reference):
        reference = modules.ConstantModule(reference, as_reference=True)
    return Functions(
        kernel, reference, state, frozenset(_PREFIX + name for name in unsaved), tuple(notes)
    )


def with_roles(
    functions: Functions, inputs: Sequence[Any], keywords: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Any]:
    """The state in wrappers. One call of the reference shows which tensors it updates.

    A saved buffer of floats may be updated on other data, as a running maximum is.
    """
    if not functions.state:
        return {}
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
        is_parameter = isinstance(tensor, sys.modules["torch"].nn.Parameter)
        if not np.array_equal(old, new, equal_nan=True):
            state[name] = InOut(tensor)
        elif (
            name in functions.unsaved
            or not tensor.is_floating_point()
            or (guesses.is_mask(old) and old.any() and not is_parameter)
        ):
            state[name] = Fixed(tensor)
        else:
            state[name] = tensor if is_parameter else InOut(tensor)
    return state


def _is_table(buffer: Any) -> bool:
    """Whether it is a mask, or integers other than a counter."""
    if not buffer.is_floating_point():
        return bool(buffer.dim())
    values = buffer.detach().double().cpu().numpy()
    return guesses.is_mask(values) and values.min() != values.max()


def _equal(tensor: Any, module: Any, name: str) -> bool:
    return bool(tensor.double().cpu().equal(module.get_buffer(name).double().cpu()))


def _is_module(function: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(function, torch.nn.Module)


State = tuple[dict[str, Any], dict[str, Any]]  # parameters and buffers, by name


def _paired(ours: State, theirs: State) -> tuple[dict[str, str], list[str]]:
    """The reference's name for each of the kernel's tensors, and notes on what is not as usual."""
    pairs: dict[str, str] = {}
    notes = []
    for kind, mine, other in zip(("parameters", "buffers"), ours, theirs, strict=True):
        named = [name for name, x in mine.items() if name in other and other[name].shape == x.shape]
        pairs |= {name: name for name in named}
        rest, other_rest = ([name for name in each if name not in named] for each in (mine, other))
        if not (rest or other_rest):
            continue
        if [mine[name].shape for name in rest] == [other[name].shape for name in other_rest]:
            pairs |= zip(rest, other_rest, strict=True)
            renamed = ", ".join(f"{name} with {pairs[name]}" for name in rest)
            notes.append(f"The {kind} were paired by order: {renamed}")
        else:
            notes.append(
                f"The {kind} {rest} and {other_rest} cannot be paired, so they {_CONSTANTS}"
            )
    return pairs, notes
