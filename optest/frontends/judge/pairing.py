"""Which of a solution's parameters stands for which of the problem's.

A solution is free to rename, reorder and reshape them. Both models are built from one seed, so
equal initial values are the best evidence; then come names, and then shapes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optest.model.rounding import NDArray


class Inventory(NamedTuple):
    """What a newly built model holds."""

    parameters: Mapping[str, NDArray]
    other_tensors: int
    dropouts: int  # layers in which it had to be turned off


@dataclass(frozen=True)
class Pairing:
    names: Mapping[str, str]  # the solution's, by the problem's
    guessed: tuple[str, ...]  # the problem's parameters that only their order could pair
    hidden: tuple[str, ...]  # those with no pair, which the solution may hold in another form
    starts_alike: bool  # every pair has equal initial values


class _Parameter(NamedTuple):
    name: str
    values: NDArray


def _values(a: _Parameter, b: _Parameter) -> bool:
    return np.array_equal(a.values.ravel(), b.values.ravel())


def _name(a: _Parameter, b: _Parameter) -> bool:
    return a.name.replace(".", "_") == b.name.replace(".", "_")


def _last_name(a: _Parameter, b: _Parameter) -> bool:
    return a.name.rpartition(".")[2] == b.name.rpartition(".")[2]


def _shape(a: _Parameter, b: _Parameter) -> bool:
    return bool(a.values.shape == b.values.shape)


def _long_axes(a: _Parameter, b: _Parameter) -> bool:
    return bool(a.values.squeeze().shape == b.values.squeeze().shape)


_EVIDENCE: tuple[tuple[Callable[[_Parameter, _Parameter], bool], ...], ...] = (
    *((_values, _name), (_values, _shape), (_values,), (_values, _last_name)),
    *((_shape, _name), (_shape, _last_name), (_shape,), (_long_axes,)),
)


def paired(problem: Inventory, solution: Inventory) -> Pairing:
    wanted, spare = (
        {name: _Parameter(name, x) for name, x in each.parameters.items()}
        for each in (problem, solution)
    )
    pairs: list[tuple[_Parameter, _Parameter]] = []
    for tests in _EVIDENCE:
        fits = [
            (a.name, b.name)
            for a in wanted.values()
            for b in spare.values()
            if all(test(a, b) for test in tests)
        ]
        for ours, theirs in fits:
            if sum(a == ours or b == theirs for a, b in fits) == 1:
                pairs.append((wanted.pop(ours), spare.pop(theirs)))
    guessed = []
    for test in _values, _long_axes:
        for parameter in list(wanted.values()):
            if other := next((x for x in spare.values() if test(parameter, x)), None):
                pairs.append((wanted.pop(parameter.name), spare.pop(other.name)))
                guessed.append(parameter.name)
    # A solution with nothing left over has dropped the rest, and the probes show if that matters.
    has_more = spare or solution.other_tensors > problem.other_tensors
    return Pairing(
        {a.name: b.name for a, b in pairs},
        tuple(guessed),
        tuple(wanted) if has_more else (),
        all(_values(a, b) for a, b in pairs),
    )
