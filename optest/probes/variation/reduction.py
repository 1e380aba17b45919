"""A small call that stands in for a large one, for the probes to run on."""

from collections.abc import Collection

import numpy as np

from optest.model.arguments import Role
from optest.model.case import Case
from optest_kernels.core.dtypes import Shape

from .blocks import shortest_blocked_axes
from .calls import elements, shapes_of
from .dimensions import ambiguous_sizes, following_counts
from .positions import positions_in
from .resizing import Resizer, integers_in, is_resizable
from .sizes import nearest

LARGE = 2**17  # elements of all inputs; the probes take about a second on so many
_TARGET_ELEMENTS = 2**15
_BLOCK = 128  # the usual tile: longer axes are halved first, and down to here
_SHORTEST_LAST = 32  # a last axis keeps a few vectors


def reduced(case: Case) -> Case | None:
    """None if the call is small already, or if the reference accepts no smaller one.

    Nothing is known yet of the axes, and to ask the reference at full size is slow. So equal sizes
    stay equal, and they are only halved, which keeps most of what divides them.
    """
    shapes = shapes_of(case)
    if elements(shapes) <= LARGE:
        return None
    names = case.search.axis_names or [["named"] * len(shape) for shape in shapes]
    axes = {(at, axis): n for at, shape in enumerate(shapes) for axis, n in enumerate(shape)}
    fixed = {
        size
        for (at, axis), size in axes.items()
        if not (is_resizable(case.arguments[at]) and names[at][axis])
        and case.arguments[at].role is not Role.SCALES
    }
    bare = Resizer(case, positions_in(case, guess=True, ask=False), equal=ambiguous_sizes(case))
    counting = following_counts(bare, integers_in(case))
    extents = {size: (axis,) for axis, size in axes.items()}
    followers = {name: extents[n] for name, n in integers_in(case).items() if n in extents}
    resizers = counting.following(followers), counting, bare.following(followers), bare
    free = sorted(set(axes.values()) - fixed)
    for kept in [(), *((size,) for size in free), *(set(free) - {size} for size in free)]:
        smaller = _halved(case, {*fixed, *kept})
        for candidate in resizers if smaller != shapes else ():
            if drawn := candidate.drawn(smaller, np.random.default_rng(case.seed % 2**64)):
                return drawn[0]
    return None


def _halved(case: Case, fixed: Collection[int]) -> list[Shape]:
    given = shapes_of(case)
    sizes = {n: n for shape in given for n in shape}
    last = {shape[-1] for shape in given if shape}

    def shapes() -> list[Shape]:
        return [tuple(sizes[n] for n in shape) for shape in given]

    allowed = {
        n: case.search.sizes[name]
        for names, shape in zip(case.search.axis_names or (), given, strict=False)
        for name, n in zip(names, shape, strict=True)
        if name and name in case.search.sizes
    }
    integers = ((name, n) for (name, index), n in integers_in(case).items() if index is None)
    listed = {n: case.search.sizes[name] for name, n in integers if name in case.search.sizes}
    allowed = listed | allowed
    blocked = shortest_blocked_axes(case)
    for floor, last_floor in (_BLOCK, _BLOCK), (2, _BLOCK), (2, _SHORTEST_LAST):
        while elements(shapes()) > _TARGET_ELEMENTS:
            halves = {n: nearest(allowed.get(n), -(-size // 2)) for n, size in sizes.items()}
            floors = {n: max(last_floor if n in last else floor, blocked.get(n, 0)) for n in sizes}
            open_ = [n for n in sizes if n not in fixed and floors[n] <= halves[n] < sizes[n]]
            if not open_:
                break
            longest = max(open_, key=sizes.__getitem__)
            sizes[longest] = halves[longest]
    return shapes()
