"""What a user wraps an argument in, to say what it means."""

import numbers
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Wrapper:
    value: Any  # an array; in register_op, the name of an input

    def __post_init__(self) -> None:
        if isinstance(self.value, Wrapper | OneOf):
            inner, outer = type(self.value).__name__, type(self).__name__
            raise TypeError(f"optest.{outer} cannot wrap optest.{inner}: an argument has one role")


class InOut(Wrapper):
    """An array that the kernel updates, and so does the reference.

    Its new contents are judged as an output, and what the reference leaves alone must not change.
    """


class Fixed(Wrapper):
    """An array that is valid only as given, such as a table, a seed or a structured matrix.

    Probes keep its values and its shape, and it gets no gradient check.
    """


@dataclass(frozen=True, eq=False)
class Indices(Wrapper):
    """Positions below `limit`, or `ignore`. Both ends, repeats and the ignored value are tried.

    Without `limit`, the reference shows which axis they index.
    """

    limit: int | None = None
    ignore: int | None = None
    unique: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, number in ("limit", self.limit), ("ignore", self.ignore):
            if isinstance(number, bool) or not isinstance(number, numbers.Integral | None):
                raise TypeError(f"optest.Indices: {name} must be an integer, not {number!r:.80}")


class Offsets(Wrapper):
    """Rising boundaries of segments, with fixed ends. Empty, single and uneven ones are tried."""


class OneOf:
    """The legal values of a scalar. The first is the given one, and all are tried."""

    def __init__(self, first: Any, *others: Any) -> None:
        self.choices = (first, *others)
        if any(isinstance(choice, Wrapper | OneOf) for choice in self.choices):
            raise TypeError("optest.OneOf takes plain values, not other wrappers")

    def __repr__(self) -> str:
        return f"OneOf{self.choices!r}"
