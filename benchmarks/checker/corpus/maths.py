"""The functions that the corpus computes. They keep their argument's dtype, so in float64 they
are references and in float32 they are parts of kernels."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

F64, F32, F16, BF16 = FLOAT64, FLOAT32, FLOAT16, BFLOAT16
EPS = 1e-5  # the norms' usual epsilon


def through(x, dtype):
    """`x` after a stay in a narrower dtype."""
    return x.astype(dtype).astype(x.dtype)


def chop(x, bits):
    """A float32 array without its `bits` lowest bits."""
    return (np.ascontiguousarray(x).view(np.uint32) >> bits << bits).view(F32)


def serial_sum(x, axis, dtype):
    """A left-to-right sum whose running total is kept in `dtype`."""
    return np.add.accumulate(x.astype(dtype), axis, dtype).take(-1, axis).astype(x.dtype)


def memory_order(x):
    """`x` as seen by a kernel that reads a transposed array as if it were row-major."""
    return x.ravel("K").reshape(x.shape)


def unit_inner_stride(x):
    """`x` as seen by a kernel that honours the outer strides only."""
    if x.strides[-1] <= x.itemsize:  # reading these as dense could leave the allocation
        return x
    return as_strided(x, strides=(*x.strides[:-1], x.itemsize), writeable=False)


def row_sum(x):
    return x.sum(-1, keepdims=True)


def row_mean(x):
    return x.mean(-1, keepdims=True)


def row_max(x):
    return x.max(-1, keepdims=True)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def softplus(x):
    return np.logaddexp(x, 0)


def silu(x):
    return x * sigmoid(x)


def normal_cdf(x):
    return (0.5 * np.vectorize(math.erfc, otypes=[F64])(-x / math.sqrt(2))).astype(x.dtype)


def gelu(x):
    return x * normal_cdf(x)


def softmax(x):
    weights = np.exp(x - row_max(x))
    return weights / row_sum(weights)


def log_softmax(x):
    shifted = x - row_max(x)
    return shifted - np.log(row_sum(np.exp(shifted)))


def logsumexp(x):
    top = row_max(x)
    top = np.where(np.isinf(top), 0, top)
    return (top + np.log(row_sum(np.exp(x - top))))[..., 0]


def centred(x):
    """Rows less their mean; the second pass removes what rounding left of it."""
    rest = x - row_mean(x)
    return rest - row_mean(rest)


def variance(x):
    return row_mean(centred(x) ** 2)


def standardize(x):
    return centred(x) / np.sqrt(variance(x) + EPS)


def standardize_grad(dy, x):
    y = standardize(x)
    return (dy - row_mean(dy) - y * row_mean(dy * y)) / np.sqrt(variance(x) + EPS)


def layer_norm(x, gain, bias):
    return standardize(x) * gain + bias


def rms_norm(x):
    return x / np.sqrt(row_mean(x * x) + EPS)


def pick(x, labels):
    return x[np.arange(len(x)), labels]


def cross_entropy(logits, labels):
    return -pick(log_softmax(logits), labels)


def attention(q, k, v):
    return softmax(q @ k.T / math.sqrt(q.shape[-1])) @ v


def windows(x, size, stride=1, pad=(0, 0), fill=0):
    """The windows along the last axis, as a new last axis."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [pad], constant_values=fill)
    return sliding_window_view(padded, size, axis=-1)[..., ::stride, :]


def max_pool(x, fill=-np.inf):
    return windows(x, 3, 2, (1, 1), fill).max(-1)


def correlate(x, taps):
    """Each row against the taps, without padding."""
    return (windows(x, len(taps)) * taps).sum(-1)


def max_pool_grad(dy, x, *, fill=-np.inf, accumulate=True):
    columns = windows(x, 3, 2, (1, 1), fill).argmax(-1) + 2 * np.arange(dy.shape[-1])
    where, padded = (np.arange(len(x))[:, None], columns), np.zeros((len(x), x.shape[1] + 2), F32)
    if accumulate:
        np.add.at(padded, where, dy)
    else:
        padded[where] = dy
    return padded[:, 1:-1]


def causal_softmax(x):
    return softmax(np.where(np.tri(len(x), dtype=bool), x, -np.inf))


def upsample(x, *, clamp=True):
    position = (np.arange(2 * x.shape[-1]) + 0.5) / 2 - 0.5
    position = np.maximum(position, 0) if clamp else position
    left = position.astype(int)
    weight = (position - left).astype(x.dtype)
    return x[:, left] * (1 - weight) + x[:, np.minimum(left + 1, x.shape[-1] - 1)] * weight
