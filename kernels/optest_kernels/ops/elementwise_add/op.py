"""elementwise_add: signature and broadcasting rules."""

import itertools
import math
from dataclasses import dataclass
from typing import Unpack

from ...core.attributes import Integer
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Shape, Spec
from ...core.op import Plan


@dataclass(frozen=True)
class AddPlan(Plan):
    """The output as the fewest axes, at least one, that keep each operand's broadcasting.

    Strides count elements. An operand's is 0 along the axes it is broadcast on, which are the
    ones its gradient sums over. Along the last axis it is 0 or 1.
    """

    shape: Shape
    x_strides: tuple[int, ...]
    y_strides: tuple[int, ...]


def _plan(x: Spec, y: Spec, *, axis: int) -> AddPlan:
    if x.dtype != y.dtype:
        raise TypeError(f"X is {x.dtype} and Y is {y.dtype}; they must have the same dtype")
    rank, spare = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
    if not -1 <= axis <= spare:
        raise ValueError(
            f"axis={axis}: for X of shape {x.shape} and Y of shape {y.shape} it must be from"
            f" -1 to {spare}, so that the operand of lower rank fits inside the other"
        )
    start = spare if axis == -1 else axis
    x_shape, y_shape = (_lined_up(each.shape, start, rank) for each in (x, y))
    if any(a != b and 1 not in (a, b) for a, b in zip(x_shape, y_shape, strict=True)):
        raise ValueError(
            f"X of shape {x.shape} and Y of shape {y.shape} do not broadcast with axis={axis}:"
            f" they line up as {x_shape} and {y_shape}, and each pair of sizes must be equal"
            " or hold a 1"
        )
    shape = tuple(b if a == 1 else a for a, b in zip(x_shape, y_shape, strict=True))
    sizes, x_sizes, y_sizes = _merged(shape, x_shape, y_shape)
    return AddPlan(
        (Spec(shape, x.dtype),), sizes, _strides(x_sizes, sizes), _strides(y_sizes, sizes)
    )


def _lined_up(shape: Shape, start: int, rank: int) -> Shape:
    return shape if len(shape) == rank else ((1,) * start + shape + (1,) * rank)[:rank]


def _merged(shape: Shape, x_shape: Shape, y_shape: Shape) -> tuple[Shape, ...]:
    """The three shapes, with neighbouring axes joined where the same operands broadcast."""
    axes = [sizes for sizes in zip(shape, x_shape, y_shape, strict=True) if sizes[0] != 1]
    runs = itertools.groupby(axes or [(1, 1, 1)], lambda sizes: (sizes[1] == 1, sizes[2] == 1))
    joined = [tuple(map(math.prod, zip(*run, strict=True))) for _, run in runs]
    return tuple(zip(*joined, strict=True))


def _strides(own: Shape, whole: Shape) -> tuple[int, ...]:
    return tuple(math.prod(own[i + 1 :]) if own[i] == size else 0 for i, size in enumerate(whole))


@operator(inputs=("X", "Y"), outputs=("Out",), plan=_plan, in_place=True)
def elementwise_add(x: Array, y: Array, *, axis: Integer = -1, **options: Unpack[Options]) -> Array:
    """x + y, where either may broadcast. Integers are exact, and wrap on overflow.

    `axis` is where the first axis of the operand of lower rank lines up with the other
    operand; -1 lines up their last axes, as NumPy does.
    """


elementwise_add_grad = gradient_of(elementwise_add)

__all__ = ["elementwise_add", "elementwise_add_grad"]
