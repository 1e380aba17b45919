"""Overflow, underflow and cancellation."""

import numpy as np

from .declare import (
    BF16,
    F16,
    F32,
    F64,
    I64,
    U8,
    UNIT,
    fault,
    gains,
    integers,
    normal,
    qkv,
    uniform,
)
from .maths import (
    EPS,
    GELU_CUBIC,
    GELU_SCALE,
    attention,
    batch_norm,
    cross_entropy,
    elu,
    gelu_tanh,
    l2_norm,
    layer_norm,
    mish,
    pick,
    recurrence,
    rms_norm,
    row_max,
    row_sum,
    scores,
    sigmoid,
    softmax,
    softplus,
)
from .parts import blocked_matmul, delayed, lane_sum, norm_grad, norm_stats, through, tree_sum


@fault("range", F32, softmax, normal(24, 200))
def softmax_without_the_peak(bug, x):
    weights = np.exp(x if bug else x - row_max(x))
    return weights * (1 / lane_sum(weights))


@fault("range", F16, attention, *qkv(2, 64, 32))
def attention_peak_from_the_first_block(bug, q, k, v):
    logits = scores(q, k)
    weights = np.exp(logits - row_max(logits[..., :32] if bug else logits))
    return blocked_matmul(through(weights, F16), v, 32) / row_sum(weights)


@fault("cancellation", F32, batch_norm, normal(256, 24), gains(24), normal(24))
def batch_variance_from_raw_moments(bug, x, gain, bias):
    if not bug:
        return norm_stats(x.T)[0].T * gain + bias
    mean = x.mean(0)
    return (x - mean) / np.sqrt(np.maximum((x * x).mean(0) - mean * mean, 0) + EPS) * gain + bias


@fault("range", F16, rms_norm, normal(16, 256), gains(256))
def rms_squares_in_half(bug, x, gain):
    squares = through(x * x, F16) if bug else x * x
    return x / np.sqrt(lane_sum(squares) / 256 + EPS) * gain


@fault("range", BF16, mish, normal(32, 128))
def mish_as_a_ratio_of_exponentials(bug, x):
    growth = np.exp(x if bug else np.minimum(x, 20))
    top = growth * (growth + 2)
    return x * (top / (top + 2))


@fault("range", F32, cross_entropy, normal(32, 100, std=2), integers(32, below=100))
def cross_entropy_as_log_of_softmax(bug, x, labels):
    if bug:
        return -np.log(pick(softmax(x), labels))
    shifted = x - row_max(x)
    return np.log(tree_sum(np.exp(shifted)))[:, 0] - pick(shifted, labels)


@fault("cancellation", F32, elu, normal(32, 128))
def elu_subtracts_one_from_exp(bug, x):
    below = np.minimum(x, 0)
    return np.maximum(x, 0) + (np.exp(below) - 1 if bug else np.expm1(below))


@fault("cancellation", F32, lambda a, b: l2_norm(a[:, None] - b), normal(24, 32), normal(20, 32))
def distances_by_expanding_the_square(bug, a, b):
    if bug:
        return np.sqrt(row_sum(a * a) - 2 * a @ b.T + row_sum(b * b).T)
    return np.hypot.reduce(a[:, None] - b, -1)


@fault("range", F32, recurrence, uniform(6, 64, low=0.8), normal(6, 64), domain=[UNIT, None])
def recurrence_divides_by_the_decay_product(bug, decay, x):
    if not bug:
        return recurrence(decay, x)
    product = decay.cumprod(-1)
    return product * (x / product).cumsum(-1)


@fault(
    "range",
    U8,
    lambda a, b: (a.astype(I64) + b + 1) // 2,
    *(integers(32, 64, below=100, dtype=U8),) * 2,
    out_dtype=U8,
)
def byte_average_wraps(bug, a, b):
    return (a + b + 1) >> 1 if bug else (a | b) - ((a ^ b) >> 1)


@fault("range", F32, softplus, normal(32, 96))
def softplus_grad_as_a_ratio(bug, dy, x):
    return dy * (np.exp(x) / (1 + np.exp(x)) if bug else sigmoid(x))


@fault("range", F16, gelu_tanh, normal(32, 96))
def gelu_grad_with_tanh_from_exp(bug, dy, x):
    inner = 2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x)
    gate = np.exp(inner) / (np.exp(inner) + 1) if bug else sigmoid(inner)
    rest = 1 - gate if bug else sigmoid(-inner)
    return dy * gate * (1 + x * rest * 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x))


@fault("special", F32, lambda x: x.prod(-1), uniform(24, 12, low=0.5, high=1.5))
def product_grad_divides_by_the_element(bug, dy, x):
    if bug:
        return (dy * x.prod(-1))[:, None] / x
    x = x.astype(F64)  # partial products leave the range of float32 long before the answer does
    after = delayed(x[:, ::-1].cumprod(-1), fill=1)[:, ::-1]
    return dy[:, None] * delayed(x.cumprod(-1), fill=1) * after


@fault("special", F32, layer_norm, normal(16, 96), gains(96), normal(96, std=0.1))
def layer_norm_grad_inverts_the_output(bug, dy, x, gain, bias):
    normed, rstd = norm_stats(x)
    if bug:
        normed = ((normed * gain + bias) - bias) / gain
    return norm_grad(dy * gain, normed, rstd), (dy * normed).sum(0), dy.sum(0)
