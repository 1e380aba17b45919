"""Reduces a problem's sizes, through its module-level variables, until a call is cheap enough.

The problem runs on torch's meta device, which computes shapes alone. That shows what a call would
cost, and whether the sizes are valid. Names only guide the order in which sizes are reduced.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from .problem import OnDevice, constructed
from .record import CannotJudge
from .sources import Changes, Source, execute, independent_variables

# Work is counted in multiply-adds. To emulate and to judge one element costs about this many.
ELEMENT_WORK = 16
_LARGEST_AXIS = 4  # a number up to this may be an axis, so it never changes
_WINDOW = re.compile(r"kernel|stride|pad|dilation|pool|patch|window", re.IGNORECASE)
_BATCH = re.compile(r"batch", re.IGNORECASE)
_DIVISOR = re.compile(r"group|heads?$", re.IGNORECASE)
_DROPOUT = re.compile(r"drop", re.IGNORECASE)
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_NEAR_ENOUGH = 1.5  # times the least work, where the budget is out of reach
_GROUP_WIDTH = 8  # a count of groups falls before the sizes that it divides, to keep them this wide


class _Stage(NamedTuple):
    """A size keeps its remainder by the unit, and so its power-of-two factors up to the unit."""

    unit: int
    batch_unit: int
    distinct: bool  # unequal sizes stay unequal, or a kernel that swapped two would pass


_STAGES = (
    *(_Stage(256, 256, True), _Stage(64, 64, True), _Stage(32, 16, True), _Stage(16, 2, True)),
    *(_Stage(8, 2, True), _Stage(8, 2, False), _Stage(4, 2, False), _Stage(2, 2, False)),
)


class _Size(NamedTuple):
    """All the numbers of one kind with one value. They change together, so squares stay square."""

    kind: str  # "batch", "divisor" or "extent"
    value: int


class _Meter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.products = self.largest = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if count := flop_registry.get(function.overloadpacket):
            self.products += count(*args, **(kwargs or {}), out_val=result) // 2
        self.largest = max(self.largest, _elements(result))
        return result


class _OneStep(TorchFunctionMode):  # type: ignore[misc]
    """Counts a recurrent layer from its first step. All of them would take minutes on shapes."""

    def __init__(self, meter: _Meter) -> None:
        super().__init__()
        self._meter = meter

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # The form for packed sequences ends in another flag, and has a list in fourth place.
        if function not in _RECURRENT or kwargs or not isinstance(args[3], bool):
            return function(*args, **kwargs or {})
        sequence, *rest = args
        axis = 1 if rest[-1] else 0  # that flag is batch_first
        steps, before = sequence.shape[axis], self._meter.products
        first, *states = function(sequence.narrow(axis, 0, 1), *rest)
        self._meter.products += (self._meter.products - before) * (steps - 1)
        return first.repeat_interleave(steps, axis), *states


class Reducer:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[str, tuple[int, int] | None] = {}
        try:
            with torch.device("meta"), OnDevice("meta"):
                namespace = execute(source, {}, {"__name__": "problem"})
            self.work, self.elements = self._measured({})
        except Exception as error:
            raise CannotJudge(
                "sizes", f"the problem does not run on shapes alone: {error!r:.300}"
            ) from None
        self._variables = {name: namespace.get(name) for name in independent_variables(source)}
        self.without_dropout: Changes = {
            name: (value, 0.0)
            for name, value in self._variables.items()
            if _DROPOUT.search(name) and isinstance(value, float) and value
        }
        places: defaultdict[_Size, list[tuple[str, int]]] = defaultdict(list)
        for name, value in self._variables.items():
            kind = "batch" if _BATCH.search(name) else "extent"
            for index, number in enumerate(_numbers(value)):
                if type(number) is int and number > _LARGEST_AXIS and not _WINDOW.search(name):
                    size = _Size("divisor" if _DIVISOR.search(name) else kind, number)
                    places[size].append((name, index))
        for size in [each for each in places if each.kind == "batch"]:
            if (equal := _Size("extent", size.value)) in places:
                places[equal] += places.pop(size)
        self._places = dict(places)
        self._sizes = [
            size
            for size in places
            if size.kind == "divisor" or self._work({size: size.value // 2}) != self.work
        ]

    def reduced(self, budget: int, pinned: Collection[int] = ()) -> tuple[Changes, int]:
        """The changes that bring the work within the budget, or else nearest to it; and that work.

        Sizes whose values are `pinned` stay as they are. Where a large model's own work keeps the
        budget out of reach, no size is made tiny for a small gain.
        """
        sizes = {size: size.value for size in self._sizes if size.value not in pinned}
        path = [(sizes, self.work)]
        for stage in _STAGES:
            while path[-1][1] > budget and (step := self._step(*path[-1], stage)):
                path.append(step)
        least = path[-1][1]
        goal = budget if least <= budget else least * _NEAR_ENOUGH
        sizes, work = next(step for step in path if step[1] <= goal)
        return self._changes(sizes), work

    def changed_values(self, changes: Changes) -> set[int]:
        """The real values of the sizes that these changes reduce."""
        pairs = (zip(*map(_numbers, change), strict=True) for change in changes.values())
        return {old for each in pairs for old, new in each if old != new and type(old) is int}

    def no_longer_multiples(self, changes: Changes, factors: Collection[int]) -> set[int]:
        """The real values of the sizes that lose one of these factors through the changes."""
        sizes = self._sizes_in(changes).items()
        return {x.value for x, new in sizes for n in factors if x.value % n == 0 != new % n}

    def with_values_from(self, changes: Changes, other: Changes, value: int) -> Changes | None:
        """`changes`, but the sizes of this real value as in `other`. None if that is not valid."""
        theirs = {size: n for size, n in self._sizes_in(other).items() if size.value == value}
        sizes = self._sizes_in(changes) | theirs
        return self._changes(sizes) if self._work(sizes) else None

    def descending(
        self, value: int, changes: Changes, lowest: Changes, budget: int
    ) -> Iterator[tuple[int, Changes]]:
        """`changes` with the sizes of this real value halved again and again, while they are above
        those in `lowest`. Only valid calls within the budget are given, each with that size."""
        sizes, length = self._sizes_in(changes), value
        lengths = {size: n for size, n in self._sizes_in(lowest).items() if size.value == value}
        while length > min(lengths.values(), default=value):
            sizes |= dict.fromkeys(lengths, length)
            if (work := self._work(sizes)) is not None and work <= budget:
                yield length, self._changes(sizes)
            if (half := _halved(length, _STAGES[0].unit)) == length:
                return
            length = half

    def _sizes_in(self, changes: Changes) -> dict[_Size, int]:
        sizes = {}
        for size in self._sizes:
            name, index = self._places[size][0]
            sizes[size] = _numbers(changes[name][1])[index] if name in changes else size.value
        return sizes

    def _step(
        self, sizes: dict[_Size, int], work: int, stage: _Stage
    ) -> tuple[dict[_Size, int], int] | None:
        """Halve the batch, or else the largest size that can be.

        Two sizes that the problem refuses to change alone may be tied, so they are tried together.
        """

        def urgency(size: _Size) -> tuple[bool, int, bool]:
            divides = size.kind == "divisor"
            return size.kind == "batch", sizes[size] * (_GROUP_WIDTH if divides else 1), divides

        def tried(halves: dict[_Size, int]) -> tuple[dict[_Size, int], int] | None:
            smaller = sizes | halves
            if stage.distinct and not all(_keeps_its_rank(size, smaller) for size in halves):
                return None
            less = self._work(smaller)
            return (smaller, less) if less is not None and less <= work else None

        halves = {}
        for size in sorted(sizes, key=urgency, reverse=True):
            unit = {"batch": stage.batch_unit, "divisor": 2, "extent": stage.unit}[size.kind]
            half = _halved(sizes[size], unit)
            if stage.distinct and _meets_another_kind(size, half, sizes):
                half = _halved(half, unit)
            if half >= unit:
                halves[size] = half
        singles = ({size: half} for size, half in halves.items())
        if step := next(filter(None, map(tried, singles)), None):
            return step
        tied = [each for each in halves.items() if self._work(sizes | dict([each])) is None]
        return next(filter(None, map(tried, map(dict, itertools.combinations(tied, 2)))), None)

    def _changes(self, sizes: Mapping[_Size, int]) -> Changes:
        numbers = {name: _numbers(value) for name, value in self._variables.items()}
        for size, new in sizes.items():
            for name, index in self._places[size]:
                numbers[name][index] = new
        changes = dict(self.without_dropout)
        for name, old in self._variables.items():
            if numbers[name] != _numbers(old):
                new_value: Any = tuple(numbers[name]) if type(old) is tuple else numbers[name]
                changes[name] = old, new_value if isinstance(old, tuple | list) else new_value[0]
        return changes

    def _work(self, sizes: Mapping[_Size, int]) -> int | None:
        """None if the problem does not take these sizes."""
        changes = self._changes(sizes)
        if (key := repr(changes)) not in self._known:
            try:
                self._known[key] = self._measured(changes)
            except Exception:
                self._known[key] = None
        known = self._known[key]
        return known[0] if known else None

    def _measured(self, changes: Changes) -> tuple[int, int]:
        """The work of one call, and the elements that it holds."""
        with torch.no_grad(), torch.device("meta"), OnDevice("meta"):
            namespace = execute(self._source, changes, {"__name__": "problem"})
            model, inputs = constructed(namespace, namespace["Model"]), namespace["get_inputs"]()
            with _Meter() as meter, _OneStep(meter):
                if not _elements(model(*inputs)):
                    raise ValueError("the answer is empty")
        elements = _elements([inputs, *model.parameters()]) + meter.largest
        return meter.products + ELEMENT_WORK * elements, elements


def _keeps_its_rank(size: _Size, sizes: Mapping[_Size, int]) -> bool:
    lower = (
        n for other, n in sizes.items() if other.kind == size.kind and other.value < size.value
    )
    return sizes[size] > max(lower, default=0) and not _meets_another_kind(size, sizes[size], sizes)


def _meets_another_kind(size: _Size, new: int, sizes: Mapping[_Size, int]) -> bool:
    """The batch may pass an extent, but a kernel that mixed them up would pass if they met."""
    return any(n == new and {size.kind, x.kind} == {"batch", "extent"} for x, n in sizes.items())


def _halved(size: int, unit: int) -> int:
    return size // 2 // unit * unit + size % unit


def _numbers(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _elements(tree: Any) -> int:
    return sum(x.numel() for x in tree_leaves(tree) if isinstance(x, torch.Tensor))
