"""elementwise_add on oneDNN: its binary primitive, and for the gradient its reduction."""

import math

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Tensor, primitive
from ...backends.products import rounded_into, widened
from ...core.dtypes import Array, Shape
from ...core.errors import UnsupportedError
from .op import AddPlan

_LONGEST_SUM = 2**12  # oneDNN adds a gradient's terms one at a time in float32, which drifts


def _own_shape(plan: AddPlan, strides: Shape) -> Shape:
    return tuple(size if stride else 1 for size, stride in zip(plan.shape, strides, strict=True))


@onednn.kernel("elementwise_add", flushes=True)
def forward(plan: AddPlan, x: Array, y: Array, out: Array) -> None:
    if not onednn.reads(out.dtype):
        with rounded_into(out) as result:
            forward(plan, widened(x), widened(y), result)
        return
    strides = plan.x_strides, plan.y_strides
    # Only oneDNN's second operand may be broadcast, and only its first may be the result.
    if x.size < out.size or y.ctypes.data == out.ctypes.data:
        x, y, strides = y, x, strides[::-1]
    if x.size < out.size:
        raise UnsupportedError("elementwise_add: oneDNN broadcasts one operand, not both")
    whole, part = (Tensor.dense(_own_shape(plan, each), dtype=out.dtype) for each in strides)
    add = primitive("binary", Algorithm.BINARY_ADD, whole, part, whole)
    add.run({Arg.SRC: x, Arg.SRC_1: y, Arg.DST: out})


@onednn.kernel("elementwise_add", backward=True, skips_gradients=True)
def backward(
    plan: AddPlan, grad: Array, x: Array, y: Array, dx: Array | None, dy: Array | None
) -> None:
    pairs = (plan.x_strides, dx), (plan.y_strides, dy)
    wanted = [(_own_shape(plan, strides), each) for strides, each in pairs if each is not None]
    if not grad.size:
        raise UnsupportedError("elementwise_add: oneDNN does not take an empty batch")
    if (terms := max(grad.size // math.prod(shape) for shape, _ in wanted)) > _LONGEST_SUM:
        raise UnsupportedError(
            f"elementwise_add: oneDNN's gradient sums in float32, so it takes at most"
            f" {_LONGEST_SUM} terms for an element; this call has {terms}"
        )
    source, whole = widened(grad), Tensor.dense(plan.shape)
    for shape, gradient in wanted:
        with rounded_into(gradient) as result:
            if shape == plan.shape:
                onednn.reorder(source, whole, whole, result)
            else:
                part, unused = Tensor.dense(shape), (0.0, 0.0)  # a norm's power and epsilon
                add_up = primitive("reduction", Algorithm.REDUCTION_SUM, whole, part, *unused)
                add_up.run({Arg.SRC: source, Arg.DST: result})
