"""Probes for formats that have few values: every code, and codes and scales apart."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, replaced
from optest.judging.session import Session
from optest.model.quantized import Scheme, unpacked_shape
from optest.model.rounding import NDArray, every_value, format_of, round_to, value_range, widen
from optest_kernels.core.dtypes import INT4S, MINIFLOATS, DType, Shape, is_floating

from .probe import Family, probe
from .values import try_first

# Octaves, up or down, by which a scale is moved. Decoded values should stay normal in float16.
SCALE_OCTAVES = 3
MOST_CALLS = 4  # for the codes of one operand; a conversion gets as many as they need
NARROWINGS = (1, 16, 256)  # where an answer does not fit, only codes this much smaller are tried


@probe("codes", Family.VALUES, "a rare code that is decoded wrongly, or a narrow sum of one sign")
def codes(session: Session[Any]) -> None:
    for operand in session.operands:
        if operand.dtype in MINIFLOATS + INT4S and operand.is_data and operand.given.size:
            _try_every_code(session, operand)
    one_sign = {}
    for scheme, (operand, *_) in quantized(session):
        given = scheme.codes(operand.given)
        finite = _finite_codes(scheme.element, flush=session.contract.subnormals == "flush")
        if not is_floating(scheme.element) and finite[0] < min(widen(given).min(), 0):
            finite = finite[1:]  # a symmetric kernel may rely on never meeting -128
        drawn = [_drawn(each, given, session.rng) for each in _narrowed(finite)]
        stored = [scheme.stored(round_to(x, scheme.element), operand.dtype) for x in drawn]
        _try_first(session, "all kinds of code", *({operand.position: x} for x in stored))
        one_sign[operand.position] = scheme.unsigned(operand.given)
    if one_sign:
        others = (o for o in session.operands if o.is_data and o.floating and o.given.size)
        one_sign |= {o.position: o.stored(np.abs(widen(o.given))) for o in others}
        _try_first(session, "values of one sign", one_sign)


@probe("scales", Family.VALUES, "a scale or a zero point that is ignored, or is another block's")
def scales(session: Session[Any]) -> None:
    for scheme, (_, *others) in quantized(session):
        for part, operand in zip(scheme.parts[1:], others, strict=True):
            make = _zero_points if part == "zero_points" else _scales
            for values in make(scheme, operand.given, session.rng):
                _try_first(session, "other values", {operand.position: values})


def quantized(session: Session[Any]) -> Iterator[tuple[Scheme, tuple[Operand, ...]]]:
    """The scheme and the operands of each Quantized argument."""
    arguments = session.case.arguments
    for position, argument in enumerate(arguments, len(session.operands) - len(arguments)):
        if argument.scheme and argument.values.size:
            yield argument.scheme, session.operands[position:][: len(argument.scheme.parts)]


def shape_of(session: Session[Any], operand: Operand) -> Shape:
    """Of the values that it stands for."""
    for scheme, (stored, *_) in quantized(session):
        if stored is operand:
            return unpacked_shape(stored.given.shape, stored.dtype, scheme.axis, scheme.packed)
    return tuple(operand.given.shape)


def holding(session: Session[Any], arrays: Arrays, operand: Operand, values: NDArray) -> Arrays:
    """`arrays`, with the operand standing for these values. Codes bring their scales along."""
    at = operand.position
    for scheme, (stored, *_) in quantized(session):
        if stored is operand:
            end = at + len(scheme.parts)
            return (*arrays[:at], *scheme.encoded(values, arrays[at:end]), *arrays[end:])
    is_free = operand.is_data and operand.floating
    return replaced(arrays, at, operand.stored(values)) if is_free else arrays


def _try_first(session: Session[Any], what: str, *candidates: Mapping[int, NDArray]) -> None:
    """Run the first set of changes whose answer fits."""
    for changed in candidates:
        names = " and ".join(session.operands[position].name for position in changed)
        session.situation = f"{what} in {names}"
        arrays = tuple(changed.get(at, x) for at, x in enumerate(session.given.arrays))
        if experiment := session.expect(arrays):
            session.verify(experiment)
            return


def _try_every_code(session: Session[Any], operand: Operand) -> None:
    given, flush = operand.given, operand.contract.subnormals == "flush"
    finite = session.rng.permutation(_finite_codes(operand.dtype, flush=flush))
    starts = range(0, finite.size, given.size)
    for start in starts if session.converts or session.case.exact else starts[:MOST_CALLS]:
        values = (_drawn(each, given, session.rng) for each in _narrowed(np.roll(finite, -start)))
        try_first(session, operand, map(operand.stored, values))


def _finite_codes(dtype: DType, *, flush: bool) -> NDArray:
    """Their values as float64, in rising order."""
    values = np.sort(every_value(dtype).astype(np.float64))
    least = format_of(dtype).smallest_normal if flush and is_floating(dtype) else 0.0
    return np.asarray(values[(values == 0) | (np.isfinite(values) & (np.abs(values) >= least))])


def _narrowed(values: NDArray) -> Iterator[NDArray]:
    for divisor in NARROWINGS:
        if (kept := values[np.abs(values) <= np.abs(values).max() / divisor]).any():
            yield kept


def _drawn(values: NDArray, like: NDArray, rng: np.random.Generator) -> NDArray:
    """Each of `values` as often as fits, in random order. If few fit, the first ones."""
    return np.asarray(rng.permutation(np.resize(values, like.size)).reshape(like.shape))


def _scales(scheme: Scheme, given: NDArray, rng: np.random.Generator) -> Iterator[NDArray]:
    """Moved by whole octaves, since a kernel may rely on scales that are powers of two."""
    scales = scheme.scales(given)
    limits, wide = format_of(scales.dtype), widen(scales)
    # Each differs from its neighbours along every axis: up and down in turn, by 1 octave or more.
    signs = (-1) ** np.indices(given.shape).sum(0)
    for sign in signs, -signs:
        sizes = np.abs(wide) * np.exp2(sign * rng.integers(1, SCALE_OCTAVES + 1, given.shape))
        moved = np.copysign(np.clip(sizes, limits.smallest_normal, limits.largest), wide)
        yield np.asarray(round_to(moved, scales.dtype)).view(given.dtype)


def _zero_points(scheme: Scheme, given: NDArray, rng: np.random.Generator) -> Iterator[NDArray]:
    (least, most), (low, high) = value_range(scheme.element), value_range(given.dtype)
    points = rng.uniform(max(least, low), min(most, high), given.shape)
    yield round_to(np.rint(points), given.dtype)
