"""Calls that change sizes, scalars, indices, layouts and values all at once.

Many faults lie on a path that several conditions choose, such as one row, a factor of 0 and a
transposed operand. Each call here meets many such combinations. When one fails, its changes are
undone one by one, so the failure names only those that it needs.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from optest.judging.oracle import Arrays
from optest.model.case import Case
from optest.probes.memory import any_layout
from optest.running.buffers import Layout
from optest_kernels.core.dtypes import Shape

from .calls import OutputRange, Variation, Variations, answers, elements, shapes_of, varied
from .dimensions import Geometry
from .effort import Effort
from .indices import other_masks, other_positions, with_positions
from .resizing import Dimension, Resizer, resized, size_of
from .scalars import Choices, described
from .shapes import ShapeSearch

Item = TypeVar("Item")

_FEWEST, _MOST = 5, 160  # calls; between these, as many as the effort allows
_FOR_EACH_SCALAR = 6  # further calls that are always made, since scalars multiply the paths
_ROUNDS_AT_ONE = 2
_TINY = (1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 9)
_ALIGNED = (8, 16, 16, 32, 32, 64, 64, 128)  # for fast paths that want every axis a multiple
# Beside the usual tiles, and the head sizes that are no power of two.
_MIDDLING = (10, 12, 15, 20, 24, 31, 33, 40, 48, 63, 65, 72, 80, 112, 127, 129, 160, 192)
_LARGE = (255, 257, 384, 512, 513, 768, 1024, 2048)
# By turn, what each dimension is drawn from. None is its given size, and -n is n more.
_SIZES: tuple[tuple[int | None, ...], ...] = (
    (*_TINY, None, None, None),
    (*_TINY[2:], *_MIDDLING, -1, -1, -2, -3, -4, -8, *[None] * 8),
    (*_TINY[:4], *_ALIGNED, *_ALIGNED, None, None, None),
    (*_TINY, -1, -1, -2, -3, *[None] * 8),
    (*_TINY, *_MIDDLING[::2], *_LARGE, *_LARGE, *[None] * 5),
)
_ELEMENTS = (2**12, 2**13, 2**14, 2**12, 2**14)  # of all inputs, by turn, or else the given ones
_MOST_GROWN = 2**18  # elements that the outputs may be expected to have
_EMPTY_SHARE, _EQUAL_SHARE, _SCALAR_SHARE, _STRIDED_SHARE = 0.1, 0.15, 0.7, 0.3
_REPAIRS = 3  # times that a third of the changes is undone, for the reference to accept the rest
_FORWARD_PROBES = (
    *("negative", "nan", "ties", "infinities", "hundreds", "zeros", "very_negative", "large"),
    *("negative", "nan", "small", "unaligned", "spike", "edges", "offset", "positive", "constant"),
)
_BACKWARD_PROBES = ("negative", "ties", "zeros", "unaligned", "nan")


@dataclass(frozen=True)
class Mix:
    """How a call differs from the given one."""

    seed: int  # of its values
    sizes: Mapping[Dimension, int]
    scalars: Mapping[str, Any]
    layouts: Mapping[int, tuple[str, Layout]] = field(default_factory=dict)  # by argument
    indices: Mapping[int, float] = field(default_factory=dict)  # which other values, from 0 to 1
    probes: tuple[str, ...] = ()

    def with_one_change_fewer(self) -> Iterator["Mix"]:
        for name in "layouts", "indices", "scalars", "sizes":
            changes = getattr(self, name)
            for key in changes:
                fewer: Any = {name: {k: v for k, v in changes.items() if k != key}}
                yield replace(self, **fewer)


def _probes_for(case: Case) -> tuple[str, ...]:
    if case.gradient:
        return _BACKWARD_PROBES
    floating = [bool(each.format) for each in case.arguments]
    probes = (*_FORWARD_PROBES, "selections") * any(floating)
    return (
        *probes,
        *("stale",) * bool(case.scalars),
        *("integers", "collisions", "stale") * (not all(floating)),
    )


class Mixer:
    def __init__(
        self,
        geometry: Geometry,
        output_range: OutputRange,
        shapes: ShapeSearch | None,
        choices: Sequence[Choices],
        varied_parts: Collection[str],
    ) -> None:
        self._resizer, self._output_range = geometry.resizer, output_range
        self._case, self._search, self._choices = geometry.resizer.case, shapes, choices
        self._dimensions = geometry.dimensions if shapes else []
        self._given, self._varies_indices = shapes_of(self._case), "indices" in varied_parts
        self._rng = self._case.rng_for("mixed")
        self.fewest = _FEWEST + _FOR_EACH_SCALAR * len(choices)
        self._probes = _probes_for(self._case)
        self._decks: dict[object, list[Any]] = {}

    def variations(self, effort: Effort) -> Variations:
        for turn in range(_MOST if self._dimensions or self._choices else 0):
            if turn >= self.fewest and effort.left_after(1) < 0:
                return
            mix = self._drawn(turn)
            for _ in range(_REPAIRS + 1):
                if variation := self._variation(mix):
                    yield variation
                    break
                effort.add_invalid()
                mix = replace(
                    mix, sizes=self._most_of(mix.sizes), scalars=self._most_of(mix.scalars)
                )

    def _dealt(self, key: object, items: Sequence[Item]) -> Item:
        """As from a shuffled deck, so that few calls are enough for every item to come up."""
        if not self._decks.get(key):
            self._decks[key] = [items[at] for at in self._rng.permutation(len(items))]
        item: Item = self._decks[key].pop()
        return item

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def _most_of(self, changes: Mapping[Item, Any]) -> dict[Item, Any]:
        return {key: value for key, value in changes.items() if self._chance(2 / 3)}

    def _drawn(self, turn: int) -> Mix:
        case, sizes = self._case, self._sizes(turn % len(_SIZES))
        # An axis of 1 most often has a path of its own, so each in turn meets other scalars first.
        is_single = bool(self._choices) and turn < _ROUNDS_AT_ONE * len(self._dimensions)
        if is_single:
            single = self._dimensions[turn % len(self._dimensions)]
            assert self._search is not None
            sizes |= {single: 1} if 1 in self._search.taken[single] else {}
        shapes = self._shapes(sizes)
        scalars, room = {}, _MOST_GROWN / max(elements(shapes), 1)
        for choices in self._choices:
            if self._chance(
                0.5 if len(choices.values) == 1 else max(_SCALAR_SHARE, is_single * 0.9)
            ):
                value, growth = self._scalar(choices, shapes)
                if growth <= max(room, 1):
                    scalars[choices.scalar.name], room = value, room / max(growth, 1)
        layouts = {}  # those of the call itself, on which the probes of values then run too
        may_stride = case.contract.layout is None and "strided" not in case.contract.skip_probes
        for at, shape in enumerate(shapes) if may_stride and self._chance(_STRIDED_SHARE) else ():
            if not case.arguments[at].is_state and (found := any_layout(len(shape), self._rng)):
                layouts[at] = found
        indices = {
            at: self._rng.random()
            for at, each in enumerate(case.arguments)
            if self._varies_indices and not each.format and self._chance(0.5)
        }
        probes = [self._dealt("probe", self._probes) for _ in range(1 if case.gradient else 2)]
        probes += ["strided"] * (not layouts)
        if any(type(x) is float and not x for x in scalars.values()):
            probes.append("stale")
        return Mix(int(self._rng.integers(2**32)), sizes, scalars, layouts, indices, tuple(probes))

    def _sizes(self, style: int) -> dict[Dimension, int]:
        search = self._search
        sizes: dict[Dimension, int] = {}
        for dimension in self._dimensions:
            assert search is not None
            size, taken = self._dealt((style, dimension), _SIZES[style]), search.taken[dimension]
            if 0 in taken and self._chance(_EMPTY_SHARE):
                size = 0
            elif dimension in search.refused:
                size = self._dealt(dimension, [None, *sorted(n for n in taken if n <= _LARGE[-1])])
            elif sizes and self._chance(_EQUAL_SHARE):
                size = list(sizes.values())[-1] or None
            if size is not None and size < 0:
                size = size_of(self._given, dimension) - size
            # A size is left out if the reference was too slow for the longer ones.
            if size is not None and size <= max([*taken, _MIDDLING[-1]]):
                sizes[dimension] = size
        # Too many elements: dimensions become short, in a random order, until there are not.
        most = max(_ELEMENTS[style], elements(self._given))
        for at in self._rng.permutation(len(self._dimensions)):
            dimension, shapes = self._dimensions[at], self._shapes(sizes)
            if elements(shapes) <= most:
                break
            assert search is not None
            short = self._dealt("short", (1, 2, 2, 3, 4, 8))
            if dimension in search.refused:
                sizes.pop(dimension, None)
            elif short < size_of(shapes, dimension):
                sizes[dimension] = short
        return sizes

    def _scalar(self, choices: Choices, shapes: Sequence[Shape]) -> tuple[Any, float]:
        """A value, and how many times larger it may make the outputs."""
        pairs, given = list(zip(choices.values, choices.growths, strict=True)), choices.scalar.value
        if choices.is_switch or type(given) not in (int, float):
            return self._dealt(choices.scalar.name, pairs)
        favoured = choices.favoured * (4 if type(given) is float else 2)
        pairs += [pair for value in favoured for pair in pairs if pair[0] == value]
        is_count = type(given) is int and max(choices.values) > max(map(len, shapes), default=0)
        largest, growth = max(pairs)
        if is_count and growth * max(given, 1) <= largest and self._chance(0.3):
            # Relative to this call's own axes. The outputs grow no faster than the integer.
            length = self._rng.choice([1, *(n for shape in shapes for n in shape if n > 4)])
            value = int(self._dealt("near", (0.3, 0.5, 0.8, 1, 1)) * length)
            value = max(value + self._dealt("beside", (-1, 0, 0, 1)), 1)
            return value, max(growth, 1) ** 0.5 * value / max(given, 1) if growth > 1 else 1
        return self._dealt(choices.scalar.name, pairs)

    def _shapes(self, sizes: Mapping[Dimension, int]) -> list[Shape]:
        shapes = self._given
        for dimension, size in sizes.items():
            assert self._search is not None
            shapes = self._search.sizes.at(shapes, dimension, size)
        return shapes

    def _variation(self, mix: Mix) -> Variation | None:
        rng, shapes = np.random.default_rng(mix.seed), self._shapes(mix.sizes)
        resizer = replace(self._resizer, case=self._case.with_scalars(mix.scalars))
        if elements(shapes) > max(2 * _ELEMENTS[-1], elements(self._given)):
            return None
        if mix.sizes:
            drawn = resizer.drawn(shapes, rng)
        else:
            drawn = (resizer.case, answer) if (answer := answers(resizer.case)) else None
        if not drawn or not self._output_range.admits(drawn[1]) or self._broadcasts(resizer, mix):
            return None
        words = [drawn[0].describe_shapes()] * bool(mix.sizes)
        followers = {name for name, _ in resizer.followers if mix.sizes}
        changed = {
            k: x for k, x in drawn[0].scalar_values.items() if k in {*mix.scalars, *followers}
        }
        words += [described(changed)] * bool(changed)
        for at, which in mix.indices.items():
            if found := self._with_other_indices(drawn[0], at, which, rng):
                drawn = found[1:]
                words.append(found[0])
        case, answer = drawn
        arguments = list(case.arguments)
        for at, (text, layout) in mix.layouts.items():
            arguments[at] = replace(arguments[at], steps=layout.steps(shapes[at]))
            words.append(f"{arguments[at].name} {text}")
        case = varied(replace(case, arguments=tuple(arguments)))
        situation, simpler = ", ".join(words) or "the given call", partial(self._simpler, mix)
        name = "shapes" if self._search and not mix.scalars else "scalars"
        is_plain = not (mix.scalars or mix.indices or mix.layouts or 0 in mix.sizes.values())
        is_declared = case.search.declares_shapes and is_plain
        return Variation(case, situation, is_declared, answer, mix.probes, name, simpler=simpler)

    def _simpler(self, mix: Mix) -> Iterator[Variation]:
        return filter(None, map(self._variation, mix.with_one_change_fewer()))

    def _broadcasts(self, resizer: Resizer, mix: Mix) -> bool:
        """Whether the reference takes the sizes of 1 only because it broadcasts them."""
        shapes = self._shapes(mix.sizes)
        ones = [x for x in mix.sizes if size_of(shapes, x) == 1 != size_of(self._given, x)]
        if not ones or self._search is None or self._search.are_independent:
            return False
        # An axis of 2 or 3 grows too, or it could be what the 1 is broadcast against.
        sizes = {x: size_of(shapes, x) for x in self._dimensions}
        for dimension in (x for x in sizes if x in ones or sizes[x] in (2, 3)):
            shapes = resized(shapes, dimension, 2 * sizes[dimension])
        return not resizer.accepts(shapes)

    def _with_other_indices(
        self, case: Case, at: int, which: float, rng: np.random.Generator
    ) -> tuple[str, Case, Arrays] | None:
        positions = self._resizer.positions
        others = list(other_masks(case.arguments[at]))
        if at in positions and case.inputs[at].size:
            others += other_positions(case, at, positions[at], rng, self._case.arguments[at])
        if not others:
            return None
        text, values = others[math.floor(which * len(others))]
        other = with_positions(case, at, values, positions)
        answer = answers(other)
        return (text, other, answer) if answer and self._output_range.admits(answer) else None
