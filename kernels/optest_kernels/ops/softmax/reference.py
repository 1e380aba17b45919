"""The float64 references of softmax and softmax_with_cross_entropy."""

import numpy as np

from ...core.dtypes import Array


def _shifted(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


@np.errstate(all="ignore")
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(_shifted(np.atleast_1d(x), axis))
    return (powers / powers.sum(axis, keepdims=True)).reshape(x.shape)


@np.errstate(all="ignore")
def softmax_with_cross_entropy(
    logits: Array, label: Array, *, soft_label: bool, ignore_index: int, axis: int
) -> tuple[Array, Array]:
    if soft_label:
        weights = label
    else:
        chosen = label if label.ndim == logits.ndim else np.expand_dims(label, axis)
        classes = np.indices(logits.shape, sparse=True)[axis]
        weights = ((classes == chosen) & (classes != ignore_index)).astype(np.float64)
    shifted = _shifted(logits, axis)
    surprise = np.log(np.exp(shifted).sum(axis, keepdims=True)) - shifted
    loss = np.where(weights == 0, 0, weights * surprise).sum(axis, keepdims=True)
    return softmax(logits, axis=axis), loss
