"""matmul_v2 and mul: two ways to read a pair of arrays as stacks of matrices."""

import math
from dataclasses import dataclass
from typing import Unpack

from ...core.attributes import Flag, Integer
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Shape, Spec, is_floating
from ...core.op import Plan

__all__ = ["matmul_v2", "matmul_v2_grad", "mul", "mul_grad"]

# NumPy broadcasts at most 32 axes, and two of them go to the matrices.
MAX_BATCH_AXES = 30


@dataclass(frozen=True)
class MatmulPlan(Plan):
    """A stack of (m, k) by (k, n) products. The three batch shapes have one length."""

    batch: Shape
    x_batch: Shape  # 1 where x is broadcast
    y_batch: Shape
    m: int
    n: int
    k: int
    trans_x: bool  # x is stored as (k, m)
    trans_y: bool  # y is stored as (n, k)

    def x_matrices(self, x: Array) -> Array:
        """A view of x, or of its gradient, with shape (*x_batch, m, k)."""
        return _matrices(x, self.x_batch, self.m, self.k, self.trans_x)

    def y_matrices(self, y: Array) -> Array:
        """A view of y, or of its gradient, with shape (*y_batch, k, n)."""
        return _matrices(y, self.y_batch, self.k, self.n, self.trans_y)

    def out_matrices(self, out: Array) -> Array:
        """A view of the output, or of its gradient, with shape (*batch, m, n)."""
        return out.reshape(*self.batch, self.m, self.n)


def _matrices(array: Array, batch: Shape, rows: int, columns: int, transposed: bool) -> Array:
    if transposed:
        return array.reshape(*batch, columns, rows).swapaxes(-1, -2)
    return array.reshape(*batch, rows, columns)


def _require_one_floating_dtype(x: Spec, y: Spec) -> None:
    if not is_floating(x.dtype) or y.dtype != x.dtype:
        raise TypeError(f"X is {x.dtype} and Y is {y.dtype}; they must share one floating dtype")


def _plan_matmul(x: Spec, y: Spec, *, trans_x: bool, trans_y: bool) -> MatmulPlan:
    _require_one_floating_dtype(x, y)
    shapes = f"X of shape {x.shape} and Y of shape {y.shape}"
    if min(x.ndim, y.ndim) < 1 or max(x.ndim, y.ndim) > MAX_BATCH_AXES + 2:
        raise ValueError(f"{shapes}: each must have 1 to {MAX_BATCH_AXES + 2} axes")
    # A vector is a row on the left and a column on the right, whatever its flag says.
    trans_x, trans_y = trans_x and x.ndim > 1, trans_y and y.ndim > 1
    m, k = (x.shape[-2:] if x.ndim > 1 else (1, *x.shape))[:: -1 if trans_x else 1]
    depth, n = (y.shape[-2:] if y.ndim > 1 else (*y.shape, 1))[:: -1 if trans_y else 1]
    if k != depth:
        raise ValueError(
            f"{shapes} do not multiply with {trans_x=} and {trans_y=}:"
            f" X has {k} columns and Y has {depth} rows, which must be equal"
        )
    rank = max(x.ndim, y.ndim, 2) - 2
    x_batch, y_batch = ((1,) * (rank - len(s[:-2])) + s[:-2] for s in (x.shape, y.shape))
    if any(a != b and 1 not in (a, b) for a, b in zip(x_batch, y_batch, strict=True)):
        raise ValueError(f"{shapes} do not broadcast: each pair of batch sizes must be equal or 1")
    batch = tuple(b if a == 1 else a for a, b in zip(x_batch, y_batch, strict=True))
    shape = batch + (m,) * (x.ndim > 1) + (n,) * (y.ndim > 1)
    return MatmulPlan((Spec(shape, x.dtype),), batch, x_batch, y_batch, m, n, k, trans_x, trans_y)


def _plan_mul(x: Spec, y: Spec, *, x_num_col_dims: int, y_num_col_dims: int) -> MatmulPlan:
    _require_one_floating_dtype(x, y)
    for slot, spec, split in ("X", x, x_num_col_dims), ("Y", y, y_num_col_dims):
        if not 0 < split < spec.ndim:
            raise ValueError(
                f"{slot.lower()}_num_col_dims={split} must leave at least one axis on each side"
                f" of {slot}, whose shape is {spec.shape}"
            )
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    k, depth = math.prod(x.shape[x_num_col_dims:]), math.prod(y.shape[:y_num_col_dims])
    if k != depth:
        raise ValueError(
            f"X of shape {x.shape} has {k} columns at {x_num_col_dims=}, and Y of shape"
            f" {y.shape} has {depth} rows at {y_num_col_dims=}; they must be equal"
        )
    out = Spec(rows + columns, x.dtype)
    return MatmulPlan((out,), (), (), (), math.prod(rows), math.prod(columns), k, False, False)


@operator(
    inputs=("X", "Y"), outputs=("Out",), plan=_plan_matmul, default_library={"cuda": "cublas"}
)
def matmul_v2(
    x: Array, y: Array, *, trans_x: Flag = False, trans_y: Flag = False, **options: Unpack[Options]
) -> Array:
    """The matrix product over the last two axes, broadcast over the others.

    `trans_x` and `trans_y` swap an operand's last two axes first. A vector counts as a row on
    the left and a column on the right, and that axis is dropped from the result.
    """


@operator(inputs=("X", "Y"), outputs=("Out",), plan=_plan_mul, default_library={"cuda": "cublas"})
def mul(
    x: Array,
    y: Array,
    *,
    x_num_col_dims: Integer = 1,
    y_num_col_dims: Integer = 1,
    **options: Unpack[Options],
) -> Array:
    """The product of two arrays, each flattened to a matrix, as in a fully connected layer.

    An operand's first `num_col_dims` axes become its rows and the rest its columns. The result
    has the row axes of `x` and the column axes of `y`.
    """


matmul_v2_grad = gradient_of(matmul_v2)
mul_grad = gradient_of(mul)
