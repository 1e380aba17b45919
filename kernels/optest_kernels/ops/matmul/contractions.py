"""A product and its two gradients as strided contractions, for our CUDA kernel and for cuBLAS."""

import functools
from typing import NamedTuple

from ...backends.cuda.contraction import Contraction, axis
from ...backends.cuda.geometry import CACHED_SHAPES, Axis, dense_strides
from ...core.dtypes import Shape
from .op import MatmulPlan


class _Stack(NamedTuple):
    """A dense stack of matrices."""

    batch: Shape
    rows: int
    columns: int
    transposed: bool  # it is stored as (columns, rows)

    def flipped(self) -> "_Stack":
        return _Stack(self.batch, self.columns, self.rows, not self.transposed)

    @property
    def steps(self) -> tuple[int, int]:
        """The strides of a row and of a column."""
        return (1, self.rows) if self.transposed else (self.columns, 1)

    @property
    def batch_steps(self) -> list[int]:
        """The strides of the batch axes; 0 where the stack is broadcast."""
        strides = dense_strides((*self.batch, self.rows * self.columns))
        return [0 if size == 1 else step for size, step in zip(self.batch, strides, strict=False)]


class Products(NamedTuple):
    out: Contraction  # of (x, y)
    dx: Contraction  # of (grad_out, y)
    dy: Contraction  # of (x, grad_out)


def _product(batch: Shape, a: _Stack, b: _Stack, out: _Stack) -> Contraction:
    """out = a @ b, summed over the batch axes that `out` lacks."""
    stacked: list[Axis] = []
    rows: list[Axis] = []
    depth: list[Axis] = []
    steps = zip(
        batch, out.batch, b.batch, a.batch_steps, b.batch_steps, out.batch_steps, strict=True
    )
    for size, out_size, b_size, a_step, b_step, out_step in steps:
        # Matrices that share one `b` are more rows of one product.
        group = depth if out_size == 1 else rows if b_size == 1 else stacked
        group.append(axis(size, a=a_step, b=b_step, out=out_step))
    return Contraction(
        batch=tuple(stacked),
        rows=(*rows, axis(a.rows, a=a.steps[0], out=out.steps[0])),
        columns=(axis(b.columns, b=b.steps[1], out=out.steps[1]),),
        depth=(*depth, axis(a.columns, a=a.steps[1], b=b.steps[0])),
    )


@functools.lru_cache(CACHED_SHAPES)
def products(plan: MatmulPlan) -> Products:
    x = _Stack(plan.x_batch, plan.m, plan.k, plan.trans_x)
    y = _Stack(plan.y_batch, plan.k, plan.n, plan.trans_y)
    out = _Stack(plan.batch, plan.m, plan.n, transposed=False)
    return Products(
        _product(plan.batch, x, y, out),
        _product(plan.batch, out, y.flipped(), x),
        _product(plan.batch, x.flipped(), out, y),
    )
