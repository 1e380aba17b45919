"""Other values of the scalar arguments, one at a time, and flags and declared values in pairs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import combinations, count, product
from typing import Any

import numpy as np

from optest.judging.oracle import Arrays
from optest.model.arguments import Scalar
from optest.model.case import Case

from .calls import OutputRange, Variation, Variations, answers, same, varied
from .resizing import Integer

_SMALL_INTEGERS = (0, 1, 2, 3, 5)
_LARGER_INTEGERS = (8, 33, 257)  # a vector's worth, and past a warp's and a byte's
_PLAIN_FLOATS = (0.0, 0.5, 1.0, 2.0, 2.5)  # exact in every format, so a kernel may narrow them
_LEAST_FACTOR = 1e-2  # a smaller float is an epsilon or a rate, which is never negative
_MOST_AXES = 2  # sizes, the largest first, that an integer is tried just under and over
_MOST_PAIRS = 48  # calls in which two scalars change
_MOST_OUTPUTS = 2**16  # elements; an integer that would lead to more is not tried
_STEEPEST = 3.0  # the power of an integer with which the outputs may grow, as a volume does
_FEW_VALUES = 5  # a scalar with no more, such as a flag or an axis, chooses among separate paths
_FOR_PATHS = ("negative", "ties", "hundreds", "nan", "infinities", "selections")
# The words that libraries use for one option.
_VOCABULARIES = (
    "mean sum none batchmean max min prod amax amin add mul avg",
    "constant zeros reflect replicate circular edge wrap symmetric border reflection",
    "nearest linear bilinear trilinear cubic bicubic area nearest-exact",
    "half_pixel align_corners asymmetric pytorch_half_pixel",
    "none tanh relu gelu silu swish sigmoid",
    "floor ceil trunc round_prefer_floor round_prefer_ceil",
    "linear lower higher midpoint nearest",
    "left right",
    "upper lower",
    "same valid full",
    "backward forward ortho",
)


@dataclass
class Choices:
    """The other values of one scalar that are valid in the given call."""

    scalar: Scalar
    values: list[Any] = field(default_factory=list)
    growths: list[float] = field(default_factory=list)  # of the outputs' size, by value

    @property
    def is_switch(self) -> bool:
        return self.scalar.choices is not None or isinstance(self.scalar.value, bool | str)

    @property
    def favoured(self) -> list[Any]:
        """Kernels have shortcuts for 0 and 1, and windows and strides are mostly small."""
        wanted = (0,) if type(self.scalar.value) is float else _SMALL_INTEGERS[:-1]
        return [x for x in self.values if self.is_switch or (np.ndim(x) == 0 and x in wanted)]


class ScalarSearch:
    def __init__(self, case: Case, output_range: OutputRange, sizes: Collection[Integer]) -> None:
        """The integers `sizes` are left alone."""
        self._case, self._output_range, self._sizes = case, output_range, sizes
        self.choices: list[Choices] = []  # that the kernel has taken so far

    def variations(self, rng: np.random.Generator) -> Variations:
        case = self._case
        given = answers(case) if case.scalars else None
        for scalar in case.scalars if given else ():
            assert given is not None
            choices, is_declared = Choices(scalar), scalar.choices is not None
            valid = list(self._valid(scalar, given))
            is_path = "scalars" in case.search.vary and len(valid) <= _FEW_VALUES
            for value, answer in valid:
                # An axis from the end takes the same path as its positive twin.
                is_probed = is_path and not (type(value) is int and value < 0)
                probes = _FOR_PATHS[: 2 if case.gradient else None] * is_probed
                variation = self._variation({scalar.name: value}, answer, is_declared, probes)
                if variation is None or (yield variation):  # None may still suit other shapes
                    choices.values.append(value)
                    choices.growths.append(_growth(answer, given))
            self.choices += [choices] * bool(choices.values)
        switches = [each for each in self.choices if each.is_switch]
        pairs = [
            {first.scalar.name: x, second.scalar.name: y}
            for first, second in combinations(switches, 2)
            for x, y in product(first.values, second.values)
        ]
        rng.shuffle(pairs)
        declared = {scalar.name for scalar in case.scalars if scalar.choices is not None}
        for pair in _spread(pairs):
            outputs = answers(case.with_scalars(pair))
            if variation := self._variation(pair, outputs, pair.keys() <= declared):
                yield variation

    def variations_of(self, other: Case) -> Variations:
        """The favoured values again, in a call at other shapes."""
        for choices in self.choices:
            for value in choices.favoured:
                case = other.with_scalars(changes := {choices.scalar.name: value})
                if self._output_range.admits(answer := answers(case)):
                    situation = f"{described(changes)} with {case.describe_shapes()}"
                    yield Variation(varied(case), situation, False, answer)

    def _variation(
        self,
        changes: Mapping[str, Any],
        answer: Arrays | None,
        is_declared: bool,
        probes: tuple[str, ...] = (),
    ) -> Variation | None:
        if not (answer and self._output_range.holds(answer) and any(y.size for y in answer)):
            return None
        # A factor of 0 or a flag may switch a whole operand off.
        is_off = any(type(x) is bool or (type(x) is float and not x) for x in changes.values())
        case = varied(self._case.with_scalars(changes))
        return Variation(
            case, described(changes), is_declared, answer, probes + ("stale",) * is_off
        )

    def _valid(self, scalar: Scalar, given: Arrays) -> Iterator[tuple[Any, Arrays]]:
        case = self._case
        for value in (x for x in scalar.choices or () if x is not scalar.value):
            if answer := answers(case.with_scalars({scalar.name: value})):
                yield value, answer
            elif not case.search.every_shape:
                changes = {scalar.name: value}
                raise ValueError(
                    f"the reference raised on {changes}, which optest.OneOf declares valid"
                )
        if scalar.choices is None and "scalars" in case.search.vary:
            yield from _valid_guesses(case, scalar, self._sizes, given)


def described(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r:.80}" for name, value in changes.items())


def _growth(answer: Arrays, given: Arrays) -> float:
    return sum(y.size for y in answer) / max(sum(y.size for y in given), 1)


def _spread(pairs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Some of the pairs, taken in turn from each two scalars."""
    turns: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(count)
    return sorted(pairs, key=lambda pair: next(turns[tuple(pair)]))[:_MOST_PAIRS]


def _valid_guesses(
    case: Case, scalar: Scalar, sizes: Collection[Integer], given: Arrays
) -> list[tuple[Any, Arrays]]:
    """A number that the reference ignores gets none: it may describe memory, as a stride does."""

    def answer(value: Any) -> Arrays | None:
        return answers(case.with_scalars({scalar.name: typed(value)}))

    def typed(value: Any) -> Any:
        """A launcher may pack an argument by its type, as CuPy does."""
        return type(scalar.value)(value) if isinstance(scalar.value, np.integer) else value

    valid: list[tuple[Any, Arrays]] = []
    for value in _guesses(case, scalar, sizes):
        if type(value) is int and value > scalar.value and _would_be_vast(value, valid, given):
            break
        if outputs := answer(value):
            valid.append((value, outputs))
    if isinstance(scalar.value, str) and valid:  # an `else` may take any word for one that it knows
        unknown = answer("no such word")
        valid = [each for each in valid if not same(each[1], unknown)]
    if type(scalar.value) is int and valid:
        known = dict([(scalar.value, given), *valid])
        valid += [x for x in _negative(case, scalar, known) if x[0] not in known]
    is_used = isinstance(scalar.value, bool) or any(not same(x, given) for _, x in valid)
    return [(typed(value), outputs) for value, outputs in valid] if is_used else []


def _would_be_vast(value: int, smaller: list[tuple[Any, Arrays]], given: Arrays) -> bool:
    """Going by how the outputs grew between the last two values, as a scale factor's do."""
    if len(smaller) < 2 or smaller[-2][0] < 1:
        return False
    (first, before), (second, after) = smaller[-2:]
    power = math.log(_growth(after, before) or 1) / math.log(second / first)
    expected = _growth(after, given) * (value / second) ** min(power, _STEEPEST)
    return bool(expected > 4 and expected * sum(y.size for y in given) > _MOST_OUTPUTS)


def _guesses(case: Case, scalar: Scalar, sizes: Collection[Integer]) -> Iterator[Any]:
    name, value = scalar.name, scalar.value
    if isinstance(value, Enum):
        return  # the reference may take a member that it does not know for another
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, str):
        groups = (x.split() for x in _VOCABULARIES if value.lower() in x.split())
        words = (x.upper() if value.isupper() else x for group in groups for x in group)
        yield from (x for x in dict.fromkeys(words) if x != value)
    elif isinstance(value, float) and math.isfinite(value):
        others = [*_PLAIN_FLOATS, value / 4, value * 4]
        others += [-value] if abs(value) >= _LEAST_FACTOR else [0.125]
        yield from (x for x in dict.fromkeys(others) if x != value)
    elif isinstance(value, int | np.integer) and (name, None) not in sizes:
        most = np.iinfo(value.dtype).max if isinstance(value, np.integer) else math.inf
        yield from (n for n in _integers(case, int(value)) if n <= most)
    elif isinstance(value, tuple | list) and value and all(type(x) is int for x in value):
        free = [i for i in range(len(value)) if (name, i) not in sizes]
        moves: list[Mapping[int, int]] = [{i: value[i] + step} for i in free for step in (-1, 1, 2)]
        moves += [dict.fromkeys(free, n) for n in _SMALL_INTEGERS[:-1]]
        changed = {tuple(move.get(i, x) for i, x in enumerate(value)) for move in moves}
        if not any((name, i) in sizes for i in range(len(value))):  # as for a permutation
            changed |= {tuple(value[::-1]), (*value[1:], value[0])}
        for items in sorted(changed - {tuple(value)}):
            if min(items) >= min(*value, 0):
                yield list(items) if isinstance(value, list) else items


def _integers(case: Case, value: int) -> list[int]:
    lengths = sorted({n for x in case.inputs for n in x.shape}, reverse=True)[:_MOST_AXES]
    near = [n + step for n in (*lengths[:1], value) for step in (-1, 0, 1)]
    guesses = {*_SMALL_INTEGERS, *_LARGER_INTEGERS, *near, *lengths, 2 * value, value // 2}
    return sorted(n for n in guesses - {value} if n >= min(value, 0))


def _negative(case: Case, scalar: Scalar, known: dict[int, Arrays]) -> list[tuple[int, Arrays]]:
    """Slicing gives most negative numbers a meaning by accident. But an axis counts from the end,
    and a shift or a diagonal runs on through zero to answers that no positive number gives."""

    def answer(value: int) -> Arrays | None:
        return answers(case.with_scalars({scalar.name: value}))

    end = max(known) + 1
    if end <= max((x.ndim for x in case.inputs), default=0) + 1 or scalar.value < 0:
        # Where the given value is negative, so may an index be.
        found = ((n - end, answer(n - end), x) for n, x in known.items() if n >= 0)
        return [(n, x) for n, x, positive in found if x and same(x, positive)]
    shapes = {tuple(y.shape for y in outputs) for outputs in known.values()}
    if len(shapes) > 1 or 0 not in known:
        return []
    wrapped = [
        answer(n - 1) for n in {n for x in case.inputs for n in x.shape} if n - 1 not in known
    ]
    others = [*known.values(), *wrapped]
    first = answer(-1)
    if not first or any(same(first, x) for x in others):
        return []
    second = answer(-2)
    if not second or same(first, second) or {tuple(y.shape for y in second)} != shapes:
        return []
    return [(-1, first), (-2, second)]
