"""Strides that are ignored or misread."""

import numpy as np

from ..trial import indices, normal
from . import maths as m
from .maths import F16, F32
from .pair import fault


@fault("layout", F32, np.tanh, normal(9, 14), raw=True)
def transposed_input_read_as_dense(bug, x):
    return np.tanh(m.memory_order(x) if bug else x)


@fault("layout", F32, np.matmul, normal(6, 8), normal(8, 5), raw=True)
def strided_weight_read_as_dense(bug, x, weight):
    return x @ (m.unit_inner_stride(weight) if bug else weight)


@fault("layout", F16, np.add, normal(7, 9), normal(7, 9), raw=True)
def negative_stride_taken_as_positive(bug, a, b):
    backwards = [axis for axis, stride in enumerate(b.strides) if stride < 0]
    return a + (np.flip(b, backwards) if bug else b)


@fault("layout", F32, lambda x: x.sum(0), normal(7, 9), raw=True)
def expanded_axis_summed_once(bug, x):
    return x[0].copy() if bug and x.strides[0] == 0 else x.sum(0)


@fault("layout", F32, np.sin, normal(8, 11), raw=True)
def transposed_grad_out_read_as_dense(bug, dy, x):
    return (m.memory_order(dy) if bug else dy) * np.cos(x)


@fault("layout", F32, np.multiply, normal(8, 11), normal(8, 11), raw=True)
def sliced_saved_tensor_read_as_dense(bug, dy, a, b):
    return dy * (m.unit_inner_stride(b) if bug else b), dy * a


@fault("layout", F32, lambda x, gain: m.rms_norm(x) * gain, normal(5, 16), normal(16), raw=True)
def gain_assumed_contiguous(bug, x, gain):
    return m.rms_norm(x) * (m.unit_inner_stride(gain) if bug else gain)


@fault("layout", F32, lambda x, rows: x[rows], normal(10, 4), indices(12, below=10), raw=True)
def index_tensor_assumed_contiguous(bug, x, rows):
    return x.take(m.unit_inner_stride(rows) if bug else rows, 0, mode="clip")


@fault("layout", F32, np.negative, normal(6, 10), raw=True)
def row_pitch_taken_from_the_width(bug, x):
    if bug and x.strides[1] == x.itemsize and x.strides[0] > 10 * x.itemsize:
        x = np.lib.stride_tricks.as_strided(x, strides=(10 * x.itemsize, x.itemsize))
    return -x


@fault("layout", F32, np.sin, normal(6, 8), raw=True)
def expanded_grad_out_taken_for_a_scalar(bug, dy, x):
    return (dy.flat[0] if bug and 0 in dy.strides else dy) * np.cos(x)


@fault("layout", F32, np.subtract, normal(6, 8), normal(6, 8), raw=True)
def both_operands_walked_with_the_firsts_strides(bug, a, b):
    both_dense = all(x.flags.c_contiguous or x.flags.f_contiguous for x in (a, b))
    if bug and both_dense:
        return a - b.ravel("K").reshape(a.shape, order="C" if a.flags.c_contiguous else "F")
    return a - b


@fault("layout", F32, lambda x, scales: x * scales, normal(10, 24), normal(24), raw=True)
def channel_scales_with_a_negative_stride_are_read_forwards(bug, x, scales):
    return x * (scales[::-1] if bug and scales.strides[0] < 0 else scales)


@fault("layout", F16, np.subtract, normal(12, 20), normal(12, 20), raw=True)
def frame_difference_goes_flat_when_strides_match(bug, a, b):
    if bug and a.strides == b.strides:
        a, b = m.memory_order(a), m.memory_order(b)
    return a - b


@fault("layout", F32, np.sin, normal(10, 24), raw=True)
def siren_grad_takes_a_reversed_upstream_as_forward(bug, dy, x):
    if bug:
        dy = np.flip(dy, [axis for axis, stride in enumerate(dy.strides) if stride < 0])
    return dy * np.cos(x)
