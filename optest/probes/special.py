"""Probes that move NaN and the infinities through the positions of each operand."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import replaced
from optest.judging.session import Session
from optest.model.rounding import NDArray

from .probe import Family, probe
from .values import MASKED_SHARE

EVERY_POSITION = 9  # up to the size of a 3x3 window, each position gets a call of its own
SCATTERINGS = 4
LARGE = 2**18  # elements; one scattering then meets every position of any tile, so it is enough
SCATTER_SHARE = 1 / 16  # sparse enough that most small windows hold a single one


def _positions(operand: Operand, rng: np.random.Generator, tries: int) -> Iterator[tuple[str, Any]]:
    """The ends first, where loops start and tails are left over."""
    size, shape = operand.given.size, operand.given.shape
    singles, tries = (0, 1) if size >= LARGE else (tries, tries)
    chosen = [size - 1, 0, *rng.integers(size, size=singles)]
    for flat in range(size) if size <= EVERY_POSITION else chosen:
        yield f"at index {tuple(map(int, np.unravel_index(flat, shape)))}", flat
    if size > EVERY_POSITION:
        for _ in range(tries):
            yield "at scattered positions", rng.integers(size, size=1 + int(size * SCATTER_SHARE))
    if size > 1:
        yield "everywhere", slice(None)


def _plant(session: Session[Any], operand: Operand, value: float, where: Any, text: str) -> None:
    values: NDArray = operand.given.copy(order="C")
    values.reshape(-1)[where] = value
    session.situation = f"{value} {text} in {operand.name}"
    session.try_special(replaced(session.given.arrays, operand.position, values), operand)


def _move_through(session: Session[Any], value: float, tries: int) -> None:
    for operand in session.some([x for x in session.operands if x.given.size and x.admits(value)]):
        positions = list(_positions(operand, session.rng, tries))
        if operand.is_primal:
            # Only a mask has a gradient that all conventions agree on, and each costs differences.
            positions = positions[1:2] if value == -np.inf else []
        # On a varied call that is the last position, and one more.
        for text, where in [*positions[:1], *session.some(positions[1:])]:
            _plant(session, operand, value, where, text)


@probe("nan", Family.SPECIAL, "a comparison that swallows NaN, or an element that is never read")
def nan(session: Session[Any]) -> None:
    _move_through(session, np.nan, SCATTERINGS)


@probe("infinity", Family.SPECIAL, "0 * inf, inf - inf, or a maximum that starts at a finite value")
def infinity(session: Session[Any]) -> None:
    _move_through(session, -np.inf, 1)
    _move_through(session, np.inf, 1)
    for operand in session.operands:
        given = operand.given
        # Inputs that hold a mask show that masks are in use, and then they may be long.
        if given.size and given.ndim and operand.admits(-np.inf) and (given == -np.inf).any():
            prefix = np.arange(given.size) % given.shape[-1] < MASKED_SHARE * given.shape[-1]
            _plant(session, operand, -np.inf, prefix, "at the start of every row")
