"""mean, reduce_mean and reduce_sum: attributes, shape rules and the walk that kernels share."""

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack

from ...backends.reductions import Run, other_axes, runs_of
from ...core.attributes import Flag, Integers
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import FLOATS, INT32, INT64, Array, Shape, Spec, is_floating
from ...core.op import Plan

__all__ = ["mean", "mean_grad", "reduce_mean", "reduce_mean_grad", "reduce_sum", "reduce_sum_grad"]

DTYPES = (*FLOATS, INT32, INT64)


@dataclass(frozen=True)
class MeanPlan(Plan):
    """Runs are outermost first, and axes of size 1 are left out, so either list may be empty.

    The output's elements are the combinations of `kept`, in order.
    """

    axes: tuple[int, ...]  # the reduced ones, ascending
    kept: tuple[Run, ...]
    reduced: tuple[Run, ...]
    count: int  # of elements in each result
    divisor: int  # of each sum: `count` for a mean, where 0 gives NaN, and 1 for reduce_sum


def _plan_mean(x: Spec) -> MeanPlan:
    return _plan(x, dim=(), keep_dim=False, reduce_all=True)


def _plan(x: Spec, **attrs: Any) -> MeanPlan:
    plan = _plan_reduction(x, **attrs)
    if plan.count == 0 and 0 not in plan.outputs[0].shape and not is_floating(x.dtype):
        raise ValueError(f"X has shape {x.shape}, and the mean of nothing, NaN, is no {x.dtype}")
    return plan


def _plan_sum(x: Spec, **attrs: Any) -> MeanPlan:
    plan = _plan_reduction(x, **attrs)
    out = Spec(plan.outputs[0].shape, x.dtype if is_floating(x.dtype) else INT64)
    return replace(plan, outputs=(out,), divisor=1)


def _plan_reduction(x: Spec, *, dim: tuple[int, ...], keep_dim: bool, reduce_all: bool) -> MeanPlan:
    if x.dtype not in DTYPES:
        names = ", ".join(dtype.name for dtype in DTYPES)
        raise TypeError(f"X is {x.dtype}; it must be one of {names}")
    axes = set(range(x.ndim)) if reduce_all or not dim else _axes(dim, x.shape)
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = tuple(size for axis, size in enumerate(sizes) if keep_dim or axis not in axes)
    count = math.prod(x.shape[axis] for axis in axes)
    kept, reduced = runs_of(x.shape, other_axes(x.shape, axes)), runs_of(x.shape, axes)
    return MeanPlan((Spec(shape, x.dtype),), tuple(sorted(axes)), kept, reduced, count, count)


def _axes(dim: tuple[int, ...], shape: Shape) -> set[int]:
    rank = max(len(shape), 1)  # a scalar may be reduced along axis 0 or -1
    if not all(-rank <= axis < rank for axis in dim):
        raise ValueError(f"{dim=}, but the axes of shape {shape} run from {-rank} to {rank - 1}")
    axes = {axis % rank for axis in dim}
    if len(axes) < len(dim):
        raise ValueError(f"{dim=} names an axis of shape {shape} twice; each may appear once")
    return axes if shape else set()


@operator(inputs=("X",), outputs=("Out",), plan=_plan_mean)
def mean(x: Array, **options: Unpack[Options]) -> Array:
    """The mean of all elements, as a 0-D array. Of integers: the exact mean, truncated."""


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


@operator(inputs=("X",), outputs=("Out",), plan=_plan_sum)
def reduce_sum(
    x: Array,
    *,
    dim: Integers = 0,
    keep_dim: Flag = False,
    reduce_all: Flag = False,
    **options: Unpack[Options],
) -> Array:
    """The sum along the axes in `dim`, or along all of them if it is empty or `reduce_all` is set.

    `keep_dim` leaves the reduced axes in the result, with size 1. A sum of integers is an int64,
    which is exact and wraps on overflow.
    """


mean_grad = gradient_of(mean)
reduce_mean_grad = gradient_of(reduce_mean)
reduce_sum_grad = gradient_of(reduce_sum)
