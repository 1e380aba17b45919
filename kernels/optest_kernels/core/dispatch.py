"""Chooses the variant for a call and runs it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypedDict

import numpy as np

from . import cuda_replay, registry, shortcuts
from .attributes import flag
from .call import Call, prepare, spec_of
from .dtypes import Array, Spec, is_floating
from .errors import UnsupportedError
from .execution import deliver, execute, narrowed, validate_out
from .kernel import Kernel, Packed, Variant
from .op import Op
from .place import Place


class Options(TypedDict, total=False):
    """The keywords that every operator takes beside its attributes."""

    out: Any
    place: str | None
    library: str | None
    use_cudnn: bool
    use_mkldnn: bool
    use_onednn: bool
    wrt: str | Sequence[str] | None  # of a gradient function alone


class Invocation(NamedTuple):
    """What an observer is told before a kernel runs."""

    call: Call
    inputs: Sequence[Array | None]
    grad_out: tuple[Array, ...] | None


# Called before the kernel, since it may overwrite an input; returns what to call with the result.
Observer = Callable[[Invocation], Callable[[Variant, tuple[Array, ...]], None]]
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)

PREFERENCE_FLAGS = {"use_cudnn": "cudnn", "use_mkldnn": "onednn", "use_onednn": "onednn"}
FORWARD: Any = object()  # in place of grad_out


def run(
    op: Op,
    inputs: Sequence[Array | None],
    attrs: Mapping[str, Any],
    grad_out: Any = FORWARD,
    out: Any = None,
    place: str | None = None,
    library: str | None = None,
    preferred: tuple[str, ...] = (),
    wrt: tuple[str, ...] | None = None,
) -> tuple[Array, ...]:
    """The operator's outputs, or with `grad_out` the gradients of the slots `wrt`, or of all.

    `library` is strict.
    """
    operands = inputs if grad_out is FORWARD else (grad_out, *inputs)
    watch = observer.get()
    choice = op, grad_out is FORWARD, place, library, preferred, wrt
    key = None if watch else shortcuts.key_of(choice, operands, out, attrs)
    try:
        shortcut = shortcuts.known.get(key)
    except TypeError:  # an option is unhashable, which the full path explains
        key = shortcut = None
    if shortcut is not None:
        try:
            if results := shortcut.take(operands, out):
                return results
        except UnsupportedError:
            pass  # it refuses this data; the full path falls back or raises
    on_gpu = None if watch or key else cuda_replay.identify(choice, operands, out, attrs)
    if on_gpu and (results := on_gpu.replay()):
        return results

    call = prepare(op, inputs, attrs)
    seeds = None if grad_out is FORWARD else _validate_grad_out(call, grad_out)
    specs = result_specs(call, backward=seeds is not None)
    picks = None if wrt is None else _pick_gradients(call, wrt)
    wanted = [specs[i] for i in picks] if specs and picks else specs
    outs = None if out is None else validate_out(op, out, wanted)
    where = _locate(op, [*inputs, *(seeds or ()), *(outs or ())], place)
    if watch and picks:  # an observer judges every gradient
        every = run(op, inputs, attrs, grad_out, place=place, library=library, preferred=preferred)
        return deliver(_locate(op, every, None), tuple(every[i] for i in picks), outs)
    finish = watch(Invocation(call, inputs, seeds)) if watch else None
    candidates = _candidates(call, where, library, preferred)
    launch = on_gpu.execute if on_gpu else execute
    # What a kernel calls in turn is its own business.
    with observed_by(None) if watch else contextlib.nullcontext():
        for variant in candidates:
            try:
                kernel = _available_kernel(call, variant, where, seeds is not None)
                if specs and picks:
                    kernel = narrowed(call, kernel, where, specs, picks)
                arrays = launch(call, kernel, where, inputs, seeds, wanted, outs)
                break
            except UnsupportedError:
                key = None  # the refusal may depend on the data
                if variant is candidates[-1]:
                    raise
    if finish:
        finish(variant, arrays)
    if key and where.name == "cpu":
        shortcuts.remember(key, attrs, call, kernel, operands, arrays)
    return arrays


def repeater(
    op: Op, inputs: Sequence[Array | None], attrs: Mapping[str, Any], out: Array
) -> Callable[[], Any]:
    """Runs a forward call on the CPU's default library, and returns a function that does so again.

    That may skip dispatch, and with it any observer. Only the arrays' values may change meanwhile.
    """
    whole = functools.partial(run, op, inputs, attrs, out=out)
    whole()
    key = shortcuts.key_of((op, True, None, None, (), None), inputs, out, attrs)
    shortcut = shortcuts.known.get(key)
    if shortcut is None or shortcut.checked or not shortcut.may_write(inputs, out):
        return whole
    return functools.partial(shortcut.function, *inputs, out)


def _candidates(
    call: Call, where: Place, library: str | None, preferred: Sequence[str]
) -> list[Variant]:
    """The variants to try, best first."""
    if library is not None:
        if not isinstance(library, str):
            raise TypeError(f"{call.op.name}: library must be a name like 'plain', not {library!r}")
        return [Variant(where.name, library, call.dtype)]
    hopes = [Variant(where.name, name, call.dtype) for name in preferred]
    default = Variant(where.name, call.op.default_library.get(where.name, "plain"), call.dtype)
    return [*(variant for variant in hopes if registry.find_kernel(call.op, variant)), default]


@contextlib.contextmanager
def observed_by(watch: Observer | None) -> Iterator[None]:
    token = observer.set(watch)
    try:
        yield
    finally:
        observer.reset(token)


def preferred_libraries(op: Op, keywords: dict[str, Any]) -> tuple[str, ...]:
    """Take the use_* flags out of `keywords`; the libraries they ask for, best first."""
    libraries: tuple[str, ...] = ()
    for name, library in PREFERENCE_FLAGS.items():
        if name in keywords:
            value = keywords.pop(name)
            try:
                libraries += (library,) * flag(value)
            except TypeError as error:
                raise TypeError(f"{op.name}: {name}={value!r}: {error}") from None
    return libraries


def result_specs(call: Call, *, backward: bool) -> tuple[Spec, ...] | None:
    """Shapes and dtypes of the results; None for the outputs of a user's operator."""
    if backward:
        wanted = call.op.differentiable_inputs(call.specs)
        return tuple(spec for i, spec in enumerate(call.specs) if spec and i in wanted)
    return call.plan.outputs if call.plan else None


def _pick_gradients(call: Call, wrt: tuple[str, ...]) -> list[int]:
    """Where the gradients of these slots stand among all the gradients."""
    op = call.op
    slots = [op.inputs[position] for position in op.differentiable_inputs(call.specs)]
    if not wrt or not all(slot in slots and wrt.count(slot) == 1 for slot in wrt):
        raise ValueError(
            f"{op.name}: wrt={list(wrt)!r:.200}: it must name one or more of the slots"
            f" {', '.join(slots)}, each once"
        )
    return [slots.index(slot) for slot in wrt]


def _available_kernel(call: Call, variant: Variant, where: Place, backward: bool) -> Kernel:
    kernel: Kernel | None = call.chosen.get((variant, backward))
    if kernel is None:
        reason = registry.why_unavailable(call.op, variant, backward=backward)
        kernel = registry.find_kernel(call.op, variant, backward=backward)
        if kernel is None or reason:
            raise UnsupportedError(reason)
        call.chosen[variant, backward] = kernel
    elif reason := where.missing():  # a device can be lost after it has worked
        raise UnsupportedError(reason)
    return kernel


def _validate_grad_out(call: Call, grad_out: Any) -> tuple[Array, ...]:
    op, positions = call.op, call.op.differentiable_outputs
    seeds = tuple(grad_out) if isinstance(grad_out, tuple) else (grad_out,)
    if len(seeds) != len(positions):
        names = ", ".join(op.outputs[position] for position in positions)
        raise TypeError(f"{op.name}: grad_out must hold one array for each of {names}")
    if not op.differentiable_inputs(call.specs):
        raise UnsupportedError(f"{op.name}: no input of dtype {call.dtype} has a gradient")
    for position, seed in zip(positions, seeds, strict=True):
        given = spec_of(op, "grad_out", seed)
        expected = call.plan.outputs[position] if call.plan else given
        if not is_floating(expected.dtype):
            raise UnsupportedError(
                f"{op.name}: an output of dtype {expected.dtype} has no gradient"
            )
        if given != expected:
            raise ValueError(
                f"{op.name}: grad_out is {given.dtype} of shape {given.shape}, but"
                f" {op.outputs[position]} is {expected.dtype} of shape {expected.shape}"
            )
    return seeds


def _locate(op: Op, operands: Sequence[Array | None], requested: str | None) -> Place:
    """The place to run on: the requested one, or else the one that holds the operands."""
    homes = set()
    for operand in operands:
        array = operand.array if type(operand) is Packed else operand
        if array is not None:
            home = None if isinstance(array, np.ndarray | np.generic) else registry.place_of(array)
            homes.add(home.name if home else "cpu")
    if len(homes) > 1:
        raise TypeError(
            f"{op.name}: the operands mix NumPy and device arrays, on"
            f" {' and '.join(sorted(homes))}; copy them all to one place"
        )
    (name,) = homes
    if requested is None:
        return registry.place(name)
    if not isinstance(requested, str):
        raise TypeError(f"{op.name}: place must be a name such as 'cuda', not {requested!r}")
    if name not in ("cpu", requested):
        raise ValueError(f"{op.name}: place={requested!r}, but the operands are on {name}")
    return registry.place(requested)
