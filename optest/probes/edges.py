"""Probes, for `vary`, of the values at which a domain, an integer type or a format ends."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import is_wide, replaced
from optest.judging.session import Session
from optest.model import guesses
from optest.model.rounding import NDArray
from optest.model.verdict import KernelRaised

from .probe import Family, probe
from .values import LESSER_MAGNITUDES, floating_data, try_first
from .variation.calls import same
from .variation.positions import positions_in

UNITS = ((1.0, -0.0, -1.0, 0.0), (1.0, 0.0), (1.0,))  # the most that the reference accepts
PLANTED_SHARE = 1 / 3
# Past the integers that float64 holds, and float32. Between them lie sizes that a kernel which
# allocates by value would try to allocate.
PAST_FLOATS = (2**54, 2**25)
MODEST = 2**12  # an integer that is a count shows itself at this size, and costs little


@probe(
    "edges",
    Family.VALUES,
    "a value at the end of a domain, or in a narrow band of sizes",
    backward=False,
    needs_vary=True,
)
def edges(session: Session[Any]) -> None:
    for operand in floating_data(session):
        rng, shape = session.rng, operand.given.shape
        chosen, values = rng.random(shape) < PLANTED_SHARE, operand.values(rng)
        planted = (np.where(chosen, rng.choice(units, shape), values) for units in UNITS)
        try_first(session, operand, map(operand.stored, planted))
        if session.case.probed and _is_elementwise(session, operand):
            try_first(session, operand, map(operand.stored, _ladders(operand, values, rng)))


def _is_elementwise(session: Session[Any], operand: Operand) -> bool:
    """Whether other values in half of the elements leave the other half of every output alone."""
    chosen, given = np.asarray(session.rng.random(operand.given.shape) < 0.5), session.given.outputs
    if len(session.operands) > 1 or any(y.shape != chosen.shape for y in given):
        return False
    outputs = session.oracle.on([np.where(chosen, np.flip(operand.given), operand.given)])
    if outputs is None or any(y.shape != chosen.shape for y in outputs):
        return False
    return same([y[~chosen] for y in outputs], [y[~chosen] for y in given])


def _ladders(operand: Operand, values: NDArray, rng: np.random.Generator) -> Iterator[NDArray]:
    """Every octave at once. Half of the values are at or beside a power of two, as 255 is."""
    for limit in operand.limit, *(x for x in LESSER_MAGNITUDES if x < operand.limit):
        octaves = rng.uniform(-1, 1, values.shape) * np.log2(limit)
        beside = np.exp2(np.floor(np.abs(octaves))) + rng.integers(-1, 2, values.shape)
        sizes = np.where(rng.random(values.shape) < 0.5, beside, np.exp2(octaves))
        yield np.copysign(np.minimum(sizes, limit), values)


@probe(
    "wide_integers",
    Family.VALUES,
    "integers that pass through a float or a narrower type, or are taken to be positive",
    backward=False,
    way_out="If only some integers are valid, declare their range with domain=",
    needs_vary=True,
)
def wide_integers(session: Session[Any]) -> None:
    """For a kernel of integers alone, whose results are exact whatever their size."""
    if any(x.floating for x in session.operands) or any(map(is_wide, session.given.outputs)):
        return
    positions = positions_in(session.case, guess=True)
    for operand in session.operands:
        given, meaning = operand.given, positions.get(operand.position)
        is_data = operand.is_data and given.size and given.dtype.kind in "iu"
        if not is_data or (meaning and meaning.is_sure) or _is_count(session, operand):
            continue
        for candidates in _other_integers(operand, session.rng):
            if guesses.is_sorted_by_design(given):
                candidates = [np.sort(x) for x in candidates]
            with suppress(KernelRaised):  # nothing said that these are valid, so it may refuse
                try_first(
                    session, operand, (x for x in candidates if _is_sound(session, operand, x))
                )


def _is_count(session: Session[Any], operand: Operand) -> bool:
    """Whether the values size an output, as those of bincount() and repeat() do."""
    larger = np.maximum(operand.given, int(min(MODEST, operand.bounds[1])))
    outputs = session.oracle.on(replaced(session.given.arrays, operand.position, larger))
    return outputs is None or [y.shape for y in outputs] != [y.shape for y in session.baseline]


def _is_sound(session: Session[Any], operand: Operand, values: NDArray) -> bool:
    """Whether the reference, which computes in the given dtypes, has not overflowed itself."""
    arrays = replaced(session.given.arrays, operand.position, values)
    wide = [x.astype(np.int64) if x.dtype.kind in "iu" and x.itemsize < 8 else x for x in arrays]
    return same(session.oracle.on(arrays), session.oracle.on(wide))


def _other_integers(operand: Operand, rng: np.random.Generator) -> Iterator[list[NDArray]]:
    given, (low, high) = operand.given, map(int, operand.bounds)
    most = int(given.max())
    # Neighbours stay neighbours, so a float that rounds them together changes their order too.
    yield [given + given.dtype.type(shift) for shift in PAST_FLOATS if most + shift <= high]
    if low <= -1 - most < 0:
        yield [np.where(given < 0, given, -1 - given)]
        yield [np.where(rng.random(given.shape) < 0.5, given, -np.abs(given))]
    if given.min() < 0 or given.itemsize <= 2:
        chosen = rng.random(given.shape) < PLANTED_SHARE
        ends = (rng.choice(np.array(x, given.dtype), given.shape) for x in ([low, high], [high]))
        yield [np.where(chosen, x, given) for x in ends]
