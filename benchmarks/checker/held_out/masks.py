"""Faults of masks, borders and start values."""

from functools import partial

import numpy as np

from .declare import (
    BF16,
    F16,
    F32,
    UNIT,
    distributions,
    fault,
    flags,
    integers,
    normal,
    qkv,
    uniform,
)
from .maths import (
    avg_pool,
    causal_attention,
    causal_conv,
    count_real,
    distances,
    kl_divergence,
    logsumexp,
    masked_softmax,
    max_pool,
    padded_cross_entropy,
    pool_counts,
    row_max,
    row_sum,
    scores,
    softmax,
    window_attention,
    windows2d,
)
from .parts import (
    attention_grads,
    blocks,
    delayed,
    fold2d,
    lane_sum,
    one_hot,
    online_attention,
    pool_winners,
)


@fault("geometry", F16, causal_attention, normal(2, 16, 32), normal(2, 48, 32), normal(2, 48, 32))
def causal_mask_aligned_top_left(bug, q, k, v):
    keep = np.tri(16, 48, 0 if bug else 32, bool)
    return online_attention(np.where(keep, scores(q, k), -np.inf), v, 16, F16)


@fault("geometry", BF16, partial(window_attention, window=64), *qkv(2, 80, 32))
def window_one_key_too_wide(bug, q, k, v):
    behind = distances(q, k)
    keep = (behind >= 0) & (behind <= 64 if bug else behind < 64)
    return online_attention(np.where(keep, scores(q, k), -np.inf), v, 32, BF16)


@fault("special", F16, causal_attention, *qkv(2, 40, 32))
def causal_mask_is_a_finite_penalty(bug, q, k, v):
    logits = scores(q, k)
    return softmax(np.where(distances(q, k) >= 0, logits, logits - 1e4 if bug else -np.inf)) @ v


@fault("special", F32, masked_softmax, normal(24, 64), flags(24, 64))
def peak_includes_masked_logits(bug, x, keep):
    peak = row_max(x if bug else np.where(keep, x, -np.inf))
    weights = np.exp(np.where(keep, x - peak, -np.inf))
    total = row_sum(weights)
    return weights / np.where(total == 0, 1, total)


@fault("special", F16, masked_softmax, normal(24, 48), flags(24, 48))
def fully_masked_row_becomes_uniform(bug, x, keep):
    probs = softmax(np.where(keep, x, np.finfo(F32).min))
    return probs if bug else probs * keep.any(-1, keepdims=True)


@fault("padding", F32, max_pool, uniform(4, 18, 18))
def max_pool_pads_with_zeros(bug, x):
    return windows2d(x, 3, 2, 1, 0 if bug else -np.inf).max(-1).max(-1)


@fault("padding", BF16, avg_pool, normal(4, 17, 17))
def avg_pool_counts_the_far_padding(bug, x):
    counts = pool_counts(np.empty((18, 18), x.dtype) if bug else x)
    return windows2d(x, 3, 2, 1).sum(-1).sum(-1) / counts


@fault("padding", F16, causal_conv, normal(16, 96), normal(16, 4, std=0.5))
def causal_conv_reads_the_previous_channel(bug, x, weight):
    out = x * weight[:, 3:]
    for lag in range(1, 4):
        earlier = delayed(x.ravel(), lag).reshape(x.shape) if bug else delayed(x, lag)
        out = out + earlier * weight[:, 3 - lag, None]
    return out


@fault("special", F32, logsumexp, normal(16, 256))
def running_peak_starts_at_zero(bug, x):
    peak, total = np.full(16, 0 if bug else -np.inf, x.dtype), 0
    for block in blocks(256, 64):
        new_peak = np.maximum(peak, x[:, block].max(-1))
        total = total * np.exp(peak - new_peak) + np.exp(x[:, block].T - new_peak).sum(0)
        peak = new_peak
    return peak + np.log(total)


@fault("special", F16, lambda x, bias: np.maximum(x + bias, 0), normal(32, 96), normal(96))
def bias_relu_swallows_nan(bug, x, bias):
    return (np.fmax if bug else np.maximum)(x + bias, 0)


@fault(
    "special",
    F32,
    kl_divergence,
    normal(12, 64, mean=-4),
    distributions(12, 64),
    domain=[None, UNIT],
)
def kl_takes_the_log_of_zero(bug, log_q, p):
    terms = p * (np.log(p) - log_q)
    return lane_sum(terms if bug else np.where(p == 0, 0 * log_q, terms))[:, 0]


@fault("gradient", F32, padded_cross_entropy, normal(32, 40), integers(32, below=8))
def loss_grad_divides_by_all_rows(bug, dy, x, labels):
    count = len(labels) if bug else max(count_real(labels), 1)
    return np.where(labels[:, None] != 0, softmax(x) - one_hot(labels, x), 0) * (dy / count), None


@fault("geometry", F16, causal_attention, *qkv(2, 32, 16))
def attention_grad_leaves_diagonal_blocks_unmasked(bug, dy, q, k, v):
    logits, keep = scores(q, k), distances(q, k) >= 0
    masked = np.where(keep, logits, -np.inf)
    probs = softmax(masked)
    if bug:
        block = np.arange(32) // 8
        leaked = np.exp(logits - logsumexp(masked)[..., None])
        probs = np.where(block[:, None] >= block, leaked, 0)
    return attention_grads(dy, q, k, v, probs)


@fault("special", F32, max_pool, normal(3, 14, 14))
def max_pool_grad_goes_to_every_tie(bug, dy, x):
    patches = windows2d(x, 3, 2, 1, -np.inf)
    winners = patches == max_pool(x)[..., None, None] if bug else pool_winners(x)
    return fold2d(winners * dy[..., None, None], x.shape, 2)
