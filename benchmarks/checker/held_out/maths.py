"""The operators, written plainly. In float64 they are the references of this set."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .declare import I8, I64

EPS = 1e-5
LR, BETA1, BETA2, ADAM_EPS, DECAY, STEP = 1e-2, 0.9, 0.999, 1e-8, 0.1, 10
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def row_sum(x):
    return x.sum(-1, keepdims=True)


def row_mean(x):
    return x.mean(-1, keepdims=True)


def row_max(x):
    return x.max(-1, keepdims=True)


def pick(x, labels):
    return np.take_along_axis(x, labels[..., None], -1)[..., 0]


def sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def softplus(x):
    return np.logaddexp(x, 0)


def silu(x):
    return x * sigmoid(x)


def swiglu(gate, up):
    return silu(gate) * up


def normal_cdf(x):
    return np.vectorize(math.erfc, otypes=[x.dtype])(-x * math.sqrt(0.5)) / 2


def gelu(x):
    return x * normal_cdf(x)


def gelu_tanh(x):
    return x * sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x))


def elu(x):
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def mish(x):
    return x * np.tanh(softplus(x))


def hardswish(x):
    return x * (np.clip(x + 3, 0, 6) / 6)


def softcap(x):
    return 30 * np.tanh(x / 30)


def softmax(x):
    weights = np.exp(x - row_max(x))
    return weights / row_sum(weights)


def log_softmax(x):
    shifted = x - row_max(x)
    return shifted - np.log(row_sum(np.exp(shifted)))


def logsumexp(x):
    return x.max(-1) + np.log(np.exp(x - row_max(x)).sum(-1))


def masked_softmax(x, keep):
    """A row with nothing kept is all zeros."""
    live = keep.any(-1, keepdims=True)
    return np.where(live, softmax(np.where(live, np.where(keep, x, -np.inf), 0)), 0)


def cross_entropy(x, labels):
    return -pick(log_softmax(x), labels)


def smoothed_cross_entropy(x, labels):
    return 0.9 * cross_entropy(x, labels) - 0.1 * log_softmax(x).mean(-1)


def padded_cross_entropy(x, labels):
    """The mean over the rows whose label is not 0, the padding token."""
    return np.where(labels != 0, cross_entropy(x, labels), 0).sum() / max(count_real(labels), 1)


def count_real(labels):
    return int(np.count_nonzero(labels))


def binary_cross_entropy(x, target):
    return target * softplus(-x) + (1 - target) * softplus(x)


def kl_divergence(log_q, p):
    return (p * (np.log(np.where(p == 0, 1, p)) - log_q)).sum(-1)


def huber(x, y, delta=2.0):
    gap = abs(x - y)
    near = np.minimum(gap, delta)
    return near * (gap - near / 2)


def standardise(x):
    centred = x - row_mean(x)
    return centred / np.sqrt(row_mean(centred * centred) + EPS)


def layer_norm(x, gain, bias):
    return standardise(x) * gain + bias


def rms_norm(x, gain):
    return x / np.sqrt(row_mean(x * x) + EPS) * gain


def add_rms_norm(x, residual, gain):
    return rms_norm(x + residual, gain), x + residual


def group_norm(x, gain, bias):
    """Four groups over (batch, channels, length)."""
    normed = standardise(x.reshape(len(x), 4, -1)).reshape(x.shape)
    return normed * gain[:, None] + bias[:, None]


def batch_norm(x, gain, bias):
    return standardise(x.T).T * gain + bias


def l2_norm(x):
    return np.sqrt((x * x).sum(-1))


def l2_normalise(x):
    return x / np.maximum(l2_norm(x), 1e-6)[..., None]


def scores(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def distances(q, k):
    """How far each key lies behind each query, with the last query at the last key."""
    queries, keys = q.shape[-2], k.shape[-2]
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def attention(q, k, v, keep=True, bias=0):
    return softmax(np.where(keep, scores(q, k) + bias, -np.inf)) @ v


def causal_attention(q, k, v):
    return attention(q, k, v, distances(q, k) >= 0)


def window_attention(q, k, v, window=16):
    behind = distances(q, k)
    return attention(q, k, v, (behind >= 0) & (behind < window))


def grouped_attention(q, k, v):
    group = len(q) // len(k)
    return attention(q, k.repeat(group, 0), v.repeat(group, 0))


def padded_attention(q, k, v, lengths):
    return attention(q, k, v, np.arange(k.shape[-2]) < lengths[:, None, None])


def alibi_bias(q, k):
    slopes = 2.0 ** (-8 * np.arange(1, len(q) + 1) / len(q))
    return (-slopes[:, None, None] * abs(distances(q, k))).astype(q.dtype)


def alibi_attention(q, k, v):
    return attention(q, k, v, bias=alibi_bias(q, k))


def capped_attention(q, k, v):
    return softmax(softcap(scores(q, k))) @ v


def rotate(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def rotate_pairs(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return np.stack([even * cos - odd * sin, odd * cos + even * sin], -1).reshape(x.shape)


def frequencies(x):
    return (10000.0 ** (-np.arange(0, x.shape[-1], 2) / x.shape[-1])).astype(x.dtype)


def rope(x, positions):
    angles = positions[:, None].astype(x.dtype) * frequencies(x)
    return rotate(x, np.cos(angles), np.sin(angles))


def linear(x, weight, bias):
    return x @ weight.T + bias


def integer_matmul(a, b):
    return a.astype(I64) @ b.astype(I64)


def windows1d(x, size, stride=1, pad=(0, 0), fill=0):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [pad], constant_values=fill)
    return sliding_window_view(padded, size, -1)[..., ::stride, :]


def windows2d(x, size, stride=1, pad=0, fill=0):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(pad, pad)] * 2, constant_values=fill)
    return sliding_window_view(padded, (size, size), (-2, -1))[..., ::stride, ::stride, :, :]


def conv1d(x, weight):
    """(channels, length) by (outputs, channels, taps), padded to keep the length."""
    taps = weight.shape[-1]
    return np.einsum("clk,ock->ol", windows1d(x, taps, pad=(taps // 2,) * 2), weight)


def conv2d(x, weight, stride=1, dilation=1):
    """(channels, height, width) by (outputs, channels, 3, 3), padded by the dilation."""
    patches = windows2d(x, 2 * dilation + 1, stride, dilation)[..., ::dilation, ::dilation]
    return np.einsum("chwij,ocij->ohw", patches, weight)


def causal_conv(x, weight):
    taps = weight.shape[-1]
    return (windows1d(x, taps, pad=(taps - 1, 0)) * weight[:, None]).sum(-1)


def max_pool(x):
    return windows2d(x, 3, 2, 1, -np.inf).max((-2, -1))


def pool_counts(x):
    return windows2d(np.ones(x.shape[-2:], x.dtype), 3, 2, 1).sum((-2, -1))


def avg_pool(x):
    """3 by 3 at stride 2, not counting the padding."""
    return windows2d(x, 3, 2, 1).sum((-2, -1)) / pool_counts(x)


def adaptive_pool(x, size=7):
    length = x.shape[-1]
    spans = [(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
    return np.stack([x[..., start:stop].mean(-1) for start, stop in spans], -1)


def half_pixel_taps(length, size):
    """The two neighbours of each output sample, and the weight of the second."""
    source = np.maximum((np.arange(size) + 0.5) * length / size - 0.5, 0)
    low = source.astype(I64)
    return low, np.minimum(low + 1, length - 1), source - low


def blend(x, low, high, weight):
    weight = weight.astype(x.dtype)
    return x[..., low] * (1 - weight) + x[..., high] * weight


def resize(x, size=50):
    return blend(x, *half_pixel_taps(x.shape[-1], size))


def resize2d(x):
    return resize(resize(x).mT).mT


def cumsum(x):
    return x.cumsum(-1)


def recurrence(decay, x):
    """h[t] = decay[t] * h[t - 1] + x[t], along the last axis."""
    out = x.copy()
    for t in range(1, x.shape[-1]):
        out[..., t] += decay[..., t] * out[..., t - 1]
    return out


def lookup(table, ids):
    return table[ids]


def scatter_sum(values, ids, rows=16):
    out = np.zeros((rows, *values.shape[1:]), values.dtype)
    np.add.at(out, ids, values)
    return out


def scatter_mean(values, ids):
    counts = scatter_sum(np.ones_like(values), ids)
    return scatter_sum(values, ids) / np.maximum(counts, 1)


def combine_experts(outputs, weights):
    return (outputs * weights[..., None]).sum(1)


def top_values(x, k=8):
    return np.sort(x)[..., : -k - 1 : -1]


def quantise(x):
    """To int8 in steps of 1/16, with ties to even."""
    return np.clip(np.rint(x * 16), -128, 127).astype(I8)


def fake_quantise(x):
    """Through int8 with one power-of-two step per row."""
    step = row_step(x)
    return np.clip(np.rint(x / step), -127, 127) * step


def row_step(x):
    return np.ldexp(np.ones((), x.dtype), np.maximum(np.frexp(row_max(abs(x)))[1] - 7, -126))


def dequantise_int4(packed, scales):
    """Low nibble first, offset by 8, one scale for each 32 values."""
    codes = np.stack([packed % 16, packed // 16], -1).reshape(len(packed), -1)
    return (codes.astype(scales.dtype) - 8) * scales.repeat(32, -1)


def adam_moments(grad, mean, square):
    return BETA1 * mean + (1 - BETA1) * grad, BETA2 * square + (1 - BETA2) * grad * grad


def adamw(param, grad, mean, square):
    mean, square = adam_moments(grad, mean, square)
    update = mean / (1 - BETA1**STEP) / (np.sqrt(square / (1 - BETA2**STEP)) + ADAM_EPS)
    return param * (1 - LR * DECAY) - LR * update, mean, square


def nesterov(param, grad, velocity):
    velocity = 0.9 * velocity + grad
    return param - LR * (grad + 0.9 * velocity), velocity


def clip_by_norm(grad):
    return grad / np.maximum(l2_norm(grad.ravel()), 1)
