"""Which of a solution's parameters stands for which of the problem's.

A solution is free to rename, reorder and reshape them. Both models are built from one seed, so
equal initial values are the best evidence, transposed or not; then come names, and then shapes.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optest.model.rounding import NDArray

# The chance with which two samples of one distribution are taken for different ones.
_FALSE_ALARM = 1e-9


class Inventory(NamedTuple):
    """What a newly built model holds."""

    parameters: Mapping[str, NDArray]
    other_tensors: int
    dropouts: int  # layers in which it had to be turned off


class Pair(NamedTuple):
    name: str  # the solution's
    axes: tuple[int, ...]  # how the problem's is transposed, before any reshaping


@dataclass(frozen=True)
class Pairing:
    pairs: Mapping[str, Pair]  # by the problem's name
    guessed: tuple[str, ...]  # the problem's parameters that only their order could pair
    hidden: tuple[str, ...]  # those with no pair, which the solution may hold in another form
    starts_alike: bool  # every pair has equal initial values


class _Parameter(NamedTuple):
    name: str
    values: NDArray


def _values(a: _Parameter, b: _Parameter) -> bool:
    turned = a.values.transpose(_axes(a, b))
    return np.array_equal(turned.ravel(), b.values.ravel())


def _turns(a: _Parameter, b: _Parameter) -> Iterator[tuple[int, ...]]:
    """The transpositions of `a` that have the shape of `b`."""
    if sorted(a.values.shape) == sorted(b.values.shape):
        for axes in itertools.permutations(range(a.values.ndim)):
            if a.values.transpose(axes).shape == b.values.shape:
                yield axes


def _axes(a: _Parameter, b: _Parameter) -> tuple[int, ...]:
    """The transposition that equal values show, or else the first that fits, or else none."""
    unturned = tuple(range(a.values.ndim))
    if np.array_equal(a.values.ravel(), b.values.ravel()):  # at most reshaped
        return unturned
    turns = list(_turns(a, b))
    shown = (x for x in turns if np.array_equal(a.values.transpose(x), b.values))
    return next(itertools.chain(shown, turns), unturned)


def _turned(a: _Parameter, b: _Parameter) -> bool:
    return next(_turns(a, b), None) is not None


def _name(a: _Parameter, b: _Parameter) -> bool:
    return a.name.replace(".", "_") == b.name.replace(".", "_")


def _last_name(a: _Parameter, b: _Parameter) -> bool:
    return a.name.rpartition(".")[2] == b.name.rpartition(".")[2]


def _shape(a: _Parameter, b: _Parameter) -> bool:
    return bool(a.values.shape == b.values.shape)


def _long_axes(a: _Parameter, b: _Parameter) -> bool:
    return bool(a.values.squeeze().shape == b.values.squeeze().shape)


_EVIDENCE: tuple[tuple[Callable[[_Parameter, _Parameter], bool], ...], ...] = (
    *((_values, _name), (_values, _shape), (_values, _last_name), (_values,)),
    *((_shape, _name), (_shape, _last_name), (_shape,), (_long_axes,)),
)


def paired(problem: Inventory, solution: Inventory) -> Pairing:
    wanted, spare = (
        {name: _Parameter(name, x) for name, x in each.parameters.items()}
        for each in (problem, solution)
    )
    pairs: list[tuple[_Parameter, _Parameter]] = []
    shapes = [{name: x.values.shape for name, x in each.items()} for each in (wanted, spare)]
    # With the same names throughout, values that match across them only show another order.
    for tests in [(_name,)] if shapes[0] == shapes[1] else _EVIDENCE:
        fits = [
            (a.name, b.name)
            for a in wanted.values()
            for b in spare.values()
            if all(test(a, b) for test in tests)
        ]
        for first, second in fits:
            if sum(a == first or b == second for a, b in fits) == 1:
                pairs.append((wanted.pop(first), spare.pop(second)))
    guessed = []
    for test in _values, _long_axes, _turned:
        for parameter in list(wanted.values()):
            if other := next((x for x in spare.values() if test(parameter, x)), None):
                pairs.append((wanted.pop(parameter.name), spare.pop(other.name)))
                guessed.append(parameter.name)
    # A solution with nothing left over has dropped the rest, and the probes show if that matters.
    has_more = spare or solution.other_tensors > problem.other_tensors
    return Pairing(
        {a.name: Pair(b.name, _axes(a, b)) for a, b in pairs},
        tuple(guessed),
        tuple(wanted) if has_more else (),
        all(_values(a, b) for a, b in pairs),
    )


def otherwise_drawn(
    pairing: Pairing, ours: Mapping[str, NDArray], theirs: Mapping[str, NDArray]
) -> list[str]:
    """Those of the problem's parameters whose draws differ in distribution from the solution's."""
    sure = {name: pair.name for name, pair in pairing.pairs.items() if name not in pairing.guessed}
    found = [name for name, other in sure.items() if _differ([ours[name]], [theirs[other]])]
    # Where the pairs are unsure or unknown, all those parameters are compared at once.
    rest = [*pairing.guessed, *pairing.hidden]
    others = [x for name, x in theirs.items() if name not in sure.values()]
    return found + rest * _differ([ours[name] for name in rest], others)


def _differ(ours: Sequence[NDArray], theirs: Sequence[NDArray]) -> bool:
    """Whether as many values come from another distribution, by Kolmogorov and Smirnov's test."""
    if not (ours and theirs):
        return False
    a, b = (np.sort(np.concatenate(each, None)) for each in (ours, theirs))
    if a.size != b.size or a.size < 2:
        return False
    if a[0] == a[-1] or b[0] == b[-1]:  # a constant is no draw
        return not np.array_equal(a, b)
    both = np.concatenate([a, b])
    gap = np.abs(np.searchsorted(a, both, "right") - np.searchsorted(b, both, "right")).max()
    return bool(gap > math.sqrt(a.size * math.log(2 / _FALSE_ALARM)))
