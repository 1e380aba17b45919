"""Windows in the wrong place or of the wrong size."""

import math

import numpy as np

from ..trial import normal
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


def _ceil_mode_average(x):
    return np.stack([x[:, at : at + 2].mean(-1) for at in range(0, x.shape[1], 2)], -1)


@fault("geometry", F32, _ceil_mode_average, normal(5, 11))
def overhang_counted_in_the_divisor(bug, x):
    counts = m.windows(np.ones_like(x), 2, 2, (0, 1), fill=bug).sum(-1)
    return m.windows(x, 2, 2, (0, 1)).sum(-1) / counts


@fault("geometry", F32, lambda x: x[:, ::2], normal(5, 10))
def window_starts_past_the_data(bug, x):
    return m.windows(x, 1, 2, (0, int(bug))).max(-1)


@fault("geometry", BF16, m.correlate, normal(4, 30), normal(3))
def filter_flipped(bug, x, taps):
    return m.correlate(x, taps[::-1] if bug else taps)


@fault("geometry", F16, m.max_pool, normal(4, 15))
def overlapping_windows_overwrite(bug, dy, x):
    return m.max_pool_grad(dy, x, accumulate=not bug)


@fault("geometry", BF16, m.upsample, normal(6, 20))
def resize_extrapolates_at_the_left_edge(bug, x):
    return m.upsample(x, clamp=not bug)


@fault("geometry", F16, lambda q, k, v: m.softmax(np.where(np.tri(48), q @ k.T / 4, -np.inf)) @ v,
       normal(48, 16), normal(48, 16), normal(48, 8))  # fmt: skip
def causal_mask_leaks_at_a_block_edge(bug, q, k, v):
    visible = np.tri(48, dtype=bool)
    visible[31, 32] = bug
    return m.softmax(np.where(visible, q @ k.T / 4, -np.inf)) @ v


def adaptive_spans(width, count=5):
    return [(at * width // count, math.ceil((at + 1) * width / count)) for at in range(count)]


def adaptive_mean(x):
    return np.hstack([m.row_mean(x[:, start:end]) for start, end in adaptive_spans(x.shape[1])])


@fault("geometry", F16, adaptive_mean, normal(6, 23))
def adaptive_pool_grad_overwrites_where_windows_overlap(bug, dy, x):
    dx = np.zeros_like(x)
    for at, (start, end) in enumerate(adaptive_spans(x.shape[1])):
        dx[:, start:end] = (0 if bug else dx[:, start:end]) + dy[:, [at]] / (end - start)
    return dx


def adaptive_max(x, round_end=np.ceil):
    edges = np.arange(8) * x.shape[1] / 7
    spans = zip(edges[:-1].astype(int), round_end(edges[1:]).astype(int), strict=True)
    return np.hstack([m.row_max(x[:, start:end]) for start, end in spans])


@fault("geometry", F16, adaptive_max, normal(2, 400))
def adaptive_max_pool_floors_the_window_end(bug, x):
    return adaptive_max(x, np.floor if bug else np.ceil)


def local_attention(q, k, v, window=128):
    behind = np.arange(len(q))[:, None] - np.arange(len(k))
    scores = np.where((behind >= 0) & (behind < window), q @ k.T / 4, -np.inf)
    return m.softmax(scores) @ v


@fault("geometry", BF16, local_attention, normal(132, 16), normal(132, 16), normal(132, 16))
def sliding_window_attention_sees_one_key_too_many(bug, q, k, v):
    return local_attention(q, k, v, 129 if bug else 128)


@fault("geometry", F32, lambda x: m.windows(x, 8, 6).copy(), normal(2, 50))
def framing_grad_overwrites_where_frames_overlap(bug, dy, x):
    dx = np.zeros_like(x)
    for frame in range(dy.shape[1]):
        span = dx[:, 6 * frame : 6 * frame + 8]
        span[...] = dy[:, frame] if bug else span + dy[:, frame]
    return dx
