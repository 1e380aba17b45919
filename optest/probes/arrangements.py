"""Probes, for `vary`, that plant NaN and the infinities where they mean something.

They ask more of a kernel than `nan` and `infinity` do, so each first asks the reference whether the
operator is one of those that must cope.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, is_wide, replaced
from optest.judging.outputs import Forward
from optest.judging.outputs.nonfinite import STAND_IN
from optest.judging.session import Session
from optest.judging.statistics import finite_or_zero, peak
from optest.model.rounding import NDArray, widen
from optest.model.verdict import NAN_HINT
from optest_kernels.core.dtypes import Shape

from .probe import Family, probe
from .variation.calls import same

Box: TypeAlias = tuple[slice, ...]

LEAST_UNUSED = 1 / 8  # of an array; less is what a stride leaves over, which tiles may well read


def _runs(shape: Shape) -> list[tuple[str, NDArray]]:
    """Nothing says along which axis the operator works, so each gets a run of its own."""
    spans: dict[str, Callable[[int], slice]] = {
        "side by side": lambda n: slice(n // 2 - 1, n // 2 + 1) if n > 2 else slice(0),
        "at the start of a row": lambda n: slice(n * 3 // 4),
        "in all of a row but its start": lambda n: slice(1, None) if n > 1 else slice(0),
        "in a whole row": lambda _: slice(None),
    }
    found = []
    for text, span in spans.items():
        where, corner = np.zeros(shape, bool), -1 if span(3).start is None else 0
        for axis, length in enumerate(shape):
            where[replaced((corner,) * len(shape), axis, cast(Any, span(length)))] = True
        found += [(text, where)] * bool(where.any())
    return [*found, ("everywhere", np.ones(shape, bool))]


def _with(session: Session[Any], operand: Operand, where: Any, value: Any) -> Arrays:
    values = operand.given.copy()
    values[where] = value
    return replaced(session.given.arrays, operand.position, values)


def _at(operand: Operand, flat: int) -> tuple[Any, ...]:
    return np.unravel_index(flat, operand.given.shape)


def _admitting(session: Session[Any], *values: float) -> list[tuple[Operand, float]]:
    pairs = [(x, v) for x in session.operands for v in values if x.given.size and x.admits(v)]
    return list(session.some(pairs))


def _stand_in(operand: Operand) -> float:
    """A finite size that wins any comparison, if the dtype has room for one."""
    return min(STAND_IN * (peak(finite_or_zero(widen(operand.given))) or 1), operand.bounds[1])


def _contains(session: Forward, operand: Operand, value: float) -> bool:
    """Whether the operator gives one such infinity a meaning: as a mask that leaves the answer
    finite, or as the argument of a function of one element. A sum does neither."""
    others = [x.position for x in session.operands if x.floating and x is not operand]
    where = tuple(min(1, length - 1) for length in operand.given.shape)  # no start or end of a scan

    def is_contained(arrays: Arrays, before: Arrays | None) -> bool:
        after = session.oracle.on(arrays)
        if not before or not after or [y.shape for y in after] != [y.shape for y in before]:
            return False
        for new, old in zip(after, before, strict=True):
            spoilt = np.asarray(~np.isfinite(new) & np.isfinite(old))
            # At a shape that optest chose, a sum of one term would pass for such a function.
            if not others and session.case.probed and new.shape == operand.given.shape:
                spoilt[where] = False
            if spoilt.any():
                return False
        return True

    def negated(arrays: Arrays) -> Arrays:
        return tuple(np.asarray(-x) if at in others else x for at, x in enumerate(arrays))

    planted = _with(session, operand, where, value)
    if not is_contained(planted, session.given.outputs):
        return False
    both = planted, _with(session, operand, where, -value)
    if all(same(session.oracle.on(arrays), session.given.outputs) for arrays in both):
        return False  # the reference does not use that element, so it shows nothing
    # An infinite factor may act as a mask by the luck of the other factor's sign.
    return not others or is_contained(
        negated(planted), session.oracle.on(negated(session.given.arrays))
    )


@probe(
    "infinities",
    Family.SPECIAL,
    "two infinities that meet, a first block that is all masked, or NaN in place of an infinity",
    backward=False,
    way_out=NAN_HINT,
    needs_vary=True,
)
def infinities(session: Session[Any]) -> None:
    assert isinstance(session, Forward)
    for operand, value in _admitting(session, -np.inf, np.inf):
        if not _contains(session, operand, value):
            continue
        runs: list[tuple[str, NDArray, Any]] = [(*x, value) for x in _runs(operand.given.shape)]
        if value > 0 and operand.admits(-value):
            text, where, _ = runs[0]
            signs = np.resize([value, -value], np.count_nonzero(where))
            runs.append((f"and {-value} {text}", where, signs))
        for text, where, planted in session.some(runs):
            session.situation = f"{value} {text} in {operand.name}"
            session.try_special(_with(session, operand, where, planted), operand, exactly=True)


@probe(
    "selections",
    Family.SPECIAL,
    "an index or a comparison that goes wrong on NaN or an infinity",
    backward=False,
    way_out=NAN_HINT,
    needs_vary=True,
)
def selections(session: Session[Any]) -> None:
    """Integer outputs are judged as if a large finite value stood there, wherever the reference
    treats the two alike. Ties among infinities may then be broken as any others are."""
    assert isinstance(session, Forward)
    given = session.given.outputs
    integers = [k for k, y in enumerate(given) if not is_wide(y)]
    if not integers or session.case.quantized_outputs:
        return
    for operand, value in _admitting(session, -np.inf, np.inf, np.nan):
        single = np.zeros(operand.given.shape, bool)
        single[_at(operand, single.size // 2)] = True
        places = [("in the middle", single), *([] if np.isnan(value) else _runs(single.shape)[1:])]
        # Sorts put NaN at either end, but comparisons and argmax() have one rule for it.
        has_rule = all(y.dtype.kind == "b" or y.ndim < single.ndim for y in given)
        signs = (1, -1)[: 2 * has_rule] if np.isnan(value) else (np.sign(value),)
        for text, where in session.some(places):
            arrays = _with(session, operand, where, value)
            outputs = session.oracle.on(arrays)
            for sign in signs if outputs else ():
                finite = session.expect(_with(session, operand, where, sign * _stand_in(operand)))
                if (
                    outputs
                    and finite
                    and same(*([x[k] for k in integers] for x in (outputs, finite.outputs)))
                ):
                    session.situation = f"{value} {text} in {operand.name}"
                    results = session.run(replace(finite, arrays=arrays, outputs=outputs))
                    ignored = [k not in integers for k in range(len(given))]
                    session.judge(replace(finite, ignored=ignored), results)
                    break


@probe(
    "stale",
    Family.SPECIAL,
    "data outside a window, or an operand with a factor of 0, that is read and multiplied by 0",
    backward=False,
    way_out=NAN_HINT,
    needs_vary=True,
)
def stale(session: Session[Any]) -> None:
    assert isinstance(session, Forward)
    selects = session.case.scalars or any(not operand.floating for operand in session.operands)
    for operand in session.operands if selects else ():
        if not (operand.given.size and operand.admits(np.nan)):
            continue
        unused = _unused(session, operand)
        if unused.mean() >= LEAST_UNUSED:
            session.situation = f"nan in what the reference does not use of {operand.name}"
            arrays = _with(session, operand, unused, np.nan)
            session.judge(session.given, session.run(replace(session.given, arrays=arrays)))


def _unused(session: Forward, operand: Operand) -> NDArray:
    """Boxes of elements that change no output, grown from the first and the last element."""

    def is_unused(where: Any, value: float = np.nan) -> bool:
        return same(session.oracle.on(_with(session, operand, where, value)), session.given.outputs)

    shape, size = operand.given.shape, operand.given.size
    found = np.zeros(shape, bool)
    for corner in _at(operand, 0), _at(operand, size - 1):
        box = tuple(slice(i, i + 1) for i in corner)
        if not found[corner] and is_unused(box):
            found[_grown(box, shape, is_unused)] = True
    # A comparison drops NaN too, but it lets a large value through, or else a very negative one.
    values = np.nan, _stand_in(operand), -_stand_in(operand)
    return found if found.any() and all(is_unused(found, x) for x in values) else found & False


def _grown(box: Box, shape: Shape, is_unused: Callable[[Box], bool]) -> Box:
    for axis in reversed(range(len(shape))):
        for part in _longer(box, axis, shape[axis], is_unused):
            box = replaced(box, axis, part)
    return box


def _longer(box: Box, axis: int, length: int, is_unused: Callable[[Box], bool]) -> Iterator[slice]:
    """Ever longer unused parts of an axis, from the end at which the box lies, by bisection."""
    good, bad, count = 1, length + 1, length
    while bad - good > 1:
        part = slice(0, count) if box[axis].start == 0 else slice(length - count, length)
        if is_unused(replaced(box, axis, part)):
            good = count
            yield part
        else:
            bad = count
        count = (good + bad) // 2
