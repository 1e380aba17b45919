"""softmax on oneDNN, in float32."""

import numpy as np

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Primitive, Prop, Tensor, primitive
from ...core import registry
from ...core.dtypes import FLOAT32, Array
from ...core.errors import UnsupportedError
from .op import SoftmaxPlan

_LONGEST_AXIS = 2**16  # oneDNN sums serially in float32, which drifts and at 2**24 stalls
_TILE = 2**22  # elements at a time: 16 MB of probabilities for the gradient
_AXIS = 1


def _tiles(plan: SoftmaxPlan, *arrays: Array) -> list[tuple[Array, ...]]:
    """The arrays as (outer, length, inner), cut along `outer`."""
    slab = plan.length * plan.inner
    if plan.length > _LONGEST_AXIS or slab > _TILE:
        raise UnsupportedError(
            f"softmax: oneDNN takes an axis of at most {_LONGEST_AXIS} values, and {_TILE} with"
            f" the axes after it; this call has {plan.length} and {slab}"
        )
    views, step = [x.reshape(plan.outer, plan.length, plan.inner) for x in arrays], _TILE // slab
    return [tuple(x[at : at + step] for x in views) for at in range(0, plan.outer, step)]


def _softmax(x: Array, out: Array) -> Primitive:
    data = Tensor.dense(x.shape)
    softmax = primitive("softmax_forward", Prop.TRAINING, Algorithm.SOFTMAX, data, data, _AXIS)
    softmax.run({Arg.SRC: x, Arg.DST: out})
    # oneDNN clamps before it exponentiates, which turns NaN into a number.
    undefined = ~np.isfinite(x.max(_AXIS, keepdims=True))
    if undefined.any():
        np.copyto(out, np.nan, where=undefined)
    return softmax


@registry.kernel("softmax", library="onednn", dtypes=[FLOAT32], missing=onednn.missing)
def forward(plan: SoftmaxPlan, x: Array, out: Array) -> None:
    for logits, probabilities in _tiles(plan, x, out):
        _softmax(logits, probabilities)


@registry.kernel(
    "softmax", library="onednn", dtypes=[FLOAT32], missing=onednn.missing, backward=True
)
def backward(plan: SoftmaxPlan, grad: Array, x: Array, dx: Array) -> None:
    for seed, logits, result in _tiles(plan, grad, x, dx):
        probabilities, data = np.empty_like(logits), Tensor.dense(logits.shape)
        hint = _softmax(logits, probabilities)
        gradient = primitive("softmax_backward", Algorithm.SOFTMAX, data, data, data, _AXIS, hint)
        gradient.run({Arg.DIFF_SRC: result, Arg.DIFF_DST: seed, Arg.DST: probabilities})
