"""batch_norm on oneDNN, in float32.

oneDNN's own statistics are serial float32 sums, which stall and leave a residue in a constant
channel. It is therefore given the statistics of the plain kernel, and does the rest. The same
goes for the sums of a large batch's gradient.
"""

import numpy as np

from ...backends import onednn
from ...backends.onednn import Algorithm, Arg, Normalization, Primitive, Prop, Tensor, primitive
from ...core import registry
from ...core.dtypes import FLOAT32, Array
from ...core.errors import UnsupportedError
from .op import BatchNormPlan
from .passes import CENTRE, GAIN, GRAD_CENTRE, OFFSET, SHRINK, SLOPE
from .terms import VARIANCE, backward_terms, forward_terms

_AFFINE = Normalization.USE_SCALE | Normalization.USE_SHIFT
_GIVEN_STATISTICS = _AFFINE | Normalization.USE_GLOBAL_STATS
_LARGEST_MEAN = 2.0**100  # subtracting any less from a finite float32 leaves it finite
_LONGEST_SUM = 2**10  # values in a channel, beyond which the sums of oneDNN's gradient drift
# Fewer values than this often nearly coincide, and oneDNN's float32 mean then spoils the gradient.
_SHORTEST_SUM = 8


def _tensor(plan: BatchNormPlan) -> Tensor:
    if plan.outer * plan.inner == 0:
        raise UnsupportedError("batch_norm: oneDNN does not take an empty batch")
    return Tensor.image((plan.outer, plan.channels, plan.inner, 1), plan.inner == 1)


def _normalizer(plan: BatchNormPlan, prop: Prop, flags: Normalization) -> Primitive:
    data = _tensor(plan)
    return primitive("batch_normalization_forward", prop, data, data, plan.epsilon, flags)


def _prepare(
    plan: BatchNormPlan, x: Array, scale: Array, *others: Array
) -> tuple[dict[Arg, Array], Array, Array]:
    """What oneDNN reads in both directions, its shift, and the operator's other four outputs."""
    statistics = np.empty((4, plan.channels), FLOAT32)
    terms = forward_terms(plan, x, scale, *others, *statistics)
    mean, variance = statistics[2], terms[VARIANCE]
    if (np.isinf(variance) if plan.training else abs(mean) > _LARGEST_MEAN).any():
        raise UnsupportedError(
            "batch_norm: a channel's values are too large for oneDNN, which holds their"
            " differences and their variance in float32"
        )
    operands = {Arg.SRC: x, Arg.SCALE: scale, Arg.MEAN: mean, Arg.VARIANCE: variance}
    return operands, terms[OFFSET], statistics


@registry.kernel("batch_norm", library="onednn", dtypes=[FLOAT32], missing=onednn.missing)
def forward(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    y: Array,
    *reported: Array,
) -> None:
    normalize = _normalizer(plan, Prop.INFERENCE, _GIVEN_STATISTICS)
    operands, shift, statistics = _prepare(plan, x, scale, bias, mean, variance)
    normalize.run(operands | {Arg.SHIFT: shift, Arg.DST: y})
    for out, values in zip(reported, statistics, strict=True):
        out[...] = values


@registry.kernel(
    "batch_norm", library="onednn", dtypes=[FLOAT32], missing=onednn.missing, backward=True
)
def backward(
    plan: BatchNormPlan,
    grad: Array,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    dx: Array,
    dscale: Array,
    dbias: Array,
) -> None:
    operands = _prepare(plan, x, scale, bias, mean, variance)[0]
    if not _SHORTEST_SUM <= plan.outer * plan.inner <= _LONGEST_SUM:
        _map_gradient(
            plan, grad, x, backward_terms(plan, grad, x, scale, mean, variance, dscale, dbias), dx
        )
        return
    data, flags = _tensor(plan), _AFFINE if plan.training else _GIVEN_STATISTICS
    hint = _normalizer(plan, Prop.TRAINING, flags)
    gradient = primitive(
        "batch_normalization_backward", Prop.BACKWARD, data, data, data, plan.epsilon, flags, hint
    )
    gradients = {
        Arg.DIFF_DST: grad,
        Arg.DIFF_SRC: dx,
        Arg.DIFF_SCALE: dscale,
        Arg.DIFF_SHIFT: dbias,
    }
    gradient.run(operands | gradients)


def _map_gradient(plan: BatchNormPlan, grad: Array, x: Array, terms: Array, dx: Array) -> None:
    """dx from the plain kernel's sums, as linear maps that oneDNN's normalization applies."""
    data, ones = _tensor(plan), np.ones(plan.channels, FLOAT32)
    linear = primitive(
        "batch_normalization_forward", Prop.INFERENCE, data, data, 0.0, _GIVEN_STATISTICS
    )

    def apply(source: Array, centre: Array, slope: Array, offset: Array, out: Array) -> None:
        constants = {Arg.MEAN: centre, Arg.VARIANCE: ones, Arg.SCALE: slope, Arg.SHIFT: offset}
        linear.run(constants | {Arg.SRC: source, Arg.DST: out})

    if not plan.training:
        apply(grad, terms[CENTRE], terms[SLOPE], terms[OFFSET], dx)
        return
    from_x, zeros, shrink = np.empty_like(dx), np.zeros_like(ones), terms[SHRINK]
    apply(x, terms[CENTRE] / shrink, terms[SLOPE] * shrink, terms[OFFSET], from_x)
    apply(grad, terms[GRAD_CENTRE], ones, zeros, dx)
    flat = Tensor.dense((plan.outer, plan.channels, plan.inner))
    add = primitive("binary", Algorithm.BINARY_ADD, flat, flat, flat)
    add.run({Arg.SRC: dx, Arg.SRC_1: from_x, Arg.DST: dx})
    apply(dx, zeros, terms[GAIN], zeros, dx)
