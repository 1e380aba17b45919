"""softmax and softmax_with_cross_entropy on CUDA."""

from typing import Any

from ...backends.cuda import geometry
from ...backends.cuda.launch import Source, Struct
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, INT64, Array
from .op import CrossEntropyPlan, SoftmaxPlan

_SOURCE = Source(__file__, "softmax.cu")
_SOFTMAX, _SOFTMAX_GRAD, _CROSS_ENTROPY, _CROSS_ENTROPY_GRAD = (
    _SOURCE.kernel(name, geometry.with_widths(FLOATS))
    for name in ("softmax", "softmax_grad", "cross_entropy", "cross_entropy_grad")
)
_LINES = Struct(count=INT64, length=INT64, inner=geometry.DIVISOR)


def _launch(kernel: Any, plan: SoftmaxPlan, packed: list[Array], *arguments: Any) -> None:
    """`packed` holds the arrays that have the shape of the logits."""
    contiguous, count = plan.inner == 1, plan.outer * plan.inner
    width = geometry.pack_width(plan.length, *packed) if contiguous else 1
    blocks, block, _ = geometry.teams(count, plan.length // width, contiguous=contiguous)
    lines = _LINES(count=count, length=plan.length, inner=geometry.divisor(plan.inner))
    kernel[packed[0].dtype, width](blocks, block, *arguments, lines)


def _labels(plan: CrossEntropyPlan, label: Array) -> tuple[Array | None, Array | None, int]:
    if plan.soft_label:
        return label, None, plan.ignore_index
    return None, label.astype(INT64, copy=False), plan.ignore_index


@cuda_kernel("softmax")
def softmax(plan: SoftmaxPlan, x: Array, out: Array) -> None:
    _launch(_SOFTMAX, plan, [x, out], x, out)


@cuda_kernel("softmax", backward=True)
def softmax_grad(plan: SoftmaxPlan, dy: Array, x: Array, dx: Array) -> None:
    _launch(_SOFTMAX_GRAD, plan, [dy, x, dx], dy, x, dx)


@cuda_kernel("softmax_with_cross_entropy")
def cross_entropy(plan: CrossEntropyPlan, x: Array, label: Array, out: Array, loss: Array) -> None:
    packed = [x, out, label] if plan.soft_label else [x, out]
    _launch(_CROSS_ENTROPY, plan, packed, x, *_labels(plan, label), out, loss)


@cuda_kernel("softmax_with_cross_entropy", backward=True)
def cross_entropy_grad(
    plan: CrossEntropyPlan, dloss: Array, x: Array, label: Array, dx: Array
) -> None:
    packed = [x, dx, label] if plan.soft_label else [x, dx]
    _launch(_CROSS_ENTROPY_GRAD, plan, packed, x, *_labels(plan, label), dloss, dx)
