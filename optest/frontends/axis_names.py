"""Reads the `shapes` and `sizes` keywords."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from optest.model.arguments import Argument, Role
from optest.model.case import AxisNames, Case
from optest_kernels.core.errors import unknown_name

_ANY_LEADING = "..."


def parse_axis_names(shapes: Any, case: Case) -> AxisNames | None:
    """One group of names per array, as in "... k, k n". A number stands for a fixed size."""
    if shapes is None:
        return None
    if not isinstance(shapes, str):
        raise TypeError(f"shapes is a string such as 'm k, k n', not {shapes!r:.80}")
    groups = [group.split() for group in shapes.split(",")]
    named = [argument for argument in case.arguments if _is_named(argument)]
    if len(groups) != len(named):
        raise ValueError(
            f"shapes={shapes!r:.200} describes {len(groups)} array(s), but there are {len(named)}:"
            f" {', '.join(argument.name for argument in named)}"
        )
    sizes: dict[str, int] = {}
    names = (_names(words, argument, sizes) for words, argument in zip(groups, named, strict=True))
    return tuple(next(names) if _is_named(x) else (None,) * x.values.ndim for x in case.arguments)


def _is_named(argument: Argument) -> bool:
    """A Quantized has one group of names, for its codes as they are stored."""
    return not argument.is_state and argument.role is not Role.SCALES


def _names(words: list[str], argument: Argument, sizes: dict[str, int]) -> tuple[str | None, ...]:
    shape, text = argument.values.shape, " ".join(words)
    if words[:1] == [_ANY_LEADING]:
        # Leading axes line up from the right, as in broadcasting, where an axis of 1 stays 1.
        leading = shape[: max(len(shape) - len(words) + 1, 0)]
        spelt = ["1" if n == 1 else f"_leading_{len(leading) - i}" for i, n in enumerate(leading)]
        words = [*spelt, *words[1:]]
    if len(words) != len(shape):
        raise ValueError(f"shapes: {text!r:.200} does not fit {argument.name}, of shape {shape}")
    for word, size in zip(words, shape, strict=True):
        if not (word.isidentifier() or word.isdecimal()):
            raise ValueError(f"shapes: {word!r:.80}, for {argument.name}, is no name or number")
        if (due := int(word) if word.isdecimal() else sizes.setdefault(word, size)) != size:
            raise ValueError(
                f"shapes: {text!r:.200} does not fit {argument.name}, of shape {shape}: an axis of"
                f" {size} stands where {word!r} is {due}"
            )
    return tuple(None if word.isdecimal() else word for word in words)


def parse_sizes(sizes: Any, axis_names: AxisNames | None, case: Case) -> dict[str, Sequence[int]]:
    """A name is one from `shapes`, or that of an integer argument which gives an axis's size."""
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise TypeError(f"sizes is a dict such as {{'k': range(16, 4097, 16)}}, not {sizes!r:.80}")
    known = [name for names in axis_names or () for name in names if name]
    lengths = {length for x in case.inputs for length in x.shape}
    known += [
        each.name for each in case.scalars if type(each.value) is int and each.value in lengths
    ]
    parsed: dict[str, Sequence[int]] = {}
    for name, allowed in sizes.items():
        if name not in known:
            problem = unknown_name("axis", str(name), dict.fromkeys(known))
            raise ValueError(f"sizes: {problem if known else 'first name the axes with shapes='}")
        parsed[name] = _ascending(name, allowed)
    return parsed


def _ascending(name: str, allowed: Any) -> Sequence[int]:
    if isinstance(allowed, range):  # it may be far too long to list
        ascending: Sequence[int] = allowed if allowed.step > 0 else allowed[::-1]
    elif hasattr(allowed, "__len__") and all(isinstance(x, numbers.Integral) for x in allowed):
        ascending = sorted(map(int, allowed))
    else:
        raise TypeError(f"sizes: {name!r} takes a sequence of integers, not {allowed!r:.80}")
    if not ascending or ascending[0] < 0:
        raise ValueError(f"sizes: {name!r} needs one size or more, none negative")
    return ascending
