"""softmax and softmax_with_cross_entropy: signatures, shape rules and the check of labels."""

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ...core.attributes import Flag, Integer
from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Shape, Spec
from ...core.op import Plan

_LABELS_AT_ONCE = 2**20  # bounds the scratch memory of checking them


@dataclass(frozen=True)
class SoftmaxPlan(Plan):
    """The input as (outer, length, inner), normalized along `length`."""

    outer: int
    length: int
    inner: int


@dataclass(frozen=True)
class CrossEntropyPlan(SoftmaxPlan):
    """Loss and hard labels, of any integer dtype, are (outer, inner). Soft ones match Logits."""

    soft_label: bool
    ignore_index: int


def _split(shape: Shape, axis: int) -> tuple[Shape, int, Shape]:
    """The sizes before, along and after `axis`. A scalar counts as one value along axis 0."""
    sizes = shape or (1,)
    if not -len(sizes) <= axis < len(sizes):
        raise ValueError(
            f"axis={axis}: for shape {shape} it must be from {-len(sizes)} to {len(sizes) - 1}"
        )
    axis %= len(sizes)
    return sizes[:axis], sizes[axis], sizes[axis + 1 :]


def _plan_softmax(x: Spec, *, axis: int) -> SoftmaxPlan:
    before, length, after = _split(x.shape, axis)
    return SoftmaxPlan((x,), math.prod(before), length, math.prod(after))


def _plan_cross_entropy(
    logits: Spec, label: Spec, *, soft_label: bool, ignore_index: int, axis: int
) -> CrossEntropyPlan:
    if logits.ndim == 0:
        raise ValueError("Logits has shape (); it needs at least one axis, for the classes")
    before, length, after = _split(logits.shape, axis)
    loss = Spec((*before, 1, *after), logits.dtype)
    if label.dtype != logits.dtype if soft_label else label.dtype.kind not in "iu":
        wanted = f"{logits.dtype}, as Logits is" if soft_label else "of an integer dtype"
        raise TypeError(f"Label is {label.dtype}; with soft_label={soft_label} it must be {wanted}")
    shapes = [logits.shape] if soft_label else [loss.shape, (*before, *after)]
    if label.shape not in shapes:
        raise ValueError(
            f"Label has shape {label.shape}; for Logits of shape {logits.shape}, axis={axis} and"
            f" soft_label={soft_label} it must be {' or '.join(map(str, shapes))}"
        )
    outer, inner = math.prod(before), math.prod(after)
    return CrossEntropyPlan((logits, loss), outer, length, inner, soft_label, ignore_index)


def _check_labels(plan: CrossEntropyPlan, logits: Array, label: Array) -> None:
    if plan.soft_label:
        return
    flat = label.reshape(-1)
    for start in range(0, flat.size, _LABELS_AT_ONCE):
        # CuPy cannot compare with integers outside an array's dtype.
        classes = flat[start : start + _LABELS_AT_ONCE].astype(np.int64)
        wrong = (classes < 0) | (classes >= plan.length)
        if plan.ignore_index >= 0 or label.dtype.kind == "i":  # or a huge uint64 could pass for it
            wrong &= classes != plan.ignore_index
        if not wrong.any():
            continue
        first = start + int(wrong.argmax())
        index = tuple(map(int, np.unravel_index(first, label.shape)))
        raise ValueError(
            f"the label {int(flat[first])} at index {index} is out of range: with"
            f" {plan.length} classes it must be from 0 to {plan.length - 1}, or"
            f" ignore_index={plan.ignore_index}"
        )


@operator(inputs=("X",), outputs=("Out",), plan=_plan_softmax)
def softmax(x: Array, *, axis: Integer = -1, **options: Unpack[Options]) -> Array:
    """exp(x) over its sum along `axis`. A logit of -inf gives exactly 0."""


@operator(
    inputs=("Logits", "Label"),
    outputs=("Softmax", "Loss"),
    plan=_plan_cross_entropy,
    check_values=_check_labels,
    fixed_flags={"use_softmax": True},
    wrt=("Logits",),
    grad_outputs=("Loss",),
)
def softmax_with_cross_entropy(
    logits: Array,
    label: Array,
    *,
    soft_label: Flag = False,
    ignore_index: Integer = -100,
    axis: Integer = -1,
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """(softmax, loss), where the loss keeps `axis` with size 1.

    A hard label is a class index; one equal to `ignore_index` gives a loss and a gradient of 0.
    Soft labels are weights, which need not sum to 1; a weight of 0 adds nothing to the loss,
    even where its logit is -inf. The gradient is that of the loss, for the logits only.
    """


softmax_grad = gradient_of(softmax)
softmax_with_cross_entropy_grad = gradient_of(softmax_with_cross_entropy)

__all__ = [
    "softmax",
    "softmax_grad",
    "softmax_with_cross_entropy",
    "softmax_with_cross_entropy_grad",
]
