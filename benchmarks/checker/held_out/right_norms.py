"""Right normalisation kernels."""

import numpy as np

from .declare import BF16, F16, F32, POSITIVE, gains, normal, right, uniform
from .maths import (
    EPS,
    add_rms_norm,
    batch_norm,
    group_norm,
    l2_norm,
    l2_normalise,
    layer_norm,
    rms_norm,
    row_sum,
    silu,
)
from .parts import inverse_rms, lane_sum, norm_grad, norm_stats, through, welford


@right(F32, layer_norm, normal(12, 1000), gains(1000), normal(1000))
def welford_layer_norm(x, gain, bias):
    shifted = x - x[:, :1]
    mean, variance = welford(shifted, 128)
    return (shifted - mean) / np.sqrt(variance + EPS) * gain + bias


@right(F16, layer_norm, normal(16, 768), gains(768), normal(768))
def two_pass_layer_norm(x, gain, bias):
    centred = x - lane_sum(x) / 768
    return centred * (1 / np.sqrt(lane_sum(centred * centred) / 768 + EPS)) * gain + bias


@right(BF16, rms_norm, normal(8, 2048), gains(2048))
def rms_norm_rounded_before_the_gain(x, gain):
    return through(x * inverse_rms(x), BF16) * gain


@right(F32, rms_norm, normal(6, 4096), gains(4096))
def rms_norm_by_lanes(x, gain):
    return x * (lane_sum(x * x, 128) / 4096 + EPS) ** -0.5 * gain


@right(F16, add_rms_norm, normal(16, 512), normal(16, 512), gains(512))
def residual_rms_norm(x, residual, gain):
    total = through(x + residual, F16)
    return total * inverse_rms(total) * gain, total


@right(F16, lambda *args: silu(group_norm(*args)), normal(2, 32, 64), gains(32), normal(32))
def group_norm_with_silu(x, gain, bias):
    groups = x.reshape(2, 4, -1)
    mean, variance = welford(groups, 64)
    normed = ((groups - mean) / np.sqrt(variance + EPS)).reshape(x.shape)
    return silu(normed * gain[:, None] + bias[:, None])


@right(
    F32,
    lambda x, mean, variance: (x - mean) / np.sqrt(variance + EPS),
    normal(64, 48),
    normal(48),
    uniform(48, low=0.5, high=2),
    domain=[None, None, POSITIVE],
)
def batch_norm_for_inference(x, mean, variance):
    return (x - mean) * (variance + EPS) ** -0.5


@right(F32, layer_norm, normal(48, 200), gains(200), normal(200))
def layer_norm_grad_with_partial_sums(dy, x, gain, bias):
    normed, rstd = norm_stats(x)
    dgain, dbias = lane_sum((dy * normed).T, 8)[:, 0], lane_sum(dy.T, 8)[:, 0]
    return norm_grad(dy * gain, normed, rstd), dgain, dbias


@right(BF16, rms_norm, normal(32, 256), gains(256))
def rms_grad_from_rounded_activations(dy, x, gain):
    rstd = inverse_rms(x)
    normed, dnormed = x * rstd, dy * gain
    dx = rstd * (dnormed - normed * (lane_sum(dnormed * normed) / 256))
    return dx, (dy * through(normed, BF16)).sum(0)


@right(F16, batch_norm, normal(96, 24), gains(24), normal(24))
def batch_norm_grad(dy, x, gain, bias):
    normed, rstd = (a.T for a in norm_stats(x.T))
    dgain, dbias = (dy * normed).sum(0), dy.sum(0)
    return gain * rstd * (dy - (dbias + normed * dgain) / 96), dgain, dbias


@right(F32, group_norm, normal(2, 8, 50), gains(8), normal(8))
def group_norm_grad(dy, x, gain, bias):
    normed, rstd = norm_stats(x.reshape(2, 4, -1))
    dx = norm_grad((dy * gain[:, None]).reshape(normed.shape), normed, rstd).reshape(x.shape)
    return dx, (dy * normed.reshape(x.shape)).sum((0, 2)), dy.sum((0, 2))


@right(F16, l2_normalise, normal(24, 64))
def normalise_grad(dy, x):
    norm = l2_norm(x)[:, None]
    unit = x / np.maximum(norm, 1e-6)
    return (dy - (norm > 1e-6) * unit * row_sum(dy * unit)) / np.maximum(norm, 1e-6)
