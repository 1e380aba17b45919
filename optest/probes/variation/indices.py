"""Other values for indices, lengths, offsets and masks: the ends of their range, and sentinels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from optest.judging.oracle import replaced
from optest.model import guesses
from optest.model.arguments import Argument, Role
from optest.model.case import Case
from optest.model.rounding import NDArray

from .calls import OutputRange, Variation, Variations, answers, shapes_of, varied
from .positions import Kind, Positions
from .resizing import integers_in, with_integers, with_longest

_SENTINEL_SHARE = 0.3
_DRAWS = 2
_LIMITS = (1, 2, 3, 65, 257)  # a single bucket, a few, and past a warp's and a byte's worth


def index_variations(
    case: Case,
    output_range: OutputRange,
    positions: Mapping[int, Positions],
    rng: np.random.Generator,
) -> Variations:
    for at, meaning in positions.items():
        argument = case.arguments[at]
        is_declared = argument.role is not Role.DATA
        if is_declared or "indices" in case.search.vary:
            seen = {argument.values.tobytes()}
            for text, values in other_positions(case, at, meaning, rng, argument):
                if values.tobytes() not in seen:
                    seen.add(values.tobytes())
                    other = with_positions(case, at, values, positions)
                    if output_range.holds(answer := answers(other)):
                        yield Variation(varied(other), text, is_declared, answer)


def other_positions(
    case: Case, at: int, meaning: Positions, rng: np.random.Generator, given: Argument
) -> list[tuple[str, NDArray]]:
    """Values for one argument, each with a description. They keep the habits of the `given` one."""
    argument, shapes = case.arguments[at], shapes_of(case)
    make = partial(_indices, given) if meaning.kind is Kind.INDICES else _segments
    draws = (("redrawn", meaning.drawn(given, shapes[at], shapes, rng)) for _ in range(_DRAWS))
    found = [*make(argument, meaning, meaning.highest(argument, shapes), rng), *draws]
    return [(f"{argument.name} {text}", values) for text, values in found if values is not None]


def with_positions(
    case: Case, at: int, values: NDArray, positions: Mapping[int, Positions]
) -> Case:
    return with_longest(case.with_inputs(replaced(case.inputs, at, values)), case, positions)


def limit_variations(
    case: Case,
    output_range: OutputRange,
    positions: Mapping[int, Positions],
    rng: np.random.Generator,
) -> Variations:
    """Where a scalar bounds the indices, as a number of experts does, both change together."""
    shapes = shapes_of(case)
    for name, given in integers_in(case).items():
        bounded = {at: x for at, x in positions.items() if x.is_sure and x.cap == given}
        for limit in (*_LIMITS, 2 * given + 1) if bounded else ():
            inputs: list[Any] = list(case.inputs)
            for at, meaning in bounded.items():
                inputs[at] = replace(meaning, cap=limit).drawn(
                    case.arguments[at], shapes[at], shapes, rng
                )
            if limit != given and all(x is not None for x in inputs):
                other = with_integers(case.with_inputs(inputs), {name: limit})
                if output_range.holds(answers(other)):
                    yield Variation(varied(other), f"{name[0]}={limit}, with indices to fit", False)


def mask_variations(case: Case, output_range: OutputRange) -> Variations:
    for at, argument in enumerate(case.arguments):
        for text, mask in other_masks(argument):
            other = case.with_inputs(replaced(case.inputs, at, mask))
            if output_range.holds(answer := answers(other)):
                yield Variation(varied(other), text, False, answer)


def other_masks(argument: Argument) -> Iterator[tuple[str, NDArray]]:
    """A random mask hardly ever selects all of a row, none of it, or none of its first block."""
    given = argument.values
    if given.dtype.kind != "b" or argument.role is not Role.DATA or not given.size:
        return
    for value in False, True:
        last_row = given.copy()
        last_row[(slice(-1, None),) * (given.ndim - 1)] = value
        yield f"{argument.name} {value} in its last row", last_row
        yield f"{argument.name} {value} all over", np.full_like(given, value)
        if given.ndim:
            is_early = np.arange(given.shape[-1]) < given.shape[-1] * 3 // 4
            padded = np.broadcast_to(is_early == value, given.shape).copy()
            yield f"{argument.name} {value} at the start of each row only", padded


def _indices(
    original: Argument, argument: Argument, meaning: Positions, top: int, rng: np.random.Generator
) -> Iterator[tuple[str, NDArray]]:
    given = argument.values
    is_sorted, is_unique = guesses.is_sorted_by_design(original.values), meaning.is_unique(original)
    bottom = int(np.ceil(max(argument.domain[0], 0))) if argument.domain else 0
    ends = [bottom, top] if meaning.is_sure or argument.role is Role.INDICES else [bottom]
    for end in ends:
        for place in (0, -1) if not is_sorted else (0 if end == bottom else -1,):
            values = given.copy()
            if is_unique:  # whichever element held that value takes this one's
                values[values == end] = given.flat[place]
            values.flat[place] = end
            if not is_unique or not guesses.repeats_within_rows(values):
                yield f"with {end} {'last' if place else 'first'}", values
        if not is_unique and not (is_sorted and given[0] == 0 and end):
            yield f"all {end}", np.full_like(given, end)
    for place in (1, -1) if is_sorted and not is_unique and given.size > 1 else ():
        values = given.copy()  # where they are the starts of segments, this makes one empty
        values[place] = values[place - 1]
        yield f"with {values[place]} twice", values
    if meaning.wraps and not is_sorted:
        yield "counted from the end", np.where(given < 0, given, given - (top + 1))
        for end in 0, top:  # whichever element meant that position takes the first one's
            values = np.where(given % (top + 1) == end, given.flat[0], given)
            values.flat[0] = end - (top + 1)
            yield f"with {values.flat[0]} first", values
    for sentinel in meaning.sentinels if not is_sorted else ():
        some = rng.random(given.shape) < _SENTINEL_SHARE
        for text, chosen in ("here and there", some), ("last", _last(given)), ("everywhere", True):
            yield f"with {sentinel} {text}", np.where(chosen, sentinel, given).astype(given.dtype)


def _last(array: NDArray) -> NDArray:
    return np.asarray(np.arange(array.size).reshape(array.shape) == array.size - 1)


def _segments(
    argument: Argument, meaning: Positions, top: int, _: np.random.Generator
) -> Iterator[tuple[str, NDArray]]:
    given = argument.values
    lengths = (np.diff(given) if meaning.kind is Kind.OFFSETS else given).astype(np.int64)
    count, total = lengths.size, int(lengths.sum())
    if count < 2:
        return
    for name, at in ("first", 0), ("middle", count // 2), ("last", count - 1):
        emptied = lengths.copy()
        emptied[at - 1 if at else 1] += emptied[at]
        emptied[at] = 0
        yield f"with an empty {name} segment", meaning.from_lengths(given, emptied)
        for text, other in ("of one element", 1), ("empty", 0):
            uneven = np.full(count, other)
            uneven[at] = total - other * (count - 1)
            if uneven[at] >= 0:
                situation = f"with a long {name} segment, and the others {text}"
                yield situation, meaning.from_lengths(given, uneven)
