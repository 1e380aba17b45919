"""Attention and other kernels of sequence models (model-written)."""

import math

import numpy as np

from benchmarks.checker.reported.report import (
    F16,
    F32,
    full,
    integers,
    normal,
    qkv,
    report,
    uniform,
)

from .common import GITHUB, ceil_div, double, need, whole, within


def _softmax(x, axis):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def _check_states(v, lse, other_v, other_lse, kv_heads):
    whole(kv_heads)
    need(v.ndim == 3 and v.shape == other_v.shape, "two states of tokens by heads by features")
    need(lse.shape == other_lse.shape == v.shape[:2], "a log-sum for each token and head")
    need(v.shape[1] % kv_heads == 0, "query heads that divide among the key heads")


def merge_states(v, lse, other_v, other_lse, kv_heads):
    _check_states(v, lse, other_v, other_lse, kv_heads)
    weights = _softmax(double([lse, other_lse]), 0)
    return (weights[..., None] * double([v, other_v])).sum(axis=0)


_STATES = (normal(5, 8, 16), normal(5, 8)) * 2


@report(
    GITHUB + "mlc-ai/mlc-llm/pull/1995",
    F16,
    merge_states,
    inputs=(*_STATES, 8),
    trigger=(*_STATES, 2),
    note="The wrong count is assumed to be that of the key heads, and to bound the launch.",
)
def merge_launched_for_key_heads(bug, v, lse, other_v, other_lse, kv_heads):
    """The in-place merge of two partial attentions is built for too few heads."""
    _check_states(v, lse, other_v, other_lse, kv_heads)
    out = double(v)
    for head in range(min(kv_heads, v.shape[1]) if bug else v.shape[1]):
        ours, theirs = double(lse[:, head, None]), double(other_lse[:, head, None])
        peak = np.maximum(ours, theirs)
        ours, theirs = np.exp(ours - peak), np.exp(theirs - peak)
        out[:, head] = (ours * v[:, head] + theirs * other_v[:, head]) / (ours + theirs)
    return out


def _check_attention(q, k, v):
    need(q.ndim == k.ndim == v.ndim == 3, "heads by tokens by features")
    need(len(q) == len(k) and k.shape[:2] == v.shape[:2], "matching heads and keys")
    need(q.shape[2] == k.shape[2] and min(k.shape[1:]) > 0, "some keys with matching features")


def attention(q, k, v):
    _check_attention(q, k, v)
    return _softmax(double(q) @ double(k).swapaxes(1, 2) / math.sqrt(q.shape[2]), 2) @ double(v)


@report(
    GITHUB + "flashinfer-ai/flashinfer/issues/4451",
    F16,
    attention,
    inputs=qkv(2, 17, 128),
    trigger=(full(2, 1, 128, value=64), full(2, 1, 128, value=-64), normal(2, 1, 128)),
    note="One request. The floor applies to scaled base-2 scores, as the printed log-sums imply.",
)
def attention_maximum_starts_finite(bug, q, k, v):
    """The running maximum starts at -50000, so rows that score below it come out as zero."""
    _check_attention(q, k, v)
    scores = double(q) @ double(k).swapaxes(1, 2) / math.sqrt(q.shape[2])
    peak = np.full((*q.shape[:2], 1), -5e4 * math.log(2) if bug else -np.inf)
    tiles = [slice(start, start + 64) for start in range(0, k.shape[1], 64)]
    for tile in tiles:
        peak = np.maximum(peak, scores[..., tile].max(axis=2, keepdims=True))
    total, acc = 0.0, 0.0
    for tile in tiles:
        weights = np.exp(scores[..., tile] - peak)
        total, acc = total + weights.sum(axis=2, keepdims=True), acc + weights @ v[:, tile]
    return acc / np.where(total == 0, 1, total)


def _check_rotary(x, angles):
    need(x.ndim == 3 and angles.ndim == 2 and len(x) == len(angles), "angles for each token")
    need(2 * angles.shape[1] <= x.shape[2], "no more rotated features than there are")


def rotary(x, angles, neox):
    _check_rotary(x, angles)
    x, pairs = double(x), angles.shape[1]
    out = x.copy()
    for pair in range(pairs):
        i, j = (pair, pair + pairs) if neox else (2 * pair, 2 * pair + 1)
        cos, sin = np.cos(double(angles[:, pair, None])), np.sin(double(angles[:, pair, None]))
        out[..., i] = x[..., i] * cos - x[..., j] * sin
        out[..., j] = x[..., j] * cos + x[..., i] * sin
    return out


@report(
    GITHUB + "vllm-project/vllm/issues/49290",
    F16,
    rotary,
    inputs=(normal(11, 4, 32), uniform(11, 16, high=6), True),
    trigger=(normal(11, 4, 32), uniform(11, 16, high=6), False),
    note="The angles come ready, with the three position sections already combined.",
)
def rotary_always_pairs_halves(bug, x, angles, neox):
    """Features are paired across the two halves even when neighbours were asked for."""
    _check_rotary(x, angles)
    lanes = np.arange(angles.shape[1])
    first, second = (lanes, lanes + lanes.size) if neox or bug else (2 * lanes, 2 * lanes + 1)
    cos, sin = np.cos(double(angles))[:, None], np.sin(double(angles))[:, None]
    out = double(x)
    out[..., first] = x[..., first] * cos - x[..., second] * sin
    out[..., second] = x[..., second] * cos + x[..., first] * sin
    return out


def _check_chunks(terms):
    need(terms.ndim == 3 and terms.shape[1] == terms.shape[2], "a square matrix for each chunk")


def crossing_sums(terms):
    """For each step, the sum of the terms that lead from before it to it or beyond."""
    _check_chunks(terms)
    out = np.zeros(terms.shape[:2])
    for step in range(terms.shape[1]):
        out[:, step] = double(terms[:, step:, :step]).sum(axis=(1, 2))
    return out


@report(
    GITHUB + "state-spaces/mamba/pull/537",
    F32,
    crossing_sums,
    inputs=(normal(2, 64, 64),),
    note="Only the reduction inside the decay gradient. Assumed: tuning chose 32 rows by 64"
    " columns, and the stray zeros land last.",
)
def decay_sums_clear_from_overshot_pointer(bug, terms):
    """Column blocks wider than row blocks carry the zero fill into the next partial row."""
    _check_chunks(terms)
    chunks, length = terms.shape[:2]
    blocks = ceil_div(length, 32)
    partial = np.zeros((chunks, blocks * length + 64))
    for block in reversed(range(blocks)):
        base, end = block * length, min(32 * (block + 1), length)
        running = np.cumsum(double(terms[:, 32 * block : end, : end - 1]), axis=2)
        below = np.arange(32 * block, end)[:, None] > np.arange(end - 1)
        partial[:, base + 1 : base + end] = np.where(below, running, 0).sum(axis=1)
        pointer = base + (ceil_div(end, 64) * 64 if bug else end)
        partial[:, pointer : pointer + length - end] = 0
    return partial[:, : blocks * length].reshape(chunks, blocks, length).sum(axis=1)


def _check_requests(lengths, rejected):
    need(lengths.ndim == 1 and lengths.shape == rejected.shape, "two counts for each request")
    within(lengths, 0, 2**20)
    within(rejected, 0, 2**20)
    need((rejected <= lengths).all(), "no more rejected tokens than tokens")


def kept_token_indices(lengths, rejected):
    _check_requests(lengths, rejected)
    kept = []
    for length, dropped in zip(lengths.tolist(), rejected.tolist(), strict=True):
        kept += [True] * (length - dropped) + [False] * dropped
    return np.flatnonzero(kept)


@report(
    GITHUB + "vllm-project/vllm/issues/15908",
    F32,
    kept_token_indices,
    inputs=(integers(4, low=3, below=9), integers(4, below=3)),
    trigger=(integers(2, low=1100, below=1500), integers(2, below=3)),
    note="Takes counts, not their prefix sums. Blocks of 1024 are assumed; the report shows 2.",
)
def draft_indices_restart_in_each_block(bug, lengths, rejected):
    """The stored index lacks the block's offset, so every block repeats the first."""
    _check_requests(lengths, rejected)
    counts = lengths.astype(np.int64) - rejected.astype(np.int64)
    out = np.empty(counts.sum(), np.int64)
    source = target = 0
    for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
        for start in range(0, count, 1024):
            lanes = np.arange(min(1024, count - start))
            out[target + start + lanes] = source + lanes + (0 if bug else start)
        source, target = source + length, target + count
    return out


PAIRS = [
    merge_launched_for_key_heads,
    attention_maximum_starts_finite,
    rotary_always_pairs_halves,
    decay_sums_clear_from_overshot_pointer,
    draft_indices_restart_in_each_block,
]
