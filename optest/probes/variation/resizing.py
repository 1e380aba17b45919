"""Builds a call at other shapes, with values like the given ones."""

import ctypes
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from optest.judging.oracle import Oracle
from optest.model.arguments import Argument, Role
from optest.model.case import Case
from optest.model.rounding import NDArray
from optest_kernels.core.dtypes import Shape

from .blocks import fitted_scales
from .calls import Drawn, answers, shapes_of
from .positions import Axis, Extent, Positions, size_of_extent
from .stock import Stock

Dimension: TypeAlias = frozenset[Axis]  # axes that share one size, such as a matmul's K
Integer: TypeAlias = tuple[str, int | None]  # a scalar's name, and an index if it is a sequence

_INT8_MAX = 127  # a modulus that every integer dtype can hold


class Linked(frozenset[Axis]):
    """A dimension whose axes differ in size, as a head does from a table for half of it, or a
    batch from its offsets. Its size is that of its `base` axis."""

    base: Axis
    rules: Mapping[Axis, tuple[int, int]]  # each axis is so many times that size, and so much more


def size_of(shapes: Sequence[Shape], dimension: Dimension) -> int:
    at, axis = dimension.base if isinstance(dimension, Linked) else min(dimension)
    return shapes[at][axis]


def _rule(dimension: Dimension, axis: Axis) -> tuple[int, int]:
    return dimension.rules[axis] if isinstance(dimension, Linked) else (1, 0)


def resized(shapes: Sequence[Shape], dimension: Dimension, size: int) -> list[Shape]:
    other = list(shapes)
    for at, axis in dimension:
        times, more = _rule(dimension, (at, axis))
        other[at] = (*other[at][:axis], times * size + more, *other[at][axis + 1 :])
    return other


def is_resizable(argument: Argument) -> bool:
    """A module keeps the sizes of its parameters in attributes, where we cannot change them.
    Scales have no sizes of their own: they follow their codes."""
    return argument.role not in (Role.FIXED, Role.SCALES) and not argument.is_state


def as_integer(value: Any) -> int | None:
    """The value of a Python, NumPy or ctypes integer. A flag or an Enum's member is none."""
    value = value.value if isinstance(value, ctypes._SimpleCData) else value
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool | Enum)
    return int(value) if is_number else None


def integers_in(case: Case) -> dict[Integer, int]:
    """The integer scalars, and the integers in tuples and lists such as a normalized_shape."""
    found: dict[Integer, int] = {}
    for scalar in case.scalars:
        is_sequence = isinstance(scalar.value, tuple | list)
        items = enumerate(scalar.value) if is_sequence else [(None, scalar.value)]
        if scalar.choices is None:
            found |= {(scalar.name, at): n for at, x in items if (n := as_integer(x)) is not None}
    return found


def with_integers(case: Case, values: Mapping[Integer, int]) -> Case:
    scalars: dict[str, Any] = {}
    for (name, index), value in values.items():
        if index is None:
            scalars[name] = type(case.scalar_values[name])(value)
        else:
            items = list(old := scalars.get(name, case.scalar_values[name]))
            items[index] = type(items[index])(value)
            scalars[name] = items if isinstance(old, list) else tuple(items)
    return case.with_scalars(scalars) if scalars else case


def with_longest(case: Case, given: Case, positions: Mapping[int, Positions]) -> Case:
    """An integer that was the greatest of some lengths, as max_seqlen is, grows with them."""
    changes: dict[Integer, int] = {}
    for at, meaning in positions.items():
        old, new = meaning.longest(given.inputs[at]), meaning.longest(case.inputs[at])
        if old is not None and new is not None and old > 1:
            changes |= {name: new for name, n in integers_in(given).items() if n == old}
    unchanged = integers_in(given).items() & integers_in(case).items()  # the rest are sizes
    changes = {
        name: changes[name] for name, n in unchanged if name in changes and changes[name] > n
    }
    return with_integers(case, changes)


@dataclass(frozen=True, eq=False)
class Resizer:
    case: Case
    positions: Mapping[int, Positions] = field(default_factory=dict)  # by argument
    followers: Mapping[Integer, Extent] = field(default_factory=dict)  # scalars that are sizes
    # Each group keeps one size, since a scalar could be any of them.
    equal: Sequence[Sequence[Extent]] = ()
    widths: Mapping[Integer, int] = field(default_factory=dict)  # of followers that count bytes
    stocks: dict[Argument, Stock] = field(default_factory=dict)  # a cache, which copies share

    def following(self, followers: Mapping[Integer, Extent]) -> "Resizer":
        return dataclasses.replace(self, followers={**self.followers, **followers})

    def accepts(self, shapes: Sequence[Shape]) -> bool:
        """Whether the shapes are valid: an operator's rules say, or else the reference."""
        case = self.sized(shapes)
        has_rules = self.positions or any(each.scheme for each in case.arguments)
        if self.case.is_valid is None and (self.case.search.vary or has_rules):
            return self.drawn(shapes, np.random.default_rng(0)) is not None
        stand_ins = [
            x.values
            if not is_resizable(x)
            else np.broadcast_to(x.dtype.type(bool(x.format)), shape)
            for x, shape in zip(case.arguments, shapes, strict=True)
        ]  # 1.0, or the index 0
        if case.is_valid:
            return case.is_valid(stand_ins, case.scalar_values, False)
        return Oracle(case).on(stand_ins) is not None

    def is_real_size(self, dimension: Dimension, size: int, shapes: Sequence[Shape] = ()) -> bool:
        """False for a size of 1 that the reference only broadcasts, taking neither 2 nor 3."""
        if size != 1 or self.case.search.axis_names or self.case.is_valid:
            return True
        shapes = shapes or shapes_of(self.case)
        return any(self.accepts(resized(shapes, dimension, n)) for n in (2, 3))

    def drawn(
        self, shapes: Sequence[Shape], rng: np.random.Generator, *, same_sign: bool = False
    ) -> Drawn | None:
        """The call at these shapes, and the reference's answer. None if it is not valid."""
        if any(len({size_of_extent(shapes, x) for x in group}) > 1 for group in self.equal):
            return None
        listed = self.case.search.sizes
        integers = integers_in(self.sized(shapes)).items() if listed else ()
        if any(name in listed and n not in listed[name] for (name, _), n in integers):
            return None
        arrays: list[Any] = [self._array(at, shapes, rng, same_sign) for at in range(len(shapes))]
        if any(x is None for x in arrays) or (scales := fitted_scales(self.case, shapes)) is None:
            return None
        arrays = [scales.get(at, x) for at, x in enumerate(arrays)]
        for candidate in self._folded(arrays, shapes):
            case = with_longest(
                self.sized(shapes).with_inputs(candidate), self.case, self.positions
            )
            if (outputs := answers(case)) is not None:
                return case, outputs
        return None

    def cropped(self, dimension: Dimension, kept: slice) -> Case | None:
        """The call with a part of one dimension. Only positions that no longer fit are changed."""
        shapes = resized(shapes_of(self.case), dimension, kept.stop - kept.start)
        arguments, scales = [], fitted_scales(self.case, shapes)
        if scales is None:
            return None
        for at, argument in enumerate(self.case.arguments):
            index: Any = [slice(None)] * argument.values.ndim
            for axis in (axis for owner, axis in dimension if owner == at):
                times, more = _rule(dimension, (at, axis))
                index[axis] = slice(times * kept.start, times * kept.stop + more)
            values: Any = argument.values[(*index, ...)].copy()
            if (positions := self.positions.get(at)) and not positions.holds(
                argument, values, shapes
            ):
                values = positions.drawn(argument, shapes[at], shapes, np.random.default_rng(0))
            if values is None:
                return None
            # It keeps its strides, which may be why it fails.
            cropped = dataclasses.replace(argument, values=values)
            arguments.append(argument.holding(scales[at]) if at in scales else cropped)
        case = dataclasses.replace(self.sized(shapes), arguments=tuple(arguments))
        return case if answers(case) is not None else None

    def sized(self, shapes: Sequence[Shape]) -> Case:
        """The case with the scalars that go with these shapes, but still its own arrays."""
        sizes = {
            name: size_of_extent(shapes, extent) * self.widths.get(name, 1)
            for name, extent in self.followers.items()
        }
        return with_integers(self.case, sizes)

    def _array(
        self, at: int, shapes: Sequence[Shape], rng: np.random.Generator, same_sign: bool
    ) -> NDArray | None:
        argument, shape = self.case.arguments[at], shapes[at]
        if not is_resizable(argument):
            return argument.values
        if at in self.positions:
            return self.positions[at].drawn(argument, shape, shapes, rng)
        if argument not in self.stocks:
            self.stocks[argument] = Stock(argument)
        return self.stocks[argument].drawn(shape, rng, same_sign=same_sign)

    def _folded(self, arrays: list[NDArray], shapes: Sequence[Shape]) -> Iterator[list[NDArray]]:
        """Integers of unknown meaning may be indices into an axis that has become shorter."""
        yield arrays
        unknown = [
            at
            for at, x in enumerate(self.case.arguments)
            if x.dtype.kind in "iu" and is_resizable(x) and not (x.scheme or at in self.positions)
        ]
        shortest = min((n for shape in shapes for n in shape if n > 1), default=1)
        for bound in (min(shortest, _INT8_MAX), 1) if unknown else ():
            yield [np.asarray(x % bound) if at in unknown else x for at, x in enumerate(arrays)]
