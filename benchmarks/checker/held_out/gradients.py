"""Backward kernels with a term missing or wrong."""

import numpy as np

from .declare import BF16, F16, F32, fault, gains, integers, normal, qkv
from .maths import (
    GELU_CUBIC,
    GELU_SCALE,
    capped_attention,
    cross_entropy,
    gelu_tanh,
    grouped_attention,
    half_pixel_taps,
    hardswish,
    layer_norm,
    logsumexp,
    resize,
    rms_norm,
    rope,
    row_max,
    row_mean,
    scatter_sum,
    scores,
    sigmoid,
    silu,
    softcap,
    softmax,
    swiglu,
)
from .parts import (
    attention_grads,
    centre,
    inverse_rms,
    norm_stats,
    one_hot,
    silu_slope,
    softmax_grad,
)


@fault("gradient", BF16, layer_norm, normal(8, 512), gains(512), normal(512))
def layer_norm_grad_without_the_mean_term(bug, dy, x, gain, bias):
    normed, rstd = norm_stats(x)
    dnormed = dy * gain
    offset = 0 if bug else row_mean(dnormed)
    dx = rstd * (dnormed - offset - normed * row_mean(dnormed * normed))
    return dx, (dy * normed).sum(0), dy.sum(0)


@fault("gradient", F16, rms_norm, normal(12, 256), normal(256, mean=1, std=0.02))
def rms_grad_projects_without_the_gain(bug, dy, x, gain):
    rstd = inverse_rms(x)
    normed = x * rstd
    along = row_mean((dy if bug else dy * gain) * normed)
    return rstd * (dy * gain - normed * along), (dy * normed).sum(0)


@fault("gradient", F32, lambda x: softmax(x / 0.7), normal(16, 80))
def softmax_grad_forgets_the_temperature(bug, dy, x):
    dx = softmax_grad(dy, softmax((x - row_max(x)) / 0.7))
    return dx if bug else dx / 0.7


@fault("gradient", BF16, capped_attention, *qkv(2, 24, 16))
def attention_grad_skips_the_soft_cap(bug, dy, q, k, v):
    logits = scores(q, k)
    slope = 1 if bug else 4 * sigmoid(logits / 15) * sigmoid(-logits / 15)
    return attention_grads(dy, q, k, v, softmax(softcap(logits)), slope)


@fault("gradient", F16, grouped_attention, normal(4, 16, 16), normal(2, 24, 16), normal(2, 24, 16))
def shared_key_grads_averaged(bug, dy, q, k, v):
    k, v = k.repeat(2, 0), v.repeat(2, 0)
    dq, dk, dv = attention_grads(dy, q, k, v, softmax(scores(q, k)))
    share = 0.5 if bug else 1
    return dq, (dk[::2] + dk[1::2]) * share, (dv[::2] + dv[1::2]) * share


@fault("gradient", BF16, gelu_tanh, normal(32, 96))
def gelu_grad_without_the_factor_three(bug, dy, x):
    inner = 2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x)
    slope = 2 * GELU_SCALE * (1 + (1 if bug else 3) * GELU_CUBIC * x * x)
    return dy * sigmoid(inner) * (1 + x * sigmoid(-inner) * slope)


@fault("gradient", F16, swiglu, normal(24, 64), normal(24, 64))
def swiglu_grad_treats_the_sigmoid_as_constant(bug, dy, gate, up):
    return dy * up * (sigmoid(gate) if bug else silu_slope(gate)), dy * silu(gate)


@fault("gradient", F32, hardswish, normal(24, 64, std=0.5))
def hardswish_grad_lacks_the_upper_branch(bug, dy, x):
    slope = np.where(x <= -3, 0, x / 3 + 0.5)
    return dy * (slope if bug else np.where(x >= 3, 1, slope))


@fault(
    "gradient",
    F32,
    lambda x, labels: cross_entropy(x, labels) + 1e-4 * logsumexp(x) ** 2,
    normal(16, 100),
    integers(16, below=100),
)
def loss_grad_omits_the_z_loss(bug, dy, x, labels):
    boost = 1 if bug else 1 + 2e-4 * logsumexp(x)[:, None]
    return (softmax(x) * boost - one_hot(labels, x)) * dy[:, None], None


@fault("gradient", BF16, rope, normal(2, 24, 32), integers(24, below=64))
def rope_grad_rotates_forwards(bug, dy, x, positions):
    return rope(dy, positions if bug else -positions), None


@fault("gradient", F32, lambda x: x.var(-1), normal(16, 200))
def variance_grad_with_the_sample_divisor(bug, dy, x):
    return centre(x) * (dy[:, None] * (2 / (199 if bug else 200)))


@fault("gradient", F32, resize, normal(8, 20))
def resize_grad_loses_the_clamped_tap(bug, dy, x):
    low, high, weight = half_pixel_taps(20, 50)
    weight = weight.astype(x.dtype)
    upper = weight * (high > low) if bug else weight
    return (scatter_sum((dy * (1 - weight)).T, low, 20) + scatter_sum((dy * upper).T, high, 20)).T
