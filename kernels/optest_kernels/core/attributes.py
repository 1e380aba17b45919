"""Attribute types. A parser settles spelling only, so references may share it with kernels.

An operator's signature names each parser in `Annotated`. A parser returns plain hashable
values, accepts its own result, and says what is allowed; the caller adds operator and attribute.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np

from .dtypes import BFLOAT16, as_dtype
from .errors import unknown_name

Parser: TypeAlias = Callable[[Any], Any]
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Floats: TypeAlias = SupportsFloat | Sequence[SupportsFloat]

REQUIRED: Any = object()
# Far above any real size, and low enough that sums of attributes cannot overflow 64 bits.
LARGEST_INTEGER = 2**48


@dataclass(frozen=True)
class Attribute:
    parse: Parser = lambda value: value
    default: Any = REQUIRED


def flag(value: Any) -> bool:
    if isinstance(value, bool | np.bool_ | int | np.integer) and value in (0, 1):
        return bool(value)
    raise TypeError("it must be True or False")


def integer(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError("it takes integers")
    if abs(int(value)) > LARGEST_INTEGER:
        raise ValueError("it must lie within +-2**48")
    return int(value)


def real(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real, BFLOAT16.type)):
        raise TypeError("it takes real numbers")
    return float(value)


def one_of(*choices: str, **aliases: str) -> Parser:
    """An enumeration that ignores letter case and returns the spelling given here."""
    spellings = {choice.lower(): choice for choice in choices}
    spellings |= {alias.lower(): choice for alias, choice in aliases.items()}

    def parse(value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError(f"it must be one of {', '.join(choices)}")
        if value.lower() not in spellings:
            raise ValueError(unknown_name("value", value, [*choices, *aliases]))
        return spellings[value.lower()]

    return parse


def several(parse_one: Parser) -> Parser:
    """One value or a list, tuple or vector of them, as a tuple."""

    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, np.ndarray):
            value = value.tolist()
        return tuple(map(parse_one, value if isinstance(value, list | tuple) else (value,)))

    return parse


def optional(parse: Parser) -> Parser:
    return lambda value: None if value is None else parse(value)


integers = several(integer)
reals = several(real)


def pair(value: Any) -> tuple[int, ...]:
    """(height, width)."""
    sizes: tuple[int, ...] = integers(value)
    if len(sizes) not in (1, 2):
        raise ValueError("it must be one positive integer, or two (height, width)")
    return sizes * (2 // len(sizes))


def positive_pair(value: Any) -> tuple[int, ...]:
    if min(sizes := pair(value)) < 1:
        raise ValueError("it must be one positive integer, or two (height, width)")
    return sizes


def four_sides(value: Any) -> tuple[int, ...]:
    """(top, bottom, left, right), each at least 0."""
    sides: tuple[int, ...] = integers(value)
    if len(sides) not in (1, 2, 4) or min(sides) < 0:
        raise ValueError(
            "it must be one integer, two (height, width) or four (top, bottom, left, right),"
            " none negative"
        )
    return tuple(side for side in sides for _ in range(4 // len(sides)))


Flag = Annotated[bool, flag]
Integer = Annotated[SupportsIndex, integer]
Integers = Annotated[Ints, integers]
Real = Annotated[SupportsFloat, real]
Reals = Annotated[Floats, reals]
DTypeName = Annotated[Any, as_dtype]
PositivePair = Annotated[Ints, positive_pair]
Paddings = Annotated[Ints, four_sides]
PaddingAlgorithm = Annotated[str, one_of("EXPLICIT", "SAME", "VALID")]
Layout = Annotated[str, one_of("NCHW", "NHWC", AnyLayout="NCHW")]
