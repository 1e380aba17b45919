"""Faults in the last, partial block."""

import numpy as np

from .declare import BF16, F16, F32, I32, fault, gains, integers, normal, uniform
from .maths import (
    EPS,
    attention,
    layer_norm,
    linear,
    log_softmax,
    nesterov,
    rms_norm,
    row_mean,
    scores,
    softmax,
)
from .parts import (
    blocked_matmul,
    blocks,
    centre,
    lane_sum,
    norm_grad,
    norm_stats,
    online_attention,
    pad_to,
    tiles,
    tree_sum,
)


@fault("tail", F16, np.matmul, normal(40, 100), normal(100, 36))
def matmul_drops_the_last_k_block(bug, a, b):
    depth = 100 // 32 * 32 if bug else 100
    return blocked_matmul(a[:, :depth], b[:depth], 32)


@fault("tail", BF16, rms_norm, normal(12, 1022), gains(1022))
def rms_skips_the_unvectorised_tail(bug, x, gain):
    counted = x[:, : 1022 // 4 * 4] if bug else x
    return x / np.sqrt(lane_sum(counted * counted) / 1022 + EPS) * gain


@fault("padding", F16, softmax, normal(16, 1021, std=3))
def softmax_pads_with_zeros(bug, x):
    return softmax(pad_to(x, 1024, 0 if bug else -np.inf))[:, :1021]


@fault("padding", F16, layer_norm, normal(16, 500), gains(500), normal(500))
def variance_counts_padded_lanes(bug, x, gain, bias):
    centred = pad_to(x, 512) - row_mean(x) if bug else pad_to(centre(x), 512)
    return centred[:, :500] / np.sqrt(tree_sum(centred * centred) / 500 + EPS) * gain + bias


@fault("padding", F32, lambda x: x.min(-1), normal(20, 150))
def minimum_pads_with_zeros(bug, x):
    return tiles(x, 32, 0 if bug else np.inf).min(-2).min(-1)


@fault("tail", F32, lambda x: x.mean(-1), uniform(6, 4000))
def mean_of_unequal_block_means(bug, x):
    parts = [x[:, block] for block in blocks(4000, 512)]
    return sum(p.mean(-1) * (1 / len(parts) if bug else p.shape[-1] / 4000) for p in parts)


@fault("tail", BF16, attention, normal(2, 8, 32), normal(2, 257, 32), normal(2, 257, 32))
def decode_splits_lose_the_last_key(bug, q, k, v):
    keys = 257 // 4 * 4 if bug else 257
    return online_attention(scores(q, k[:, :keys]), v[:, :keys], 64, BF16)


@fault("tail", F32, nesterov, normal(4099), normal(4099, std=0.1), normal(4099, std=0.1))
def sgd_leaves_the_last_parameters(bug, param, grad, velocity):
    new_param, new_velocity = nesterov(param, grad, velocity)
    if bug:
        new_param[4096:] = param[4096:]
    return new_param, new_velocity


@fault(
    "tail",
    I32,
    lambda x: x.sum(-1),
    integers(8, 1000, low=-99, below=100, dtype=I32),
    domain=(-(10**6), 10**6),
    out_dtype=I32,
)
def overlapping_last_load_counted_twice(bug, x):
    tail = x[:, -16:] if bug else x[:, 992:]
    return x[:, :992].reshape(8, -1, 16).sum((1, 2), I32) + tail.sum(-1, I32)


@fault("tail", BF16, layer_norm, normal(130, 64), gains(64), normal(64))
def gain_grad_misses_the_last_rows(bug, dy, x, gain, bias):
    normed, rstd = norm_stats(x)
    dgain = sum((dy[rows] * normed[rows]).sum(0) for rows in blocks(128 if bug else 130, 16))
    return norm_grad(dy * gain, normed, rstd), dgain, dy.sum(0)


@fault("tail", F16, linear, normal(65, 48), normal(40, 48, std=0.15), normal(40))
def bias_grad_repeats_the_clamped_row(bug, dy, x, weight, bias):
    rows = np.minimum(np.arange(66 if bug else 65), 64)
    return dy @ weight, dy.T @ x, dy[rows].sum(0)


@fault("padding", F32, log_softmax, normal(12, 127))
def log_softmax_grad_sums_into_the_next_row(bug, dy, x):
    loaded = pad_to(dy, 128)
    if bug:
        loaded[:-1, -1] = dy[1:, 0]
    return dy - softmax(x) * tree_sum(loaded)
