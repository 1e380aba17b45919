"""A kernel's arguments, and what each of them means."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from optest_kernels.core.contract import Interval
from optest_kernels.core.dtypes import DType, Shape, is_floating

from .quantized import Scheme
from .rounding import Format, NDArray, format_of

_SPARSEST = 8  # elements spanned for each one held; one of q, k and v in a packed array spans 3
_SMALL_SPAN = 2**16  # elements, which cost little to fill however few are held


class Role(Enum):
    DATA = auto()  # any values will do
    IN_OUT = auto()  # data that the kernel updates, so that its new contents are a result
    FIXED = auto()  # only these values and this shape are valid
    INDICES = auto()
    OFFSETS = auto()  # rising boundaries of segments
    CODES = auto()  # of a Quantized
    SCALES = auto()  # what follows those: its scales, zero points or global scale


@dataclass(frozen=True)
class IndexRules:
    limit: int | None = None  # every index is below it; None leaves it to the reference
    ignore: int | None = None
    unique: bool = False


@dataclass(frozen=True, eq=False)
class Argument:
    """An array that the kernel is given."""

    name: str
    values: NDArray  # in C order, since the checker indexes it flatly
    role: Role = Role.DATA
    steps: Shape | None = None  # the strides that the kernel gets, in elements; None if dense
    domain: Interval | None = None
    clobbered: bool = False  # the kernel may destroy it
    is_state: bool = False  # a module's parameter or buffer, which follows the call's own arrays
    indices: IndexRules = dataclasses.field(default_factory=IndexRules)
    scheme: Scheme | None = None  # of codes

    @property
    def dtype(self) -> DType:
        return np.dtype(self.values.dtype)

    @property
    def format(self) -> Format | None:
        return format_of(self.dtype) if is_floating(self.dtype) else None

    @property
    def is_quantized(self) -> bool:
        return self.role in (Role.CODES, Role.SCALES)

    @property
    def probing_steps(self) -> Shape | None:
        """The strides for most calls. They are the given ones, unless other values would not fit
        those, as in a broadcast array, or the gaps would take far more memory than the elements."""
        if self.steps is None:
            return None
        shape = self.values.shape
        span = sum(abs(step) * (length - 1) for step, length in zip(self.steps, shape, strict=True))
        if overlaps_itself(shape, self.steps) or span > max(
            _SPARSEST * self.values.size, _SMALL_SPAN
        ):
            return None if 0 in self.steps else packed_steps(shape, self.steps)
        return self.steps

    def holding(self, values: NDArray) -> "Argument":
        """With other values. At another shape it has no gaps, but its axes keep their order."""
        steps = self.steps
        if steps is not None and values.shape != self.values.shape:
            steps = packed_steps(values.shape, steps) if values.ndim == len(steps) else None
        return dataclasses.replace(self, values=np.asarray(values, order="C"), steps=steps)


@dataclass(frozen=True, eq=False)
class Scalar:
    """An argument that holds no array: a number, a flag, a string, a tuple of sizes."""

    name: str
    value: Any
    choices: tuple[Any, ...] | None = None  # all its legal values, if they were declared


def decoded_inputs(arguments: Sequence[Argument], arrays: Sequence[NDArray]) -> tuple[NDArray, ...]:
    """With one float64 array in place of the parts of each Quantized."""
    return tuple(
        each.scheme.decoded(arrays[at : at + len(each.scheme.parts)]) if each.scheme else arrays[at]
        for at, each in enumerate(arguments)
        if each.role is not Role.SCALES
    )


def dense_steps(shape: Shape) -> Shape:
    steps, step = [], 1
    for length in reversed(shape):
        steps.append(step)
        step *= max(length, 1)
    return tuple(reversed(steps))


def packed_steps(shape: Shape, like: Shape) -> Shape:
    """Strides with no gaps, and with the axes in the order that the strides `like` give them."""
    if 0 in like:
        return dense_steps(shape)
    order = sorted(range(len(shape)), key=lambda axis: -abs(like[axis]))
    steps = dense_steps(tuple(shape[axis] for axis in order))
    return tuple(steps[order.index(axis)] for axis in range(len(shape)))


def overlaps_itself(shape: Shape, steps: Shape) -> bool:
    """Whether two elements may share an address, as in a broadcast array or a sliding window."""
    reach = 1
    for step, length in sorted(zip(map(abs, steps), shape, strict=True)):
        if length > 1 and step < reach:
            return True
        reach += step * (length - 1)
    return False
