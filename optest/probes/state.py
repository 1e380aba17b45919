"""Probes for what a kernel carries from one call to the next, and for what varies between calls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optest.judging.comparison import bias_complaint
from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, replaced
from optest.judging.session import Session
from optest.model import guesses
from optest.model.arguments import Role
from optest.model.rounding import NDArray
from optest.model.verdict import CheckFailure
from optest.running.buffers import bits

from .probe import Family, probe
from .special import LARGE

REPEATS = 8
# A correct kernel errs past the limit of persistent bias, on one side, in under half of its draws.
# It so reaches 15 such draws before 2 others less than once in 4000 times, and usually stops at 2.
DRIFTING_DRAWS = 15
STEADY_DRAWS = 2
MANTISSA_DRAWS = 40  # a scalar yields a witness in about every other draw


def same_bits(results: Arrays, others: Arrays) -> bool:
    return all(a.tobytes() == b.tobytes() for a, b in zip(results, others, strict=True))


def fresh(operand: Operand, rng: np.random.Generator) -> NDArray:
    """Other values like the given ones. Floats get full mantissas and a new overall size."""
    given = operand.given
    if given.size == 0 or operand.role in (Role.FIXED, Role.OFFSETS):
        return given
    if operand.role in (Role.CODES, Role.SCALES):
        return rng.permutation(given.ravel()).reshape(given.shape)
    if not operand.floating:  # indices must stay valid, and sorted offsets sorted
        if guesses.is_rising(given):
            return given
        if given.ndim > 1 and not guesses.repeats_within_rows(given):  # then none may start to
            return rng.permuted(rng.permutation(given), axis=-1)
        return rng.permutation(given.ravel()).reshape(given.shape)
    values = operand.values(rng).ravel()
    if given.size < LARGE:
        rng.shuffle(values)
    else:  # a shuffle of so many would cost more than all the calls that follow it
        values = np.roll(values, rng.integers(1, given.size))
    # Moving towards another of the values keeps within their range, and so within most domains.
    anchor = rng.choice(values) if values.min() > 0 or values.max() < 0 else 0.0
    values += (rng.uniform(0, 0.3) + rng.uniform(0, 0.1, given.size)) * (anchor - values)
    return operand.stored(values.reshape(given.shape))


def _one_operand_changed(session: Session[Any]) -> Iterator[tuple[Operand, Any]]:
    for operand in session.operands:
        other = fresh(operand, session.rng)
        if other.tobytes() != operand.given.tobytes():
            experiment = session.expect(replaced(session.given.arrays, operand.position, other))
            if experiment:
                yield operand, experiment


def _require_as_before(session: Session[Any], results: Arrays) -> None:
    if same_bits(results, session.baseline):
        return
    session.judge(session.given, results)
    if session.contract.deterministic:
        pairs = zip(results, session.baseline, strict=True)
        count = sum(np.count_nonzero(bits(a) != bits(b)) for a, b in pairs)
        raise CheckFailure(
            f"the kernel is declared deterministic, but {count} element(s) differ between two"
            " calls on the same inputs"
        )


@probe("repeat", Family.STATE, "a race, or a buffer that is not cleared between calls")
def repeat(session: Session[Any]) -> None:
    for number in range(REPEATS):
        session.situation = f"call {number + 2} on the same inputs"
        _require_as_before(session, session.run(session.given))


@probe("changed", Family.STATE, "a cache keyed on shapes, on addresses or on some operands only")
def changed(session: Session[Any]) -> None:
    buffers = session.buffers(session.given)
    for operand, experiment in _one_operand_changed(session):
        session.situation = "the given inputs again"
        _require_as_before(session, session.run(session.given, buffers))
        session.situation = f"new data in {operand.name} alone, at the same address"
        buffers[operand.position].store(experiment.arrays[operand.position])
        session.judge(experiment, session.run(experiment, buffers))
        buffers[operand.position].store(operand.given)
        session.situation = f"the given inputs again, after other data in {operand.name}"
        _require_as_before(session, session.run(session.given, buffers))


@probe("retained", Family.STATE, "a result that lives in a buffer which the next call reuses")
def retained(session: Session[Any]) -> None:
    session.situation = "a later call on other data"
    earlier = session.invoke(session.given, session.buffers(session.given))
    kept = tuple(result.copy() for result in earlier)
    for _, experiment in _one_operand_changed(session):
        session.run(experiment)
        if not same_bits(earlier, kept):
            raise CheckFailure("an earlier result was overwritten by a later call")


@probe("redrawn", Family.POOLED, "an error too small for one call to prove, such as a wrong scale")
def redrawn(session: Session[Any]) -> None:
    session.situation = "fresh draws of every input"
    history: dict[str, list[tuple[float, float]]] = {}
    for _ in range(DRIFTING_DRAWS + STEADY_DRAWS):
        if (drawn := _drifts_of_a_draw(session)) is None:
            continue
        for name, drift in drawn.items():
            history.setdefault(name, []).append(drift)
        # A list, since every result must be looked at.
        if not any([_may_drift(name, drifts) for name, drifts in history.items()]):  # noqa: C419
            return


def _drifts_of_a_draw(session: Session[Any]) -> dict[str, tuple[float, float]] | None:
    experiment = session.expect(tuple(fresh(operand, session.rng) for operand in session.operands))
    return None if experiment is None else session.drifts(experiment, session.verify(experiment))


def _may_drift(name: str, history: list[tuple[float, float]]) -> bool:
    """Whether more draws are needed. Fails once nearly all have erred the same way."""
    errors, limits = np.array(history).T
    drifting = max(np.count_nonzero(errors > limits), np.count_nonzero(errors < -limits))
    if len(history) - drifting >= STEADY_DRAWS:
        return False
    if drifting >= DRIFTING_DRAWS:
        complaint = bias_complaint(float(np.median(errors)), float(np.median(limits)))
        raise CheckFailure(f"{name}: in {drifting} of {len(history)} calls {complaint}")
    return True


@probe("mantissa", Family.POOLED, "a hidden step in a lower precision")
def mantissa(session: Session[Any]) -> None:
    session.situation = "every call so far"
    session.verify(session.given)
    for _ in range(MANTISSA_DRAWS):
        if not session.mantissas.is_undecided():
            break
        # A new grad_out alone changes every bit of a gradient, and costs no reference call.
        operands = [o for o in session.operands if not o.is_primal]
        drawn = [fresh(operand, session.rng) for operand in operands]
        if experiment := session.expect((*drawn, *session.given.arrays[len(drawn) :])):
            session.verify(experiment)
    session.mantissas.require_all_used()
