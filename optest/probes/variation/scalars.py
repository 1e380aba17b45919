"""Other values of the scalar arguments, singly and in pairs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, count, product
from typing import Any

import numpy as np

from optest.model.arguments import Scalar
from optest.model.case import Case

from .calls import OutputRange, Variation, Variations, answers, same, varied
from .resizing import Integer

_SMALL_INTEGERS = (0, 1, 2, 3, 5)
_PLAIN_FLOATS = (0.0, 0.125, 1.0, 2.5)  # exact in every format, so a kernel may narrow them
_MOST_AXES = 4  # sizes, the largest first, that an integer is tried just under and over
_MOST_PAIRS = 48  # calls in which two scalars change


def scalar_variations(
    calls: Sequence[Case],
    longer: Sequence[Case],
    output_range: OutputRange,
    sizes: Collection[Integer],
    rng: np.random.Generator,
) -> Variations:
    """`calls` are the given one and any at other shapes. The integers `sizes` are left alone.

    Flags and declared values are few, so they are also tried on the `longer` calls.
    """
    given, guesses = calls[0], "scalars" in calls[0].search.vary
    others: dict[str, list[Any]] = {}
    for scalar in given.scalars:
        if scalar.choices is not None:
            others[scalar.name] = [x for x in scalar.choices if x is not scalar.value]
        elif guesses:
            others[scalar.name] = _valid_guesses(given, scalar, sizes)
    singles = [{name: value} for name, values in others.items() for value in values]
    pairs = [
        {first: x, second: y}
        for first, second in combinations(others, 2)
        for x, y in product(others[first], others[second])
    ]
    declared = {scalar.name for scalar in given.scalars if scalar.choices is not None}
    # Pairs of flags and of declared values are few and telling, so they come first.
    rng.shuffle(pairs)
    pairs.sort(key=lambda pair: sum(len(others[name]) for name in pair.keys() - declared))
    planned = [*product(calls, singles)]
    switches = [
        x for x in singles if x.keys() <= declared or all(type(v) is bool for v in x.values())
    ]
    planned += product(longer, switches)
    planned += [(calls[i % len(calls)], pair) for i, pair in enumerate(_spread(pairs))]
    for call, changes in planned:
        case = call.with_scalars(changes)
        outputs = answers(case)
        if (
            outputs is None
            and call is given
            and len(changes) == 1
            and not case.search.every_shape
            and changes.keys() <= declared
        ):
            raise ValueError(
                f"the reference raised on {changes}, which optest.OneOf declares valid"
            )
        if outputs and output_range.holds(outputs) and any(y.size for y in outputs):
            situation = ", ".join(f"{name}={value!r:.80}" for name, value in changes.items())
            situation += "" if call is given else f" with {case.describe_shapes()}"
            yield Variation(varied(case), situation, call is given and changes.keys() <= declared)


def _spread(pairs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Some of the pairs, taken in turn from each two scalars."""
    turns: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(count)
    return sorted(pairs, key=lambda pair: next(turns[tuple(pair)]))[:_MOST_PAIRS]


def _valid_guesses(case: Case, scalar: Scalar, sizes: Collection[Integer]) -> list[Any]:
    """A number that the reference ignores gets none: it may describe memory, as a stride does."""
    given, valid, is_used = answers(case), [], isinstance(scalar.value, bool)
    for value in _guesses(case, scalar, sizes):
        outputs = answers(case.with_scalars({scalar.name: value}))
        if outputs is not None:
            valid.append(value)
            is_used |= not same(outputs, given)
    return valid if is_used else []


def _guesses(case: Case, scalar: Scalar, sizes: Collection[Integer]) -> Iterator[Any]:
    name, value = scalar.name, scalar.value
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, float) and math.isfinite(value):
        yield from (x for x in dict.fromkeys((*_PLAIN_FLOATS, value / 2, value * 4)) if x != value)
    elif isinstance(value, int | np.integer) and (name, None) not in sizes:
        yield from _integers(case, name, int(value))
    elif isinstance(value, tuple | list) and value and all(type(x) is int for x in value):
        free = [i for i in range(len(value)) if (name, i) not in sizes]
        moves: list[Mapping[int, int]] = [{i: value[i] + step} for i in free for step in (-1, 1, 2)]
        moves += [dict.fromkeys(free, n) for n in _SMALL_INTEGERS[:-1]]
        changed = {tuple(move.get(i, x) for i, x in enumerate(value)) for move in moves}
        for items in sorted(changed - {tuple(value)}):
            if min(items) >= min(*value, 0):
                yield list(items) if isinstance(value, list) else items


def _integers(case: Case, name: str, value: int) -> list[int]:
    lengths = sorted({n for x in case.inputs for n in x.shape}, reverse=True)[:_MOST_AXES]
    near = [n + step for n in (*lengths, value) for step in (-1, 0, 1)]
    guesses = {n for n in (*_SMALL_INTEGERS, *near, 2 * value, value // 2) if n >= min(value, 0)}

    def answer(n: int) -> Any:
        return answers(case.with_scalars({name: n}))

    # Slicing gives most negative numbers a meaning by accident. An axis counts from the end.
    rank = max(x.ndim for x in case.inputs)
    if answer(rank) is None:
        guesses |= {n - rank for n in range(rank) if same(answer(n), answer(n - rank))}
    return sorted(guesses - {value})
