"""Right attention and rotary kernels."""

import numpy as np

from .declare import BF16, F16, F32, integers, normal, qkv, right, uniform
from .maths import (
    alibi_attention,
    alibi_bias,
    attention,
    causal_attention,
    distances,
    frequencies,
    padded_attention,
    rope,
    rotate,
    row_max,
    row_sum,
    scores,
    softmax,
    window_attention,
)
from .parts import (
    LOG2E,
    attention_grads,
    blocked_matmul,
    blocks,
    online_attention,
    softmax_grad,
    through,
    tree_sum,
)


@right(F16, attention, *qkv(2, 100, 64))
def flash_attention(q, k, v):
    return online_attention(scores(q, k), v, 32, F16)


@right(BF16, causal_attention, *qkv(2, 72, 32), nan="unspecified")
def causal_attention_skipping_blocks(q, k, v):
    out = np.empty_like(q)
    for rows in blocks(72, 16):
        queries, keys = q[:, rows], k[:, : rows.stop]
        logits = np.where(distances(queries, keys) >= 0, scores(queries, keys), -np.inf)
        out[:, rows] = online_attention(logits, v[:, : rows.stop], 16, BF16)
    return out


@right(F32, attention, *qkv(2, 48, 40))
def attention_in_base_two(q, k, v):
    products = q @ k.mT
    weights = np.exp2((products - row_max(products)) * (LOG2E * 40**-0.5))
    return blocked_matmul(weights, v, 16) / tree_sum(weights)


@right(F16, attention, normal(4, 1, 32), normal(4, 190, 32), normal(4, 190, 32))
def split_key_decoding(q, k, v):
    logits, splits = scores(q, k), blocks(190, 48)
    peaks = np.stack([row_max(logits[..., split]) for split in splits])
    weights = [np.exp(logits[..., s] - peak) for s, peak in zip(splits, peaks, strict=True)]
    parts = np.stack([through(w, F16) @ v[:, s] for s, w in zip(splits, weights, strict=True)])
    fades = np.exp(peaks - peaks.max(0))
    return (parts * fades).sum(0) / (np.stack([row_sum(w) for w in weights]) * fades).sum(0)


@right(F16, window_attention, *qkv(2, 64, 32))
def sliding_window_attention(q, k, v):
    behind = distances(q, k)
    logits = np.where((behind >= 0) & (behind < 16), scores(q, k), -np.inf)
    return online_attention(logits[..., ::-1], v[:, ::-1], 16, F16)


@right(BF16, alibi_attention, *qkv(4, 40, 16))
def alibi_with_rounded_probabilities(q, k, v):
    return through(softmax(scores(q, k) + alibi_bias(q, k)), BF16) @ v


@right(F32, padded_attention, *qkv(4, 30, 16), integers(4, low=1, below=31), nan="unspecified")
def variable_length_attention(q, k, v, lengths):
    rows = [online_attention(scores(q[i], k[i, :n]), v[i, :n], 8) for i, n in enumerate(lengths)]
    return np.stack(rows)


@right(F32, rope, normal(4, 32, 64), integers(32, below=128))
def rope_from_a_table(x, positions):
    angles = positions[:, None] * 10000.0 ** (-np.arange(32) / 32)
    return rotate(x, np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype))


@right(BF16, rotate, normal(4, 24, 64), *(uniform(24, 32, low=-1),) * 2, compute_dtype=BF16)
def rotary_in_bfloat(x, cos, sin):
    partner = np.concatenate([-x[..., 32:], x[..., :32]], -1)
    return through(x * np.tile(cos, 2), BF16) + through(partner * np.tile(sin, 2), BF16)


@right(F16, attention, *qkv(2, 48, 32))
def flash_attention_grad(dy, q, k, v):
    logits = scores(q, k)
    probs = softmax(logits)
    delta = row_sum(dy * through(online_attention(logits, v, 16, F16), F16))
    dscores = through(probs * (dy @ v.mT - delta), F16)
    return dscores @ k * 32**-0.5, dscores.mT @ q * 32**-0.5, through(probs, F16).mT @ dy


@right(BF16, causal_attention, *qkv(2, 40, 16))
def causal_attention_grad(dy, q, k, v):
    probs = softmax(np.where(distances(q, k) >= 0, scores(q, k), -np.inf))
    dscores = through(softmax_grad(dy @ v.mT, probs) / 4, BF16)
    return blocked_matmul(dscores, k, 16), dscores.mT @ q, through(probs, BF16).mT @ dy


@right(F32, lambda q, k, v, bias: attention(q, k, v, bias=bias), *qkv(3, 20, 16), normal(20, 20))
def biased_attention_grad(dy, q, k, v, bias):
    probs = softmax(scores(q, k) + bias)
    return *attention_grads(dy, q, k, v, probs), softmax_grad(dy @ v.mT, probs).sum(0)


@right(F16, rope, normal(3, 20, 32), integers(20, below=256))
def rope_grad(dy, x, positions):
    angles = positions[:, None].astype(x.dtype) * frequencies(x)
    return rotate(dy, np.cos(angles), -np.sin(angles)), None
