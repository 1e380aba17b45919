"""mean and reduce_mean: their attributes, their shape rules and the walk that kernels share."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Unpack

from ...core.attributes import Flag, Integers
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import FLOATS, INT32, INT64, Array, Shape, Spec, is_floating
from ...core.op import Plan

__all__ = ["mean", "mean_grad", "reduce_mean", "reduce_mean_grad"]

DTYPES = (*FLOATS, INT32, INT64)


class Run(NamedTuple):
    """Neighbouring axes of the input that are all kept or all reduced, merged into one."""

    size: int
    stride: int  # in elements


@dataclass(frozen=True)
class MeanPlan(Plan):
    """Runs are outermost first, and axes of size 1 are left out, so either list may be empty.

    The output's elements are the combinations of `kept`, in order.
    """

    kept: tuple[Run, ...]
    reduced: tuple[Run, ...]
    count: int  # of elements in each mean; 0 gives NaN


def _plan_mean(x: Spec) -> MeanPlan:
    return _plan(x, dim=(), keep_dim=False, reduce_all=True)


def _plan(x: Spec, *, dim: tuple[int, ...], keep_dim: bool, reduce_all: bool) -> MeanPlan:
    if x.dtype not in DTYPES:
        names = ", ".join(dtype.name for dtype in DTYPES)
        raise TypeError(f"X is {x.dtype}; it must be one of {names}")
    axes = set(range(x.ndim)) if reduce_all or not dim else _axes(dim, x.shape)
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = tuple(size for axis, size in enumerate(sizes) if keep_dim or axis not in axes)
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0 and 0 not in shape and not is_floating(x.dtype):
        raise ValueError(f"X has shape {x.shape}, and the mean of nothing, NaN, is no {x.dtype}")
    kept = set(range(x.ndim)) - axes
    return MeanPlan((Spec(shape, x.dtype),), _runs(x.shape, kept), _runs(x.shape, axes), count)


def _axes(dim: tuple[int, ...], shape: Shape) -> set[int]:
    rank = max(len(shape), 1)  # a scalar may be reduced along axis 0 or -1
    if not all(-rank <= axis < rank for axis in dim):
        raise ValueError(f"{dim=}, but the axes of shape {shape} run from {-rank} to {rank - 1}")
    axes = {axis % rank for axis in dim}
    if len(axes) < len(dim):
        raise ValueError(f"{dim=} names an axis of shape {shape} twice; each may appear once")
    return axes if shape else set()


def _runs(shape: Shape, axes: set[int]) -> tuple[Run, ...]:
    runs: list[Run] = []
    for axis in sorted(axes):
        size, stride = shape[axis], math.prod(shape[axis + 1 :])
        if runs and runs[-1].stride == size * stride:
            size *= runs.pop().size
        if size != 1:
            runs.append(Run(size, stride))
    return tuple(runs)


@operator(inputs=("X",), outputs=("Out",), plan=_plan_mean)
def mean(x: Array, **options: Unpack[Options]) -> Array:
    """The mean of all elements, as a 0-D array. Integers sum exactly, and the quotient truncates."""


@operator(inputs=("X",), outputs=("Out",), plan=_plan)
def reduce_mean(
    x: Array,
    *,
    dim: Integers = 0,
    keep_dim: Flag = False,
    reduce_all: Flag = False,
    **options: Unpack[Options],
) -> Array:
    """The mean along the axes in `dim`, or along all of them if it is empty or `reduce_all` is set.

    `keep_dim` leaves the reduced axes in the result, with size 1.
    """


mean_grad = gradient_of(mean)
reduce_mean_grad = gradient_of(reduce_mean)
