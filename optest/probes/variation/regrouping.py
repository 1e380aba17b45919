"""Integers that can only change together with an axis, as a convolution's groups do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .calls import OutputRange, Variation, Variations, answers, shapes_of, varied
from .dimensions import Geometry
from .resizing import integers_in, is_resizable, resized, with_integers
from .scalars import Choices

_MOST_AXES = 12


def regrouped(
    geometry: Geometry,
    output_range: OutputRange,
    choices: Sequence[Choices],
    rng: np.random.Generator,
) -> Variations:
    """For each integer that has no other valid value alone, the axis that is a multiple of it."""
    resizer, case = geometry.resizer, geometry.resizer.case
    shapes, free = shapes_of(case), {each.scalar.name for each in choices}
    axes = [
        (at, axis)
        for at, shape in enumerate(shapes)
        for axis in range(len(shape))
        if is_resizable(case.arguments[at]) and not case.search.axis_names
    ]
    for name, given in integers_in(case).items():
        if name[0] in free or name in resizer.followers or given < 1:
            continue
        if answers(with_integers(case, {name: 2 * given})) is not None:
            continue  # the reference ignores it
        for at, axis in axes[:_MOST_AXES]:
            each, rest = divmod(shapes[at][axis], given)
            for value in dict.fromkeys([2 * given, 1, 3, 4, 8]) if each and not rest else ():
                other = replace(resizer, case=with_integers(case, {name: value}))
                drawn = other.drawn(resized(shapes, frozenset([(at, axis)]), each * value), rng)
                if drawn is None and value == 2 * given:
                    break
                if drawn and value != given and output_range.admits(drawn[1]):
                    situation = f"{name[0]}={value} with {drawn[0].describe_shapes()}"
                    yield Variation(varied(drawn[0]), situation, False, drawn[1])
