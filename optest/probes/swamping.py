"""A probe for a sum that is rounded to 16 bits now and then, as between blocks.

On random values those roundings mostly cancel. After one large term they all drop what follows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays
from optest.judging.session import Session
from optest.judging.statistics import peak
from optest.model.rounding import NDArray, format_of, widen
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, is_floating

from .codes import holding, quantized, shape_of
from .probe import Family, probe

# Terms. A shorter sum in 16 bits loses no more than a few roundings do, and libraries have them.
SHORTEST, SHORTEST_BACKWARD = 24, 64
SHOWS = 3.0  # roundoffs: a change of so many is more than an ulp
CONDITIONING = 1.25  # an output that grows faster than the sum may come from cancellation


@dataclass(frozen=True)
class Swamp:
    """One large term, and a tail of small ones that add a few roundoffs to it."""

    head: float
    roundoffs: tuple[float, ...]  # the first whose terms are not subnormal is used
    power: int = 1  # to which the kernel may raise each term
    others: float = 1.0  # the value of every other input


# A head of 1024 leaves room in float16 for sums above it, and for a normal tail below. A tail of
# 3.5 roundoffs survives being rounded once or twice, and is lost in four blocks or more.
PLAIN = Swamp(1024.0, (3.5, 8.0))
FORWARD_ONLY = (
    Swamp(1024.0, (16.0,), others=2.0**-10),  # a sum near 1, which no activation saturates on
    Swamp(64.0, (8.0,), power=2),  # a sum of squares, of which a root keeps half of the change
)


@probe("swamped", Family.VALUES, "a running sum that is stored in 16 bits between blocks")
def swamped(session: Session[Any]) -> None:
    narrow = [o for o in session.operands if o.floating and o.dtype.itemsize == 2]
    declared = session.contract.compute_dtype
    if (declared is not None and declared.itemsize == 2) or session.contract.slack > 1:
        return
    if session.contract.accumulator == "tensor_core_fp8":  # it drops small terms too
        return
    scaled = [codes for _, (codes, *_) in quantized(session)]
    for operand in (o for o in [*(o for o in narrow if o.is_data), *scaled] if not o.is_primal):
        roundoff = (
            max(o.roundoff for o in narrow) if operand.is_data else format_of(BFLOAT16).roundoff
        )
        for swamp in (PLAIN,) if operand.is_grad_out else (PLAIN, *FORWARD_ONLY):
            arrays = session.given.arrays if operand.is_grad_out else _all(session, swamp.others)
            splits = _splits(session, operand, swamp, roundoff)
            for session.situation, head, tail, growth in splits:
                _require_tail_counted(session, arrays, operand, head, tail, growth)


def _splits(
    session: Session[Any], operand: Operand, swamp: Swamp, roundoff: float
) -> Iterator[tuple[str, NDArray, NDArray, float]]:
    shape = shape_of(session, operand)
    indices: tuple[NDArray, ...] = np.indices(shape, sparse=True)
    firsts = {f"axis {axis}": index == 0 for axis, index in enumerate(indices)}
    if len(shape) > 1:
        firsts["all axes"] = np.arange(math.prod(shape)).reshape(shape) == 0
    # A power of two, so that its ulp is as large a share of it as can be.
    room = operand.bounds[1] if operand.is_data else np.inf
    large = float(np.exp2(np.floor(np.log2(np.clip(room, 0, swamp.head)))))
    least = format_of(operand.dtype if operand.is_data else FLOAT16).smallest_normal
    accumulator = session.contract.accumulator
    if accumulator == "tensor_core" or (accumulator is None and session.contract.on_gpu):
        # It cuts each term at float32's last place.
        least = max(least, large * (4 * format_of(FLOAT32).roundoff) ** (1 / swamp.power))
    shortest = SHORTEST_BACKWARD if operand.is_grad_out else SHORTEST
    for name, first in firsts.items():
        for growth in (count * roundoff for count in swamp.roundoffs if first.size >= shortest):
            small = large * (growth / (first.size - 1)) ** (1 / swamp.power)
            if small >= least:
                head, tail = (np.broadcast_to(x, shape) for x in (large * first, small * ~first))
                situation = f"one large term, then small ones, along {name} of {operand.name}"
                yield situation, head, tail, growth
                break


def _require_tail_counted(
    session: Session[Any],
    arrays: Arrays,
    operand: Operand,
    head: NDArray,
    tail: NDArray,
    growth: float,
) -> None:
    def experiment_on(values: NDArray) -> Any:
        return session.expect(holding(session, arrays, operand, values))

    short, whole = experiment_on(head), experiment_on(head + tail)
    if not (short and whole):
        return
    if operand.is_grad_out:  # a gradient is linear in grad_out, so the kernel shows what is due
        bases = [widen(result) for result in session.run(short)]
        pairs = zip(session.operands, arrays, strict=True)
        zeroed = tuple(np.zeros_like(x) if each.is_grad_out else x for each, x in pairs)
        alone: Any = session.expect(holding(session, zeroed, operand, tail))
        totals = [a + widen(b) for a, b in zip(bases, session.run(alone), strict=True)]
    else:
        bases, totals = short.outputs, whole.outputs
    due = {
        k: _summing(base, total, growth, given.dtype)
        for k, (base, total, given) in enumerate(zip(bases, totals, session.baseline, strict=True))
        if is_floating(given.dtype) and base.shape == total.shape
        if operand.is_grad_out or k not in session.case.unchecked_outputs
        if k not in session.case.quantized_parts  # a scale may be coarser than its dtype
    }
    if not any(each.any() for each in due.values()):
        return
    before, after = session.run(short), session.run(whole)
    for k, where in due.items():
        if where.any() and (before[k] == after[k])[where].all():
            raise CheckFailure(
                f"{np.count_nonzero(where)} result(s) are the same with and without the small"
                f" terms, which add {growth:.2%} to their sum",
                ["If sums in 16 bits are intended, declare it with compute_dtype="],
            )


def _summing(base: NDArray, total: NDArray, growth: float, dtype: DType) -> NDArray:
    """The elements that the tail changes by enough to show in the dtype."""
    # A small one may come from cancellation, where one rounding could hide the tail.
    is_large = np.abs(base) > max(peak(base * 1.0) / 2, format_of(dtype).smallest_normal)
    change = np.abs(total / base - 1)
    shows = change >= SHOWS * format_of(dtype).roundoff
    return np.asarray(is_large & shows & (change < CONDITIONING * growth))


def _all(session: Session[Any], value: float) -> Arrays:
    arrays: Arrays = session.given.arrays
    for operand in session.operands:
        arrays = holding(session, arrays, operand, np.full(shape_of(session, operand), value))
    return arrays
