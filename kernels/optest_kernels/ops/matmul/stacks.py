"""Both directions of a MatmulPlan, for any library that multiplies stacks of matrices."""

import dataclasses
import math

from ...backends.products import Gemm, multiply
from ...core.dtypes import Array
from .op import MatmulPlan


def forward(gemm: Gemm, plan: MatmulPlan, x: Array, y: Array, out: Array) -> None:
    plan = _folded(plan)
    multiply(plan.x_matrices(x), plan.y_matrices(y), plan.out_matrices(out), gemm)


def backward(
    gemm: Gemm,
    plan: MatmulPlan,
    grad_out: Array,
    x: Array,
    y: Array,
    dx: Array | None,
    dy: Array | None,
) -> None:
    plan = _folded(plan)
    grad = plan.out_matrices(grad_out)
    if dx is not None:
        multiply(grad, plan.y_matrices(y).mT, plan.x_matrices(dx), gemm)
    if dy is not None:
        multiply(plan.x_matrices(x).mT, grad, plan.y_matrices(dy), gemm)


def _folded(plan: MatmulPlan) -> MatmulPlan:
    """A stack times one shared matrix is a single, taller product."""
    if plan.batch and not plan.trans_x and math.prod(plan.y_batch) == 1:
        rows = math.prod(plan.batch) * plan.m
        return dataclasses.replace(plan, batch=(), x_batch=(), y_batch=(), m=rows)
    return plan
