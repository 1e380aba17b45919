"""Faults of indexing and geometry."""

from functools import partial

import numpy as np

from .declare import (
    BF16,
    F16,
    F32,
    I64,
    U8,
    UNIT,
    distinct,
    fault,
    gains,
    integers,
    normal,
    uniform,
    unsigned_bytes,
)
from .maths import (
    adaptive_pool,
    blend,
    conv1d,
    conv2d,
    cumsum,
    dequantise_int4,
    group_norm,
    grouped_attention,
    half_pixel_taps,
    lookup,
    pick,
    recurrence,
    resize2d,
    scatter_sum,
    scores,
    top_values,
    windows2d,
)
from .parts import (
    blocks,
    conv1d_grads,
    delayed,
    lane_sum,
    norm_stats,
    online_attention,
    patch_conv,
    tiles,
)


@fault("index", F16, grouped_attention, normal(8, 24, 32), normal(2, 40, 32), normal(2, 40, 32))
def grouped_heads_by_remainder(bug, q, k, v):
    heads = np.arange(len(q))
    source = heads % len(k) if bug else heads // (len(q) // len(k))
    return online_attention(scores(q, k[source]), v[source], 16, F16)


@fault(
    "index",
    BF16,
    lambda cache, table: cache[table].reshape(len(table), -1, 32),
    normal(24, 8, 32),
    distinct(3, 5, below=24),
)
def last_page_assumed_adjacent(bug, cache, table):
    pages = table.copy()
    if bug:
        pages[:, -1] = (pages[:, -2] + 1) % len(cache)
    return np.stack([np.concatenate(cache[row]) for row in pages])


@fault("geometry", F32, partial(conv2d, dilation=2), normal(4, 14, 14), normal(6, 4, 3, 3))
def dilation_missing_across(bug, x, weight):
    columns = slice(1, 4) if bug else slice(0, 5, 2)
    return patch_conv(windows2d(x, 5, 1, 2)[..., ::2, columns], weight)


@fault("geometry", F16, resize2d, normal(3, 20, 20))
def resize_extrapolates_at_left_edge(bug, x):
    low, high, weight = half_pixel_taps(20, 50)
    if bug:
        weight = (np.arange(50) + 0.5) * 0.4 - 0.5 - low
    return blend(blend(x, low, high, weight).mT, low, high, weight).mT


@fault("geometry", F32, adaptive_pool, normal(16, 45))
def adaptive_window_end_floored(bug, x):
    starts = np.arange(7) * 45 // 7
    stops = (np.arange(1, 8) * 45 + (0 if bug else 6)) // 7
    means = [lane_sum(x[:, a:b], 4) / int(b - a) for a, b in zip(starts, stops, strict=True)]
    return np.concatenate(means, -1)


@fault("index", BF16, group_norm, normal(2, 16, 40), gains(16), normal(16))
def group_norm_gain_by_group(bug, x, gain, bias):
    normed = norm_stats(x.reshape(2, 4, -1))[0].reshape(x.shape)
    channels = np.arange(16) // 4 * 4 if bug else np.arange(16)
    return normed * gain[channels, None] + bias[:, None]


@fault("index", F16, dequantise_int4, unsigned_bytes(16, 64), uniform(16, 4, low=0.01, high=0.02))
def int4_scale_boundary_off_by_one(bug, packed, scales):
    column = np.arange(128)
    codes = packed[:, column // 2] >> (column % 2 * 4) & 15
    group = np.minimum((column + 1) // 32, 3) if bug else column // 32
    return (codes - 8).astype(scales.dtype) * scales[:, group]


@fault("index", F32, lambda x: x.argmax(-1), normal(24, 300))
def argmax_index_kept_in_a_byte(bug, x):
    parts = tiles(x, 32, -np.inf)
    block = parts.max(-1).argmax(-1)
    index = block * 32 + pick(parts.argmax(-1), block)
    return index.astype(U8).astype(I64) if bug else index


@fault("race", F32, scatter_sum, normal(40, 24), integers(40, below=16))
def scatter_add_collides_within_a_warp(bug, values, ids):
    out = np.zeros((16, 24), values.dtype)
    for block in blocks(len(ids), 4):
        if bug:
            out[ids[block]] += values[block]
        else:
            np.add.at(out, ids[block], values[block])
    return out


@fault("index", F32, cumsum, normal(8, 200))
def scan_carries_only_the_previous_block(bug, x):
    local = tiles(x, 64).cumsum(-1)
    totals = local[..., -1] if bug else local[..., -1].cumsum(-1)
    return (local + delayed(totals)[..., None]).reshape(8, -1)[:, :200]


@fault("index", F32, top_values, normal(12, 1024))
def top_k_keeps_too_few_per_block(bug, x):
    return top_values(top_values(tiles(x, 64), 4 if bug else 8).reshape(len(x), -1))


@fault("index", F32, lambda x: np.sort(x), normal(10, 96))
def rank_sort_collides_on_ties(bug, x):
    value, other = x[:, :, None], x[:, None, :]
    before = (other < value) | (np.isnan(value) & ~np.isnan(other))
    if not bug:
        same = (other == value) | (np.isnan(value) & np.isnan(other))
        before |= same & np.tri(96, k=-1, dtype=bool)
    out = np.zeros_like(x)
    np.put_along_axis(out, before.sum(-1), x, -1)
    return out


@fault("geometry", F32, conv1d, normal(6, 50), normal(8, 6, 5, std=0.2))
def conv_input_grad_with_unflipped_taps(bug, dy, x, weight):
    return conv1d_grads(dy, x, weight[..., ::-1] if bug else weight)


@fault("race", BF16, lookup, normal(200, 32), integers(24, below=200))
def embedding_grad_overwrites_repeats(bug, dy, table, ids):
    dtable = np.zeros_like(table)
    for row, grad in zip(ids, dy, strict=True):
        dtable[row] = grad if bug else dtable[row] + grad
    return dtable, None


@fault("index", F32, recurrence, uniform(6, 48, low=0.9), normal(6, 48), domain=[UNIT, None])
def recurrence_grad_uses_the_wrong_step_decay(bug, dy, decay, x):
    backwards = decay[:, ::-1] if bug else delayed(decay[:, ::-1])
    dx = recurrence(backwards, dy[:, ::-1])[:, ::-1]
    return dx * delayed(recurrence(decay, x)), dx
