"""Bugs that need an input that is not dense and row-major."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .operators import addcdiv, conv2d, inverse_rms, linear, rms_norm, select, softplus
from .report import F16, F32, flags, normal, report, sliced, transposed, uniform, wide


def read_with(x, strides):
    """`x` read with other strides, where that stays inside the memory that `x` spans."""
    if not x.size or min(x.strides, default=0) < 0:
        return x
    last = np.array(x.shape) - 1
    inside = last @ np.array(strides) <= last @ np.array(x.strides)
    return as_strided(x, strides=strides, writeable=False) if inside else x


def read_as_dense(x):
    return read_with(x, [math.prod(x.shape[i + 1 :]) * x.itemsize for i in range(x.ndim)])


@report(
    "https://github.com/pytorch/pytorch/pull/161641",
    F32,
    linear,
    inputs=(normal(8, 32), normal(24, 32)),
    trigger=(normal(2, 8), sliced(normal(12, 8), np.s_[::2])),
    raw=True,
)
def linear_with_a_sliced_weight(bug, x, weight):
    """The fast path of a linear layer reads a strided weight as if it were dense."""
    return linear(wide(x), wide(read_as_dense(weight) if bug else weight))


@report(
    "https://github.com/pytorch/pytorch/issues/150967",
    F32,
    select,
    inputs=(flags(16, 24), normal(16, 24), normal(16, 24)),
    trigger=(transposed(flags(16, 24)), normal(16, 24), normal(16, 24)),
    raw=True,
    note="The misread is inferred from the symptom.",
)
def where_with_a_transposed_condition(bug, condition, x, y):
    """A select picks the wrong side when its condition is not contiguous."""
    return select(read_as_dense(condition) if bug else condition, x, y)


@report(
    "https://github.com/pytorch/pytorch/issues/192212",
    F32,
    conv2d,
    inputs=(normal(2, 4, 12, 12), normal(6, 4, 3, 3), 1, 1),
    trigger=(normal(2, 8, 12, 12), sliced(normal(3, 8, 3, 3, 3), np.s_[:, :, 1]), 1, 0),
    raw=True,
)
def conv_with_a_sliced_weight(bug, x, weight, stride, padding):
    """A convolution misreads a weight that is a slice of a larger one."""
    return conv2d(wide(x), wide(read_as_dense(weight) if bug else weight), stride, padding)


@report(
    "https://github.com/pytorch/pytorch/issues/118115",
    F32,
    addcdiv,
    inputs=(normal(20, 30), normal(20, 30), uniform(20, 30, low=0.5, high=2), 0.5),
    trigger=(*(transposed(uniform(3, 2, low=0.1)),) * 3, 1.0),
    raw=True,
    note="The lost write is inferred; the updated tensor is returned instead of changed in place.",
)
def addcdiv_into_a_transposed_tensor(bug, x, top, bottom, value):
    """The update never reaches a destination that is not contiguous."""
    updated = addcdiv(wide(x), wide(top), wide(bottom), value)
    return wide(x) if bug and not x.flags.c_contiguous else updated


@report(
    "https://github.com/pytorch/pytorch/issues/131736",
    F32,
    softplus,
    inputs=(normal(20, 30),),
    trigger=(transposed(normal(3, 2)),),
    raw=True,
    note="Models the shuffled entries; the report also saw zeros.",
)
def softplus_after_moving_an_axis(bug, x):
    """Softplus of a permuted view comes back with its entries mixed up."""
    return softplus(wide(read_as_dense(x) if bug else x))


@report(
    "https://github.com/ModelTC/LightLLM/issues/1467",
    F16,
    rms_norm,
    inputs=(normal(16, 256), normal(256), 1e-6),
    trigger=(transposed(normal(16, 256)), normal(256), 1e-6),
    raw=True,
)
def rms_norm_second_pass_drops_the_stride(bug, x, gain, eps):
    """The variance pass honours the column stride and the scaling pass does not."""
    if not bug:
        return rms_norm(wide(x), wide(gain), eps)
    return (
        wide(read_with(x, (*x.strides[:-1], x.itemsize))) * inverse_rms(wide(x), eps) * wide(gain)
    )
