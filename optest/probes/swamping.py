"""A probe for a sum that is rounded to 16 bits now and then, as between blocks.

On random values those roundings mostly cancel. After one large term they all drop what follows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, replaced
from optest.judging.session import Session
from optest.judging.statistics import peak
from optest.model.rounding import NDArray, format_of, widen
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import DType, is_floating

from .probe import Family, probe

SHORTEST = 64  # terms; a shorter sum has too few blocks
HEAD = 1024.0  # leaves room in float16 for sums above it, and for a normal tail below
# Roundoffs of the head in the whole tail. The first is nearly two ulps: a sum that is rounded once
# or twice keeps it, and one in four blocks or more drops it. The second is for a tail so long that
# its terms would otherwise be subnormal.
TAIL_ROUNDOFFS = (3.5, 8.0)
LINEAR_WITHIN = 0.25  # an output sums the tail if it grows by about that much


@probe("swamped", Family.VALUES, "a running sum that is stored in 16 bits between blocks")
def swamped(session: Session[Any]) -> None:
    narrow = [o for o in session.operands if o.floating and o.dtype.itemsize == 2]
    declared = session.contract.compute_dtype
    if (declared is not None and declared.itemsize == 2) or session.contract.slack > 1:
        return
    for operand in narrow:
        if operand.is_data and not operand.is_primal:
            roundoff = max(each.roundoff for each in narrow)
            for session.situation, head, tail, growth in _splits(operand, roundoff):
                _require_tail_counted(session, operand, head, tail, growth)


def _splits(operand: Operand, roundoff: float) -> Iterator[tuple[str, NDArray, NDArray, float]]:
    shape = operand.given.shape
    indices: tuple[NDArray, ...] = np.indices(shape, sparse=True)
    firsts = {f"axis {axis}": index == 0 for axis, index in enumerate(indices)}
    if len(shape) > 1:
        firsts["all axes"] = np.arange(operand.given.size).reshape(shape) == 0
    for name, first in firsts.items():
        for growth in (count * roundoff for count in TAIL_ROUNDOFFS if first.size >= SHORTEST):
            small = HEAD * growth / (first.size - 1)
            if small >= format_of(operand.dtype).smallest_normal:
                head, tail = (np.broadcast_to(x, shape) for x in (HEAD * first, small * ~first))
                situation = f"one large term, then small ones, along {name} of {operand.name}"
                yield situation, head, tail, growth
                break


def _require_tail_counted(
    session: Session[Any], operand: Operand, head: NDArray, tail: NDArray, growth: float
) -> None:
    arrays = session.given.arrays if operand.is_grad_out else _ones(session)

    def trial_of(values: NDArray) -> Any:
        return session.expect(replaced(arrays, operand.position, operand.stored(values)))

    short, whole = trial_of(head), trial_of(head + tail)
    if not (short and whole):
        return
    before = session.run(short)
    if operand.is_grad_out:  # a gradient is linear in grad_out, so the kernel shows what is due
        bases = [widen(result) for result in before]
        totals = [a + widen(b) for a, b in zip(bases, session.run(trial_of(tail)), strict=True)]
    else:
        bases, totals = short.outputs, whole.outputs
    for k, (old, new) in enumerate(zip(before, session.run(whole), strict=True)):
        is_judged = operand.is_grad_out or k not in session.case.unchecked_outputs
        if is_judged and is_floating(old.dtype) and old.shape == new.shape:
            due = _summing(bases[k], totals[k], growth, old.dtype)
            if due.any() and (old == new)[due].all():
                raise CheckFailure(
                    f"{np.count_nonzero(due)} result(s) are the same with and without the small"
                    f" terms, which add {growth:.2%} to them",
                    ["If sums in 16 bits are intended, declare it with compute_dtype="],
                )


def _summing(base: NDArray, total: NDArray, growth: float, dtype: DType) -> NDArray:
    """The elements that the tail adds to in proportion, and by enough to show in the dtype."""
    # A small one may come from cancellation, where one rounding could hide the tail.
    is_large = np.abs(base) > max(peak(base) / 2, format_of(dtype).smallest_normal)
    shows = TAIL_ROUNDOFFS[0] * format_of(dtype).roundoff <= growth
    return np.asarray((np.abs((total / base - 1) / growth - 1) < LINEAR_WITHIN) & is_large & shows)


def _ones(session: Session[Any]) -> Arrays:
    return tuple(
        o.stored(np.ones(o.given.shape)) if o.floating else o.given for o in session.operands
    )
