"""Finds which axes of the inputs can change size, and what must change together with each."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optest.judging.oracle import Arrays, replaced
from optest.model.case import Case
from optest.model.rounding import round_to, widen
from optest_kernels.core.dtypes import Shape

from .calls import answers, same, shapes_of
from .links import linked
from .positions import Axis, Extent, Positions, positions_in, size_of_extent
from .resizing import (
    Dimension,
    Integer,
    Resizer,
    integers_in,
    is_resizable,
    resized,
    size_of,
    with_integers,
)

_MOST_GROUPINGS = 64  # tried per axis; batch norm's five operands need 31


@dataclass(frozen=True, eq=False)
class Geometry:
    resizer: Resizer
    dimensions: list[Dimension]  # in the order of the first input's axes, then the others'

    def on(self, case: Case) -> "Geometry":
        """For another call with the same axes."""
        return Geometry(replace(self.resizer, case=case), self.dimensions)

    def name(self, dimension: Dimension) -> str:
        """The name that the user gave it, or else its place."""
        case, (at, axis) = self.resizer.case, min(dimension)
        if case.search.axis_names and (name := case.search.axis_names[at][axis]):
            return name
        for (scalar, index), extent in self.resizer.followers.items():
            if (
                index is None
                and len(extent) == 1
                and extent[0] in dimension
                and scalar.isidentifier()
            ):
                return scalar
        return f"axis {axis} of {case.input_name(at)}"


def operator_geometry(case: Case) -> Geometry:
    """The cautious one that every operator gets: scalars stay, and aligned axes stay together."""
    resizer = Resizer(case, positions_in(case, guess=False))
    return Geometry(*_tied(resizer, {}))


def geometry_of(case: Case, positions: Mapping[int, Positions] | None = None) -> Geometry:
    """Axes that are equal only by chance move apart, and a scalar that is a size follows."""
    resizer = Resizer(case, positions_in(case, guess=True) if positions is None else positions)
    integers = integers_in(case)
    given = answers(case) if integers or case.inputs[1:] else None
    used = {name for name in integers if _is_used(case, name, given)}
    unused = {k: v for k, v in integers.items() if k not in used}
    resizer = following_counts(resizer, unused)
    integers = {k: v for k, v in integers.items() if k not in resizer.followers}
    if case.search.axis_names:
        dimensions = _named(case)
    else:
        resizer, tied = _tied(resizer, integers)
        ignored = {at for at in range(len(case.inputs)) if _is_ignored(case, at, given)}
        apart = [part for dimension in tied for part in _parts(resizer, dimension, ignored)]
        dimensions = _joining_ignored(case, apart, ignored)
        dimensions += linked(resizer, dimensions, integers.values())
    for name, value in integers.items():
        if name not in resizer.followers:
            resizer, dimensions = _following_if_a_size(
                resizer, dimensions, name, value, name in used
            )
    return Geometry(replace(resizer, equal=ambiguous_sizes(case)), sorted(dimensions, key=min))


def _grows(resizer: Resizer, dimension: Dimension) -> bool:
    """Doubling keeps a size divisible by whatever divided it, and cannot pass by broadcasting.

    With `vary`, a size that must stay odd, as that of a centred window must, is tripled.
    """
    shapes = shapes_of(resizer.case)
    size = size_of(shapes, dimension)
    may_triple = bool(resizer.case.search.vary) and size > 1 and size % 2 == 1
    larger = [max(2 * size, 2), *[3 * size] * may_triple]
    return any(resizer.accepts(resized(shapes, dimension, n)) for n in larger)


def _named(case: Case) -> list[Dimension]:
    axes: dict[str, list[Axis]] = {}
    for at, names in enumerate(case.search.axis_names or ()):
        for axis, name in enumerate(names):
            if name:
                axes.setdefault(name, []).append((at, axis))
    groups = map(frozenset, axes.values())
    return [group for group in groups if all(is_resizable(case.arguments[at]) for at, _ in group)]


def _tied(resizer: Resizer, integers: dict[Integer, int]) -> tuple[Resizer, list[Dimension]]:
    """The dimensions, and a resizer with those of the `integers` that must follow one."""
    case, shapes = resizer.case, shapes_of(resizer.case)
    movable = [at for at, argument in enumerate(case.arguments) if is_resizable(argument)]
    free = [(at, axis) for at in movable for axis in range(len(shapes[at]))]
    largest = max((case.inputs[at].size for at in movable), default=0)
    found = []
    while free:
        leader, *free = free
        size = shapes[leader[0]][leader[1]]
        equal = [(at, axis) for at, axis in free if shapes[at][axis] == size]
        sizes = [
            name for name, n in integers.items() if n == size and name not in resizer.followers
        ]
        size_choices = dict.fromkeys([(), *((name,) for name in sizes), tuple(sizes)])
        groups = itertools.islice(_groupings(leader, equal, shapes), _MOST_GROUPINGS)
        for group, following in itertools.product(groups, size_choices):
            # An axis of 1 in a lesser array is there to be broadcast.
            if (
                case.search.vary
                and size == 1
                and all(case.inputs[at].size < largest for at, _ in group)
            ):
                continue
            if _grows(candidate := resizer.following(dict.fromkeys(following, (leader,))), group):
                resizer, free = candidate, [axis for axis in free if axis not in group]
                found.append(group)
                break
    return resizer, found


def _groupings(leader: Axis, equal: list[Axis], shapes: Sequence[Shape]) -> Iterator[Dimension]:
    def from_the_end(axis: Axis) -> int:
        return len(shapes[axis[0]]) - axis[1]

    # First the axes that broadcasting lines up: a reference would let one of them change alone,
    # and then ask the kernel for a broadcast that it never promised.
    yield frozenset([leader, *(x for x in equal if from_the_end(x) == from_the_end(leader))])
    for count in range(len(equal) + 1):
        for others in itertools.combinations(equal, count):
            yield frozenset([leader, *others])


def _parts(resizer: Resizer, dimension: Dimension, ignored: set[int]) -> list[Dimension]:
    """The dimension, split wherever the reference lets a part of it grow alone."""
    if size_of(shapes_of(resizer.case), dimension) < 2:
        return [dimension]
    axes = sorted(dimension)
    parts = (frozenset(x) for n in range(1, len(axes)) for x in itertools.combinations(axes, n))
    for part in itertools.islice(parts, _MOST_GROUPINGS):
        halves = part, dimension - part
        if all({at for at, _ in half} - ignored for half in halves) and _grows(resizer, part):
            are_indices = all(at in resizer.positions for at, _ in halves[1])  # as in a gather
            if not are_indices and _is_cut_to_fit(resizer, part):
                break
            if not any(_shapes_an_output(resizer, half) for half in halves):
                continue  # such as the page sizes of two caches, which no kernel lets differ
            return [each for half in halves for each in _parts(resizer, half, ignored)]
    return [dimension]


def _shapes_an_output(resizer: Resizer, part: Dimension) -> bool:
    shapes, given = shapes_of(resizer.case), answers(resizer.case) or ()
    sizes = 2 * size_of(shapes, part), -(-size_of(shapes, part) // 2)
    calls = (resizer.drawn(resized(shapes, part, n), np.random.default_rng(0)) for n in sizes)
    return any([y.shape for y in call[1]] != [y.shape for y in given] for call in calls if call)


def _is_cut_to_fit(resizer: Resizer, part: Dimension) -> bool:
    """Whether the reference takes a longer part only by ignoring what is added.

    The rest must then not outgrow it: a library that does not compare the two reads out of bounds.
    """
    shapes = shapes_of(resizer.case)
    size = size_of(shapes, part)
    drawn = resizer.drawn(resized(shapes, part, 2 * size), np.random.default_rng(0))
    half = drawn and replace(resizer, case=drawn[0]).cropped(part, slice(0, size))
    return bool(drawn and half and same(drawn[1], answers(half)))


def _is_ignored(case: Case, at: int, given: Arrays | None) -> bool:
    """Whether the reference has no use for an array, such as a workspace or a saved result."""
    x = case.inputs[at]
    if case.is_valid or not case.arguments[at].format or len(case.inputs) == 1:
        return False
    other = round_to(
        widen(x) * np.random.default_rng(0).uniform(0.25, 0.75, x.shape) + 0.25, x.dtype
    )
    return same(given, answers(case.with_inputs(replaced(case.inputs, at, other))))


def _joining_ignored(case: Case, dimensions: list[Dimension], ignored: set[int]) -> list[Dimension]:
    """The kernel may still need an ignored array to fit, so its axes follow all of their size."""
    shapes, joined = shapes_of(case), dimensions
    for dimension in dimensions:
        if {at for at, _ in dimension} <= ignored:
            alike = [x for x in joined if size_of(shapes, x) == size_of(shapes, dimension)]
            joined = [*(x for x in joined if x not in alike), frozenset().union(*alike)]
    return [x for x in joined if {at for at, _ in x} - ignored]


def _is_used(case: Case, name: Integer, given: Arrays | None) -> bool:
    """Whether another value of the integer, alone, gives another valid answer."""
    value = integers_in(case)[name]
    others = (answers(with_integers(case, {name: n})) for n in (value + 1, value // 2, 1, 0))
    return any(other is not None and not same(other, given) for other in others)


def following_counts(resizer: Resizer, integers: dict[Integer, int]) -> Resizer:
    """With those of the integers that count the elements of several axes, or bytes."""
    return _following_bytes(resizer.following(_products(resizer.case, integers)), integers)


def _runs(shapes: Sequence[Shape]) -> list[Extent]:
    """Neighbouring axes whose product may be a scalar, such as a count of rows or of elements."""
    return [
        tuple((at, axis) for axis in range(start, stop + 1))
        for at, shape in enumerate(shapes)
        for start, stop in itertools.combinations(range(len(shape)), 2)
    ]


def _products(case: Case, integers: dict[Integer, int]) -> dict[Integer, Extent]:
    """The integers that are no axis's size but a product of some."""
    shapes = shapes_of(case)
    by_size = {size_of_extent(shapes, run): run for run in reversed(_runs(shapes))}
    single = {length for shape in shapes for length in shape}
    return {k: by_size[n] for k, n in integers.items() if n in by_size and n not in single}


def _following_bytes(resizer: Resizer, unused: dict[Integer, int]) -> Resizer:
    """For the integers that are no count of elements, but the bytes of an array or of its rows."""
    case, shapes = resizer.case, shapes_of(resizer.case)
    counts = {length for shape in shapes for length in shape}
    found: dict[int, tuple[Extent, int]] = {}
    for at, x in enumerate(case.inputs):
        for first in range(x.ndim):
            extent = tuple((at, axis) for axis in range(first, x.ndim))
            size = size_of_extent(shapes, extent) * x.itemsize
            # A power of two beside a row of that many bytes is more likely the size of a block.
            if first == 0 or size & (size - 1):
                found.setdefault(size, (extent, x.itemsize))
    names = [k for k, n in unused.items() if n in found.keys() - counts]
    names = [name for name in names if name not in resizer.followers]
    resizer = resizer.following({name: found[unused[name]][0] for name in names})
    return replace(resizer, widths={name: found[unused[name]][1] for name in names})


def ambiguous_sizes(case: Case) -> list[list[Extent]]:
    """For each integer that the reference ignores, the axis and the products that it could be."""
    shapes, groups = shapes_of(case), []
    axes = [((at, axis),) for at, shape in enumerate(shapes) for axis in range(len(shape))]
    for name, value in integers_in(case).items():
        single, runs = (
            [x for x in each if size_of_extent(shapes, x) == value]
            for each in (axes, _runs(shapes))
        )
        extents, halved = [*single[:1], *runs], with_integers(case, {name: value // 2})
        if value > 1 and extents[1:] and same(answers(case), answers(halved)):
            groups.append(extents)
    return groups


def _following_if_a_size(
    resizer: Resizer, dimensions: list[Dimension], name: Integer, value: int, is_used: bool
) -> tuple[Resizer, list[Dimension]]:
    """For an integer that equals a size, although the reference would let the two part.

    The kernel may take it for that size. Where it could be that of several dimensions, they stay
    equal. It is no size if it matters to the reference and the dimension is a mere batch.
    """
    case, shapes = resizer.case, shapes_of(resizer.case)
    alike = [x for x in dimensions if size_of(shapes, x) == value]
    geometry = Geometry(resizer, dimensions)
    alike = [x for x in alike if geometry.name(x) == name[0]] or alike
    alike = [x for x in alike if not (is_used and (value < 2 or _is_batch(resizer, x)))]
    if not alike:
        return resizer, dimensions
    joined: Dimension = frozenset().union(*alike)
    candidate = resizer.following({name: (min(joined),)})
    if not _grows(candidate, joined):
        return resizer, dimensions
    others = [x for x in dimensions if x not in alike]
    fixed = [n for at, x in enumerate(case.arguments) if not is_resizable(x) for n in shapes[at]]
    if value in fixed and not is_used:  # it may as well be the size of an axis that cannot move
        return resizer, others
    return candidate, [*others, joined]


def _is_batch(resizer: Resizer, dimension: Dimension) -> bool:
    """Whether to crop the dimension merely crops the first output."""
    size = size_of(shapes_of(resizer.case), dimension)
    half = resizer.cropped(dimension, slice(0, size // 2))
    whole, part = answers(resizer.case), half and answers(half)
    if not whole or not part or whole[0].ndim != part[0].ndim or whole[0].size <= part[0].size:
        return False
    start = whole[0][tuple(map(slice, part[0].shape))]
    return start.shape == part[0].shape and bool(np.allclose(start, part[0], equal_nan=True))
