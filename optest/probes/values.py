"""Probes that give one operand at a time other finite values, within its declared domain.

Each yields candidates, boldest first. The first on which the reference is defined, and its answer
fits the dtype, is the one that runs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import combinations, count, islice, takewhile
from typing import Any, TypeAlias, cast

import numpy as np

from optest.judging.conversions import every_midpoint, near_midpoints
from optest.judging.operands import WIDE_LIMIT, Operand
from optest.judging.oracle import replaced
from optest.judging.session import Session
from optest.judging.statistics import finite_or_zero, peak, rms
from optest.model import guesses
from optest.model.rounding import NDArray, format_of, round_to, widen
from optest.running.buffers import bits
from optest_kernels.core.dtypes import INT4S, MINIFLOATS, accumulator

from .probe import Family, Probe, probe

Rng: TypeAlias = np.random.Generator
Candidates: TypeAlias = Callable[[Operand, NDArray, Rng], Iterator[NDArray]]

# Where an answer does not fit: room for products, for sums in float16, and for exp() in float64,
# float32 and float16.
LESSER_MAGNITUDES = (2.0**20, 2.0**12, 2.0**9, 80.0, 10.0)
SMALL_FACTOR = 2.0**-8  # brings a unit variance down to the usual epsilon of 1e-5
ENLARGED_OCTAVES = 5  # takes unit values past the thresholds of the usual activations
LARGEST_OFFSET = 2.0**13  # deviations; differences still resolve the spread there
OFFSET_STEPS = 16  # roundoffs of the offset in one deviation, so that the spread survives
SPIKE = 64.0  # times the peak: one such term outweighs the rounding of thousands
MASKED_SHARE = 0.4  # of each row
HALVES_MAGNITUDE = 8.0  # takes in the thresholds of the usual activations
HUNDREDS = 1024.0  # a typical square then overflows float16
MODEST = 2.0**16  # a product of several such values still fits float32
SHORT_AXIS = 8  # up to here, random values put an extremum at every position often enough
NEARBY = 8.0  # roundoffs between two inputs that nearly coincide
MIDPOINTS = 256  # enough for both parities, both neighbours and the edges of the range
MIDPOINT_CALLS = 16
INT64_LIMIT = 2**63 - 1


class Together(Enum):
    """The operands that a further call changes all at once."""

    NONE = auto()
    INPUTS = auto()
    ALL = auto()  # grad_out too, as the terms of a backward kernel's sums need


def value_probe(
    name: str, exposes: str, together: Together = Together.NONE, *, backward: bool = True
) -> Callable[[Candidates], Probe]:
    def make(candidates: Candidates) -> Probe:
        @probe(name, Family.VALUES, exposes, backward=backward)
        def run(session: Session[Any]) -> None:
            changed = {}
            for operand in floating_data(session):
                values = _try_each(session, operand, candidates)
                if values is not None and (together is Together.ALL or not operand.is_grad_out):
                    changed[operand.position] = values
            if together is not Together.NONE:
                _try_together(session, changed)

        return run

    return make


def floating_data(session: Session[Any]) -> Sequence[Operand]:
    """The operands to which a probe gives other floating values."""
    return session.some([x for x in session.operands if x.floating and x.is_data and x.given.size])


def _try_each(session: Session[Any], operand: Operand, candidates: Candidates) -> NDArray | None:
    def candidate(number: int) -> NDArray | None:
        # Made afresh, so that no float64 array of a waiting generator adds to the peak memory.
        made = candidates(operand, operand.values(session.rng), session.rng)
        return next(map(operand.stored, islice(made, number, None)), None)

    stored = takewhile(lambda values: values is not None, map(candidate, count()))
    return try_first(session, operand, cast(Iterator[NDArray], stored))


def _try_together(session: Session[Any], changed: dict[int, NDArray]) -> None:
    # Products of several huge values overflow any float32 kernel, and sooner its derivative.
    limit = HUNDREDS if any(operand.is_primal for operand in session.operands) else MODEST
    modest = {i: x for i, x in changed.items() if peak(finite_or_zero(widen(x))) <= limit}
    session.situation = f"applied to {' and '.join(session.operands[i].name for i in modest)}"
    arrays = tuple(modest.get(i, x) for i, x in enumerate(session.given.arrays))
    if len(modest) > 1 and (experiment := session.expect(arrays)):
        session.verify(experiment)


def try_first(
    session: Session[Any], operand: Operand, candidates: Iterable[NDArray]
) -> NDArray | None:
    session.situation = f"applied to {operand.name}"
    for values in candidates if operand.is_data else ():
        if np.array_equal(bits(values), bits(operand.given)):
            return None
        if experiment := session.expect(replaced(session.given.arrays, operand.position, values)):
            session.verify(experiment)
            if session.resolves(experiment):
                return values
    return None


def _magnitudes(operand: Operand) -> list[float]:
    return [operand.limit, *(size for size in LESSER_MAGNITUDES if size < operand.limit)]


def _with_last(values: NDArray, value: float) -> NDArray:
    values = values.copy()
    values.flat[-1] = value
    return values


@value_probe("negative", "padding or a starting value of zero that wins a maximum")
def negative(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield -np.abs(values)


@value_probe("positive", "a narrow accumulator, which stalls on sums of one sign", Together.ALL)
def positive(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield np.abs(values)


@value_probe("constant", "a stalled sum, or a division by a spread of zero", Together.ALL)
def constant(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for size in rms(values), rms(values) * SMALL_FACTOR:
        yield np.full(values.shape, size if operand.bounds[1] > 0 else -size)


@value_probe("zeros", "0 / 0, or a shortcut for zeros that skips other work")
def zeros(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield np.zeros(values.shape)


@value_probe("ties", "a tie or an exact zero that is counted twice, or not at all", Together.INPUTS)
def ties(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    step = 2.0 ** np.round(np.log2(rms(values) / 2))
    yield np.rint(values / step) * step
    yield np.copysign(np.ceil(np.abs(values) / step) * step, values)


@value_probe("halves", "a branch or a rounding that goes wrong on an exact threshold")
def halves(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield np.rint(2 * operand.scaled(values, HALVES_MAGNITUDE)) / 2


@value_probe("small", "a misplaced or missing epsilon", Together.INPUTS)
def small(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield values * SMALL_FACTOR


@value_probe("tiny", "an intermediate that underflows, and is then divided by")
def tiny(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    if (
        operand.is_grad_out and format_of(operand.dtype).smallest_normal < 1 / WIDE_LIMIT
    ):  # a gradient is linear in it
        yield operand.scaled(values, 1 / WIDE_LIMIT)
    for size in _magnitudes(operand):
        # Float16's limit has a subnormal reciprocal; start just above its smallest normal.
        yield operand.scaled(values, 8 / size)


@value_probe("subnormal", "subnormal inputs that are flushed or misread", backward=False)
def subnormal(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    if operand.contract.subnormals == "flush":
        return
    # Most values stay, since a norm of subnormals alone would underflow in any float32 kernel.
    chosen = values.reshape(-1)[1::7]
    sizes = format_of(operand.dtype).smallest_normal * rng.uniform(2.0**-6, 1, chosen.shape)
    if operand.roundoff == format_of(operand.dtype).roundoff:
        np.copysign(sizes, chosen, out=chosen)
        yield values


@value_probe("enlarged", "an approximation or a threshold that is wrong away from zero")
def enlarged(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for octaves in ENLARGED_OCTAVES, 1:
        spread = values * np.exp2(rng.uniform(0, octaves, values.shape))
        yield operand.scaled(spread, min(peak(spread), operand.limit))


@value_probe("hundreds", "an exponential that overflows, or a product in float16", Together.INPUTS)
def hundreds(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield operand.scaled(values, min(HUNDREDS, operand.limit))


@value_probe("large", "an intermediate that overflows although the answer fits")
def large(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for size in _magnitudes(operand):
        yield operand.scaled(values, size)


@value_probe(
    "very_negative", "a finite stand-in for -inf, or a sum that overflows", Together.INPUTS
)
def very_negative(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for size in _magnitudes(operand) if operand.bounds[0] < 0 else ():
        yield operand.scaled(-np.abs(values) - peak(values), size)


@value_probe("very_positive", "a finite stand-in for +inf that starts a minimum", backward=False)
def very_positive(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for size in _magnitudes(operand) if operand.bounds[1] > 0 else ():
        yield operand.scaled(np.abs(values) + peak(values), size)


@value_probe("offset", "cancellation, as in a variance from the mean of squares", Together.INPUTS)
def offset(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    spread = 2.0 ** np.round(np.log2(values.std() or peak(values) or 1))
    # From this offset on, a mean of squares has lost the whole variance.
    ruinous = format_of(accumulator(operand.dtype)).roundoff ** -0.5
    shift = spread * min(LARGEST_OFFSET, ruinous, 1 / (OFFSET_STEPS * operand.roundoff))
    yield values + min(shift, min(operand.limit, operand.bounds[1]) - values.max())


@value_probe("spike", "a last element that is dropped from a sum or a maximum")
def spike(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for factor in SPIKE, 1.25:
        yield _with_last(values, min(factor * peak(values), operand.limit))


@value_probe("dip", "a last element that is dropped from a minimum")
def dip(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    yield _with_last(values, values.min() - peak(values) / 4)


@value_probe("masked", "a running maximum or sum that starts on masked values", backward=False)
def masked(operand: Operand, values: NDArray, rng: Rng) -> Iterator[NDArray]:
    for size in _magnitudes(operand) if values.ndim and operand.bounds[0] < 0 else ():
        prefix = np.arange(values.shape[-1]) < int(MASKED_SHARE * values.shape[-1])
        yield np.where(prefix, -size, values)


@probe(
    "sparse", Family.VALUES, "zeros in some places that are taken for zeros in all", backward=False
)
def sparse(session: Session[Any]) -> None:
    for operand in session.operands:
        shape = operand.given.shape
        if operand.floating and operand.given.size > 1:
            starts = np.s_[..., : int(MASKED_SHARE * shape[-1])]
            for where in [starts, np.s_[1::2]][: len(shape)]:  # then every other row
                try_first(session, operand, [_with_zeros(operand, where, session.rng)])


def _with_zeros(operand: Operand, where: Any, rng: Rng) -> NDArray:
    values = operand.values(rng)
    values[where] = 0
    return operand.stored(values)


@probe(
    "sorted",
    Family.VALUES,
    "a window or a running extremum that misses its first or last element",
    backward=False,
)
def ordered(session: Session[Any]) -> None:
    for operand in session.operands:
        for axis, length in enumerate(operand.given.shape):
            if operand.floating and operand.given.size and length > SHORT_AXIS:
                rising = round_to(np.sort(operand.values(session.rng), axis), operand.dtype)
                for values in rising, np.flip(rising, axis):
                    try_first(session, operand, [operand.stored(widen(values))])


@probe("equal", Family.VALUES, "0 / 0, or the root of a negative, where two inputs coincide")
def equal(session: Session[Any]) -> None:
    inputs = [o for o in session.operands if o.floating and o.given.size and not o.is_grad_out]
    for first, second in combinations(inputs, 2):
        if first.given.shape == second.given.shape:
            values = first.values(session.rng)
            nearby = values * (1 + NEARBY * second.roundoff * session.rng.normal(size=values.shape))
            for copy in values, nearby:
                arrays = replaced(session.given.arrays, second.position, second.stored(copy))
                session.situation = f"{second.name} at or next to {first.name}"
                if experiment := session.expect(arrays):
                    session.verify(experiment)


@probe(
    "midpoints",
    Family.VALUES,
    "a cast that truncates, breaks ties wrongly or rounds twice",
    backward=False,
)
def midpoints(session: Session[Any]) -> None:
    if not (session.case.exact or session.converts):
        return
    operand, target = session.operands[0], session.baseline[0].dtype
    if not operand.floating or target.kind == "b" or target == operand.dtype:
        return
    if target in MINIFLOATS + INT4S:
        for values in every_midpoint(operand.dtype, target, operand.given.size or 1):
            try_first(session, operand, [operand.stored(np.resize(values, operand.given.shape))])
        return
    for _ in range(min(MIDPOINT_CALLS, -(-MIDPOINTS // max(operand.given.size, 1)))):
        values = near_midpoints(operand.dtype, target, operand.given.size, session.rng)
        try_first(session, operand, [operand.stored(widen(values).reshape(operand.given.shape))])


@probe("integers", Family.VALUES, "integers that overflow, change sign or pass through a float")
def integers(session: Session[Any]) -> None:
    widest: dict[int, NDArray] = {}
    for operand in session.operands:
        given, (low, high) = operand.given, operand.bounds
        if given.size == 0 or given.dtype.kind not in "iu":
            continue
        signed = bool(given.min() < 0)
        beside_floats = any(other.floating for other in session.operands)
        if operand.domain or guesses.is_integer_data(given, beside_floats=beside_floats):
            if given.itemsize == 8:  # sums must fit the widest accumulator that there is
                low, high = (
                    max(low, -INT64_LIMIT // given.size),
                    min(high, INT64_LIMIT // given.size),
                )
            least = int(low if signed else max(low, 0))
            try_first(session, operand, _integers(given, least, int(high), session.rng))
            full = try_first(session, operand, [np.full(given.shape, int(high), given.dtype)])
            widest |= {} if full is None else {operand.position: full}
    _try_together(session, widest)  # a product is largest only where both factors are


@probe("collisions", Family.VALUES, "a bucket that is left empty, or one that takes every update")
def collisions(session: Session[Any]) -> None:
    for operand in session.operands:
        given = operand.given
        if given.dtype.kind in "iu" and not operand.is_grad_out and guesses.may_collide(given):
            try_first(session, operand, [np.full_like(given, given.max())])


def _integers(given: NDArray, low: int, high: int, rng: Rng) -> Iterator[NDArray]:
    for divisor in 1, 2, 16, given.size:
        least = -(-low // divisor) if low < 0 else low
        yield np.asarray(
            rng.integers(least, max(least, high // divisor), given.shape, given.dtype, True)
        )
