"""Probes that keep the values and change where they lie. Every gap holds poison."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, replaced
from optest.judging.session import Session
from optest.model.arguments import dense_steps
from optest.model.verdict import KernelRaised
from optest.running.buffers import ALIGNMENT, DENSE, Layout
from optest_kernels.core.dtypes import Shape
from optest_kernels.core.errors import UnsupportedError

from .probe import Family, probe
from .state import same_bits

ROW_PADDING = 3  # elements: odd, so that no row but the first is aligned
STRIDED_SHARE = 0.8  # of the operands, in a call that gives each a layout of its own


def _transposed(shape: Shape) -> Shape:
    return dense_steps(shape[::-1])[::-1]


def _channels_last(shape: Shape) -> Shape:
    batch, *spatial, channel = dense_steps((shape[0], *shape[2:], shape[1]))
    return (batch, channel, *spatial)


def _every_other(shape: Shape) -> Shape:
    return tuple(2 * step for step in dense_steps(shape))


def _padded_rows(shape: Shape) -> Shape:
    return dense_steps((*shape[:-1], shape[-1] + ROW_PADDING))


def _swapped(first: int, second: int, shape: Shape) -> Shape:
    def swap(items: Shape) -> Shape:
        other = list(items)
        other[first], other[second] = items[second], items[first]
        return tuple(other)

    return swap(dense_steps(swap(shape)))


def _padded_matrices(shape: Shape) -> Shape:
    return dense_steps((*shape[:-2], shape[-2] + ROW_PADDING, shape[-1]))


def _reversed(shape: Shape) -> Shape:
    return tuple(-step for step in dense_steps(shape))


# By description: the least rank at which it differs from the others, and the layout.
STRIDED = {
    "transposed": (2, Layout(_transposed)),
    "channels-last": (3, Layout(_channels_last)),
    "sliced to every other element": (1, Layout(_every_other)),
    "sliced from wider rows": (2, Layout(_padded_rows, poison=1)),
}
# With `vary`: a batch of transposed matrices, heads split from a projection, and part of a cache.
MORE_STRIDED = {
    "with its last two axes swapped": (3, Layout(partial(_swapped, -1, -2))),
    "with the two axes before its last swapped": (3, Layout(partial(_swapped, -2, -3))),
    "sliced from taller matrices": (3, Layout(_padded_matrices)),
}


def _try_layout(
    session: Session[Any],
    experiment: Any,
    dense: Arrays,
    layouts: dict[int, Layout],
    situation: str,
) -> None:
    """`dense` is the kernel's accepted result on plain copies, which spares most judging."""
    session.situation = situation
    with suppress(UnsupportedError):
        results = session.run(experiment, session.buffers(experiment, layouts))
        if not same_bits(results, dense):
            session.judge(experiment, results)


def _each_then_all(
    session: Session[Any], operands: Iterable[Operand], description: str, **changes: Any
) -> None:
    """A kernel may cope with one odd operand by copying, and take a fast path when all agree.

    A module's parameters and buffers are left as they are, since the module allocates them itself.
    """
    chosen = [operand for operand in operands if operand.given.size and not operand.is_state]
    for group in session.some([[operand] for operand in chosen] + [chosen] * (len(chosen) > 1)):
        layouts = {operand.position: replace(operand.layout, **changes) for operand in group}
        situation = f"{' and '.join(operand.name for operand in group)} {description}"
        _try_layout(session, session.given, session.baseline, layouts, situation)


def _try_broadcast(session: Session[Any], operand: Operand) -> None:
    given = operand.given
    axes = [axis for axis, length in enumerate(given.shape) if length > 1]
    if not axes or not given.size or not (operand.floating or given.ndim > 1):
        return
    if operand.writable or operand.is_state or not operand.is_data:
        return
    # Framework gradients of a sum arrive as one value, broadcast along every axis.
    for repeated in [axes[:1], axes] if operand.is_grad_out and axes[1:] else [axes[:1]]:
        first = given[tuple(slice(1 if i in repeated else None) for i in range(given.ndim))]
        steps = tuple(0 if i in repeated else s for i, s in enumerate(dense_steps(first.shape)))
        values = np.broadcast_to(first, given.shape).copy()
        if experiment := session.expect(replaced(session.given.arrays, operand.position, values)):
            session.situation = f"{operand.name} repeated along an axis"
            layouts = {operand.position: Layout(lambda _, steps=steps: steps)}  # type: ignore[misc]
            _try_layout(
                session, experiment, session.run(experiment), layouts, f"{operand.name} broadcast"
            )


def any_layout(rank: int, rng: np.random.Generator) -> tuple[str, Layout] | None:
    """With its description. A transpose is likelier, since libraries give it a path of its own."""
    layouts = [*STRIDED.items(), *MORE_STRIDED.items(), *[next(iter(MORE_STRIDED.items()))] * 3]
    fitting = [(text, layout) for text, (least, layout) in layouts if least <= rank]
    return fitting[rng.integers(len(fitting))] if fitting else None


def _try_any_layouts(session: Session[Any]) -> None:
    """One call, for one of the many varied ones."""
    chosen = {
        operand.position: found
        for operand in session.operands
        if operand.given.size > 1 and not operand.is_state and session.rng.random() < STRIDED_SHARE
        if (found := any_layout(operand.given.ndim, session.rng))
    }
    texts = (f"{session.operands[at].name} {text}" for at, (text, _) in chosen.items())
    layouts = {at: layout for at, (_, layout) in chosen.items()}
    if layouts:
        _try_layout(session, session.given, session.baseline, layouts, ", ".join(texts))


def _try_strided_out(session: Session[Any]) -> None:
    """Many kernels take a dense `out` only, so to raise on another is to refuse it."""
    least_rank = min(result.ndim for result in session.baseline)
    for description, (rank, layout) in STRIDED.items():
        if rank <= least_rank:
            session.out_layout = replace(layout, poison=0)
            try:
                _try_layout(session, session.given, session.baseline, {}, f"`out` {description}")
            except KernelRaised:
                session.refusals += 1
            finally:
                session.out_layout = DENSE


@probe(
    "strided",
    Family.MEMORY,
    "an operand that is read as if it were contiguous",
    way_out="If the kernel takes dense row-major arrays only, declare layout='contiguous'",
)
def strided(session: Session[Any]) -> None:
    if session.contract.layout == "contiguous":
        return
    if not session.case.probed:
        _try_any_layouts(session)
        return
    layouts = STRIDED | MORE_STRIDED if session.case.search.vary else STRIDED
    for description, (rank, layout) in layouts.items():
        operands = [operand for operand in session.operands if operand.given.ndim >= rank]
        _each_then_all(session, operands, description, **vars(layout))
    permuted = [operand for operand in session.operands if operand.layout is not DENSE]
    _each_then_all(session, permuted, "contiguous", steps=dense_steps)
    for operand in session.operands:
        _try_broadcast(session, operand)
    if session.case.takes_out and session.case.search.vary:
        _try_strided_out(session)
    try:
        operands = [operand for operand in session.operands if operand.given.ndim]
        _each_then_all(session, operands, "reversed in memory", steps=_reversed)
    except KernelRaised as failure:
        # Tensor libraries cannot represent a negative stride, so to refuse one is no fault.
        if not isinstance(failure.__cause__, ValueError):
            raise


@probe(
    "unaligned",
    Family.MEMORY,
    "an aligned vector load, or a read past either end",
    way_out="If the kernel needs aligned arrays, declare it in bytes, as with align=16",
)
def unaligned(session: Session[Any]) -> None:
    if (align := session.contract.align or 1) > 1:
        # Still shifted, by the least that the contract allows, for the poison beside the array.
        for operand in session.operands:
            shift = max(align, operand.dtype.itemsize) % ALIGNMENT
            _each_then_all(
                session, [operand], f"aligned to only {align} bytes", offset_bytes=shift, poison=1
            )
        return
    shifted = "one element past an aligned address"
    _each_then_all(session, session.operands, shifted, offset_elements=1, poison=1)
    wide = [operand for operand in session.operands if operand.dtype.itemsize > 1]
    _each_then_all(session, wide, "at an odd address", offset_bytes=1)


@probe("read_only", Family.MEMORY, "an input that is used as scratch space and then restored")
def read_only(session: Session[Any]) -> None:
    operands = [operand for operand in session.operands if not operand.writable]
    _each_then_all(session, operands, "read-only", writable=False)


@probe(
    "poison",
    Family.MEMORY,
    "an `out` that is read before it is written, or not written",
    backward=False,
)
def poison(session: Session[Any]) -> None:
    if session.case.takes_out:
        with session.other_poison():
            _try_layout(session, session.given, session.baseline, {}, "huge values left in `out`")
