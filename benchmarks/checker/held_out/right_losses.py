"""Right softmax and loss kernels."""

import numpy as np

from .declare import BF16, F16, F32, UNIT, integers, normal, right, uniform
from .maths import (
    binary_cross_entropy,
    count_real,
    cross_entropy,
    huber,
    log_softmax,
    logsumexp,
    padded_cross_entropy,
    pick,
    row_max,
    row_sum,
    sigmoid,
    smoothed_cross_entropy,
    softmax,
)
from .parts import LOG2E, blocks, lane_sum, one_hot, softmax_grad, through, wide


def online_stats(x, size):
    """Each row's peak, and the sum of its exponentials relative to that peak."""
    peak, total = row_max(x[:, :size]), 0
    for block in blocks(x.shape[-1], size):
        new_peak = np.maximum(peak, row_max(x[:, block]))
        total = total * np.exp(peak - new_peak) + row_sum(np.exp(x[:, block] - new_peak))
        peak = new_peak
    return peak, total


@right(F32, softmax, normal(12, 1500, std=2))
def online_softmax(x):
    peak, total = online_stats(x, 128)
    return np.exp(x - peak) / total


@right(F16, softmax, normal(32, 333))
def softmax_in_base_two(x):
    weights = np.exp2((x - row_max(x)) * LOG2E)
    return weights * (1 / lane_sum(weights))


@right(BF16, log_softmax, normal(6, 5000, std=3))
def vocabulary_log_softmax(x):
    peak, total = online_stats(x, 1024)
    return (x - peak) - np.log(total)


@right(BF16, cross_entropy, normal(16, 2000, std=2), integers(16, below=2000), out_dtype=F32)
def chunked_cross_entropy(x, labels):
    peak, total = online_stats(wide(x), 256)
    return (peak[:, 0] - wide(pick(x, labels))) + np.log(total[:, 0])


@right(F32, padded_cross_entropy, normal(64, 50), integers(64, below=50))
def mean_cross_entropy_with_padding(x, labels):
    real = labels != 0
    return (cross_entropy(x[real], labels[real]) / max(count_real(labels), 1)).sum()


@right(F32, binary_cross_entropy, normal(32, 64, std=3), uniform(32, 64), domain=[None, UNIT])
def binary_cross_entropy_with_logits(x, target):
    return np.where(x > 0, 1 - target, -target) * x + np.log1p(np.exp(-abs(x)))


@right(F16, lambda x, y: ((x - y) ** 2).mean(), normal(40, 300), normal(40, 300))
def two_stage_squared_error(x, y):
    return lane_sum((x - y) ** 2).sum() / x.size


@right(F16, softmax, normal(24, 150))
def softmax_grad_from_the_saved_output(dy, x):
    return softmax_grad(dy, through(softmax(x), F16))


@right(F32, log_softmax, normal(16, 300))
def log_softmax_grad(dy, x):
    return dy - np.exp(log_softmax(x)) * lane_sum(dy)


@right(BF16, smoothed_cross_entropy, normal(16, 400, std=2), integers(16, below=400))
def smoothed_cross_entropy_grad(dy, x, labels):
    peak, total = online_stats(x, 128)
    return (np.exp(x - peak) / total - 0.1 / 400 - 0.9 * one_hot(labels, x)) * dy[:, None], None


@right(F32, binary_cross_entropy, normal(24, 40, std=2), uniform(24, 40), domain=[None, UNIT])
def binary_cross_entropy_grad(dy, x, target):
    return dy * (sigmoid(x) - target), -dy * x


@right(F16, huber, normal(24, 40, std=2), normal(24, 40))
def huber_grad(dy, x, y):
    dx = dy * np.clip(x - y, -2, 2)
    return dx, -dx


@right(F32, logsumexp, normal(20, 130))
def logsumexp_grad(dy, x):
    peak, total = online_stats(x, 32)
    return np.exp(x - peak) * (dy[:, None] / total)
