"""Bugs in attention, softmax, rotary embeddings and fused norms."""

import numpy as np

from .operators import (
    add_rms_norm,
    alibi_slopes,
    alibi_softmax,
    attention,
    biased_attention,
    distances,
    masked_attention,
    norm_rope,
    rms_norm,
    rope,
    row_sum,
    scores,
    softmax,
    window_attention,
)
from .report import BF16, F16, F32, normal, qkv, report, through


def attention_grads(dy, q, k, v, logits):
    """The gradients of the queries, keys, values and scores."""
    probs, dprobs = softmax(logits), dy @ v.mT
    dscores = probs * (dprobs - row_sum(probs * dprobs))
    scale = q.shape[2] ** -0.5
    return dscores @ k * scale, dscores.mT @ q * scale, probs.mT @ dy, dscores


def angle_table(tokens, width):
    angles = np.arange(tokens)[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)
    return lambda _, dtype: np.concatenate([np.cos(angles), np.sin(angles)], -1).astype(dtype)


def staircase(rng, dtype):
    return (rng.normal(size=(8, 10)) + 150 * np.arange(8)[:, None]).astype(dtype)


@report(
    "https://github.com/vllm-project/vllm/issues/51049",
    BF16,
    norm_rope,
    inputs=(normal(8, 8, 64), normal(64, mean=1, std=0.1), angle_table(8, 64), 1e-6),
    trigger=(normal(512, 20, 128), normal(128, mean=1, std=0.1), angle_table(512, 64), 1e-6),
    note="The prefill threshold, the chunk of four heads and the form of the damage are assumed.",
)
def partial_rope_with_several_heads_per_warp(bug, x, gain, table, eps):
    """On large prefills with a partial rotation, only the first head of each warp is right."""
    normed = rms_norm(x, gain, eps)
    out = rope(normed, table)
    if bug and table.shape[1] < x.shape[2] and len(x) * x.shape[1] >= 10240:
        later = np.arange(x.shape[1]) % 4 > 0
        out[:, later] = normed[:, later]
    return out


@report(
    "https://github.com/vllm-project/vllm/pull/43676",
    BF16,
    rope,
    inputs=(normal(16, 4, 64), angle_table(16, 64)),
    trigger=(normal(16, 4, 128), angle_table(16, 64)),
    note="Only the rotation of the fused kernel is modelled.",
)
def rotary_width_defaults_to_the_head(bug, x, table):
    """The rotary width is never passed, so the whole head turns and the table is overrun."""
    if bug:
        offsets = np.arange(len(table))[:, None] * table.shape[1] + np.arange(x.shape[2] // 2 * 2)
        table = table.take(offsets, mode="wrap")
    return rope(x, table)


@report(
    "https://github.com/vllm-project/vllm/issues/43390",
    F16,
    add_rms_norm,
    inputs=(normal(16, 512), normal(16, 512), normal(512, mean=1, std=0.1), 1e-6),
    trigger=(normal(1030, 4096), normal(1030, 4096), normal(4096, mean=1, std=0.1), 1e-6),
    note="Scaled down from 2**31 elements to 2**22. Later rows are assumed left unchanged.",
)
def fused_norm_row_offset_overflows(bug, x, residual, gain, eps):
    """The offset of a row is computed in a 32-bit integer and overflows on a large batch."""
    out, total = add_rms_norm(x, residual, gain, eps)
    if bug:
        lost = np.arange(len(x)) * x.shape[1] >= 2**22
        out[lost], total[lost] = x[lost], residual[lost]
    return out, total


@report(
    "https://github.com/Dao-AILab/flash-attention/issues/334",
    F16,
    attention,
    inputs=qkv(2, 97, 16),
    trigger=(normal(1, 1, 16, mean=3), normal(1, 1, 16, mean=-3), normal(1, 1, 16, std=3)),
    note="The cause, unmasked padding in a block of 128 keys, is inferred.",
)
def attention_grad_overflows_on_padded_keys(bug, dy, q, k, v):
    """The query gradient is NaN when all of a row's scores are well below zero."""
    logits = scores(q, k, v)
    dq, dk, dv, _ = attention_grads(dy, q, k, v, logits)
    if bug and k.shape[1] % 128:
        with np.errstate(over="ignore"):
            padded_prob = 1 / row_sum(np.exp(logits))
            dq = dq + 0 * through(padded_prob * row_sum(dy * (softmax(logits) @ v)), F16)
    return dq, dk, dv


@report(
    "https://github.com/sgl-project/sglang/pull/22434",
    BF16,
    attention,
    inputs=(*qkv(2, 96, 32), True),
    trigger=(*qkv(1, 4100, 8), True),
    note="The write before the start of the row is modelled by its result, NaN.",
)
def long_causal_attention_with_wide_key_blocks(bug, q, k, v, causal):
    """Past 4096 tokens a key block can lie wholly in a row's future, and masking it misfires."""
    out = attention(q, k, v, causal)
    if bug and causal and q.shape[1] > 4096:
        rows = np.arange(q.shape[1])
        keys = np.minimum((rows // 512 + 1) * 512, q.shape[1])
        out[:, rows + 1 < (keys - 1) // 768 * 768] = np.nan
    return out


@report(
    "https://github.com/vllm-project/vllm-omni/pull/7324",
    BF16,
    attention,
    inputs=(*qkv(2, 48, 32), False),
    trigger=(*qkv(2, 48, 32), True),
)
def dense_attention_ignores_the_causal_flag(bug, q, k, v, causal):
    """One backend never receives the causal flag and attends both ways."""
    return attention(q, k, v, causal and not bug)


@report(
    "https://github.com/NVIDIA/TransformerEngine/issues/3528",
    BF16,
    window_attention,
    inputs=(*qkv(2, 64, 32), -1, -1),
    trigger=(*qkv(2, 64, 32), -1, 0),
    note="That the open bound is taken literally is inferred.",
)
def open_window_bound_taken_literally(bug, q, k, v, left, right):
    """A causal mask given as the window (-1, 0) yields an output of zeros."""
    if bug and (left, right) != (-1, -1):
        behind = distances(q, k)
        return masked_attention(q, k, v, (behind <= left) & (-behind <= right))
    return window_attention(q, k, v, left, right)


@report(
    "https://github.com/jax-ml/jax/issues/27184",
    BF16,
    biased_attention,
    inputs=(*qkv(2, 24, 16), normal(2, 24, 24)),
)
def attention_bias_gets_no_gradient(bug, dy, q, k, v, bias):
    """The fused attention returns no gradient for its additive bias."""
    dq, dk, dv, dbias = attention_grads(dy, q, k, v, scores(q, k, v) + bias)
    return dq, dk, dv, np.zeros_like(dbias) if bug else dbias


@report(
    "https://github.com/ggml-org/llama.cpp/pull/3194",
    F32,
    softmax,
    inputs=(normal(16, 128),),
    trigger=(staircase,),
    note="That the stray read seeds the maximum of each of 32 threads is assumed.",
)
def softmax_reads_past_a_short_row(bug, x):
    """With fewer columns than threads, values beyond the row enter its maximum."""
    if not bug or x.shape[-1] >= 32:
        return softmax(x)
    offsets = np.arange(0, x.size, x.shape[-1])[:, None] + np.arange(32)
    weights = np.exp(x - x.take(offsets, mode="clip").max(-1).reshape(*x.shape[:-1], 1))
    return weights / row_sum(weights)


@report(
    "https://github.com/ggml-org/llama.cpp/issues/10683",
    F32,
    alibi_softmax,
    inputs=(normal(1, 4, 8, 32), normal(8, 32), 0.1, 8.0),
    trigger=(normal(32, 1, 4, 32), normal(4, 32), 0.1, 8.0),
)
def alibi_head_index_runs_across_the_batch(bug, x, mask, scale, max_bias):
    """The head index that picks the slope is not wrapped at the start of each batch item."""
    if not bug:
        return alibi_softmax(x, mask, scale, max_bias)
    batch, heads = x.shape[:2]
    slopes = alibi_slopes(np.arange(batch * heads), heads, max_bias).astype(x.dtype)
    return softmax(x * scale + slopes.reshape(batch, heads, 1, 1) * mask)
