"""Hands a kernel the buffers that its calling convention promises, and delivers its results."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import registry
from .call import Call, spec_of
from .dtypes import Array, Spec
from .kernel import Kernel, Packed
from .op import Op, Plan
from .place import Place


def validate_out(op: Op, out: Any, specs: Sequence[Spec] | None) -> tuple[Array, ...]:
    outs = tuple(out) if isinstance(out, tuple) else (out,)
    if specs is not None and len(outs) != len(specs):
        raise ValueError(f"{op.name}: out must hold {len(specs)} array(s), not {len(outs)}")
    for index, array in enumerate(outs):
        given = spec_of(op, "out", array)
        if isinstance(array, np.generic | Packed):
            raise TypeError(f"{op.name}: out must be an array, not {type(array).__name__}")
        if specs is not None and given != specs[index]:
            raise ValueError(
                f"{op.name}: out is {given.dtype} of shape {given.shape}, but the result is"
                f" {specs[index].dtype} of shape {specs[index].shape}"
            )
        _require_writable(op, array, outs[:index])
    return outs


def _require_writable(op: Op, array: Array, others: Sequence[Array]) -> None:
    if not hasattr(array, "flags"):  # a place's own type, whose layout we cannot see
        return
    if not array.flags.c_contiguous:
        reach = array.itemsize
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if size > 1 and stride < reach:
                raise ValueError(f"{op.name}: out overlaps itself, with strides {array.strides}")
            reach += stride * (size - 1)
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError(f"{op.name}: out is read-only")
    if any(type(other) is type(array) and _share_memory(array, other) for other in others):
        raise ValueError(f"{op.name}: the arrays in out overlap one another")


def _share_memory(first: Array, second: Array) -> bool:
    # CuPy's exact test sorts every element's address and waits for the stream, so bounds go first.
    home = None if isinstance(first, np.ndarray) else registry.place_of(first)
    return (home is None or home.overlap(first, second)) and bool(np.shares_memory(first, second))


def execute(
    call: Call,
    kernel: Kernel,
    place: Place,
    inputs: Sequence[Array | None],
    grad_out: tuple[Array, ...] | None,
    specs: Sequence[Spec] | None,
    outs: tuple[Array, ...] | None,
) -> tuple[Array, ...]:
    operands = [*(grad_out or ()), *inputs]
    if not kernel.takes_packed:
        operands = [x.array if type(x) is Packed else x for x in operands]
    launch = _run_planned if kernel.planned else _run_unplanned
    arrays = [x.array if type(x) is Packed else x for x in operands]
    present = [x for x in (*arrays, *(outs or ())) if x is not None]
    if place.name == "cpu" or place.owns(present[0]):
        with place.activate(present):
            check_values(call, arrays)
            return launch(call, kernel, place, operands, specs, outs)
    # NumPy arrays sent to another place come back as NumPy arrays.
    check_values(call, arrays)
    sent = [None if x is None else place.to_device(np.asarray(x)) for x in arrays]
    results = tuple(map(place.to_host, launch(call, kernel, place, sent, specs, None)))
    if outs is None:
        return results
    for result, out in zip(results, outs, strict=True):
        out[...] = result
    return outs


def narrowed(
    call: Call, kernel: Kernel, place: Place, specs: Sequence[Spec], picks: Sequence[int]
) -> Kernel:
    """A backward kernel whose results are only the gradients numbered in `picks`."""

    def function(plan: Plan, *arrays: Array) -> None:
        operands, gradients = (
            arrays[: -len(picks)],
            [
                None if kernel.skips_gradients or i in picks else place.empty(*spec)
                for i, spec in enumerate(specs)
            ],
        )
        for i, gradient in zip(picks, arrays[-len(picks) :], strict=True):
            gradients[i] = gradient
        if kernel.planned:
            kernel.function(plan, *operands, *gradients)
        else:
            _run_unplanned(call, kernel, place, list(operands), specs, tuple(gradients))

    return dataclasses.replace(kernel, function=function, planned=True)


def check_values(call: Call, operands: Sequence[Array | None]) -> None:
    op = call.op
    if op.check_values:
        try:
            op.check_values(call.plan, *operands[-len(op.inputs) :])
        except ValueError as error:
            raise ValueError(f"{op.name}: {error}") from None


def _run_planned(
    call: Call,
    kernel: Kernel,
    place: Place,
    operands: list[Array | None],
    specs: Sequence[Spec] | None,
    outs: tuple[Array, ...] | None,
) -> tuple[Array, ...]:
    assert specs is not None
    targets = _targets(call.op, place, operands, specs, outs)
    if any(target.size for target in targets):
        ready = [x if x is None else _readable(kernel, place, x) for x in operands]
        kernel.function(call.plan, *ready, *targets)
    return deliver(place, targets, outs)


def _run_unplanned(
    call: Call,
    kernel: Kernel,
    place: Place,
    operands: list[Array | None],
    specs: Sequence[Spec] | None,
    outs: tuple[Array, ...] | None,
) -> tuple[Array, ...]:
    op = call.op
    arguments = list(operands)
    if (seeds := len(operands) - len(op.inputs)) > 1:
        arguments[:seeds] = [tuple(operands[:seeds])]
    if not kernel.takes_out:
        returned = kernel.function(*arguments, **call.attrs)
        results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if outs is not None:
            validate_out(op, outs, [spec_of(op, "the result", result) for result in results])
        return deliver(place, results, outs)
    if specs is None:
        if outs is None:
            raise TypeError(f"{op.name}: this kernel writes into a buffer, so the call needs out=")
        specs = [spec_of(op, "out", out) for out in outs]
    targets = _targets(op, place, operands, specs, outs)
    kernel.function(*arguments, out=targets if len(targets) > 1 else targets[0], **call.attrs)
    return deliver(place, targets, outs)


def _readable(kernel: Kernel, place: Place, array: Array) -> Array:
    if type(array) is not np.ndarray:
        if type(array) is Packed:
            return array
        if isinstance(array, np.ndarray | np.generic):
            array = np.asarray(array)
    if place.is_dense(array) or (kernel.takes_strided and getattr(array.flags, "aligned", True)):
        return array
    dense = place.empty(array.shape, array.dtype)
    place.copy(array, dense)
    return dense


def _targets(
    op: Op,
    place: Place,
    operands: Sequence[Array | None],
    specs: Sequence[Spec],
    outs: tuple[Array, ...] | None,
) -> tuple[Array, ...]:
    """Where the kernel writes: each `out` that is safe to write directly, else a new array."""
    try:
        if outs is None:
            return tuple([place.empty(*spec) for spec in specs])
        return tuple(
            out if _is_safe_target(op, place, operands, out) else place.empty(*spec)
            for out, spec in zip(outs, specs, strict=True)
        )
    except MemoryError as error:
        raise MemoryError(f"{op.name}: {error}") from None


def _is_safe_target(op: Op, place: Place, operands: Sequence[Array | None], out: Array) -> bool:
    if not place.is_dense(out) or (isinstance(out, np.ndarray) and type(out) is not np.ndarray):
        return False
    return all(
        x is None
        or type(x) is Packed
        or not place.overlap(x, out)
        or (may_overwrite(op, operands, position) and _is_same_view(place, x, out))
        for position, x in enumerate(operands)
    )


def may_overwrite(op: Op, operands: Sequence[Array | None], position: int) -> bool:
    if len(operands) != len(op.inputs):  # a backward call
        return False
    return op.in_place if isinstance(op.in_place, bool) else op.inputs[position] in op.in_place


def _is_same_view(place: Place, x: Array, out: Array) -> bool:
    alike = (x.shape, x.strides, x.dtype) == (out.shape, out.strides, out.dtype)
    return x is out or (alike and place.address(x) == place.address(out))


def deliver(
    place: Place, results: tuple[Array, ...], outs: tuple[Array, ...] | None
) -> tuple[Array, ...]:
    if outs is None:
        return results
    for result, out in zip(results, outs, strict=True):
        if result is not out:
            place.copy(result, out)
    return outs
