"""Attention and rotary embeddings."""

import numpy as np

from benchmarks.checker.reported.report import (
    F16,
    F32,
    integers,
    normal,
    qkv,
    report,
    wide,
)

from .common import GITHUB, as_if_dense, double, need, planted, softmax, values, whole


def _check(q, k, v, rank):
    need(q.ndim == k.ndim == v.ndim == rank and k.shape[:-1] == v.shape[:-1], "bad k or v")
    need(q.shape[:-2] == k.shape[:-2] and q.shape[-1] == k.shape[-1], "q does not match k")
    need(k.size > 0, "no keys")


def _weights(q, k, keep=True):
    return softmax(np.where(keep, q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5, -np.inf))


def _band(q, k, left):
    behind = np.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None] - np.arange(k.shape[-2])
    return (behind >= 0) & ((behind <= left) | (left < 0))


def sdpa(q, k, v):
    _check(q, k, v, 4)
    q, k, v = double(q, k, v)
    return _weights(q, k) @ v


def window_attention(q, k, v, left):
    """Causal attention that looks back `left` keys, or without limit for -1."""
    _check(q, k, v, 3)
    whole(-1, left)
    need(q.shape[1] <= k.shape[1], "more queries than keys")
    q, k, v = double(q, k, v)
    return _weights(q, k, _band(q, k, left)) @ v


def decode(q, k, v, window):
    """One query a head against the last `window` cached keys."""
    whole(1, window)
    need(q.ndim == 2, "q is (heads, dim)")
    return window_attention(q[:, None], k[:, -window:], v[:, -window:], -1)[:, 0]


def split_decode(q, k, v, window, splits):
    whole(1, splits)
    return decode(q, k, v, window)


def rope(x, positions, base):
    need(x.ndim == 3 and x.shape[2] % 2 == 0, "x is (tokens, heads, even dim)")
    need(positions.shape == x.shape[:1] and (positions >= 0).all(), "bad positions")
    need(base >= 1, "bad base")
    (x,) = double(x)
    angle = positions[:, None, None] * float(base) ** (-np.arange(0, x.shape[2], 2) / x.shape[2])
    z = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * angle)
    return np.stack([z.real, z.imag], -1).reshape(x.shape)


def _attend(q, k, v):
    return (_weights(q[:, None], k) @ v)[:, 0]


def _permuted(*shape):
    return lambda rng, dtype: normal(*shape)(rng, dtype).transpose(0, 2, 1, 3)


def _cache(length):
    return normal(4, 32), normal(4, length, 32), normal(4, length, 32)


@report(
    GITHUB + "pytorch/pytorch/issues/181133",
    F32,
    sdpa,
    raw=True,
    inputs=qkv(2, 3, 8, 64),
    trigger=(_permuted(84, 3, 3, 64),) * 3,
    note="Assumed: a fast path for head_dim >= 64 and at most 8 queries ignores strides.",
)
def sdpa_permuted_operands(bug, q, k, v):
    """A short-query path reads permuted q, k and v as though they were dense."""
    if bug and q.shape[-1] >= 64 and q.shape[-2] <= 8:
        q, k, v = map(as_if_dense, (q, k, v))
    return _weights(wide(q), wide(k)) @ wide(v)


@report(
    GITHUB + "sgl-project/sglang/pull/32087",
    F16,
    decode,
    inputs=(*_cache(24), 64),
    trigger=(*_cache(100), 64),
)
def decode_window_one_short(bug, q, k, v, window):
    """Once the cache fills the window, the oldest key inside it is left out."""
    start = max(k.shape[1] - (max(window - 1, 1) if bug else window), 0)
    return _attend(q, k[:, start:], v[:, start:])


@report(
    GITHUB + "vllm-project/vllm/pull/30887",
    F16,
    decode,
    inputs=(*_cache(48), 24),
    trigger=(*_cache(48)[:2], planted(normal(4, 48, 32), np.s_[:, :16], np.nan), 24),
    note="Tiles of 32 keys. NaN in the cache stands for a freed block.",
)
def decode_stale_values(bug, q, k, v, window):
    """Values before the window but in its first tile get weight zero, so their NaN spreads."""
    first = max(k.shape[1] - window, 0)
    start = first // 32 * 32 if bug else first
    keep = np.arange(start, k.shape[1]) >= first
    return (_weights(q[:, None], k[:, start:], keep) @ v[:, start:])[:, 0]


@report(
    GITHUB + "vllm-project/vllm/pull/47188",
    F16,
    split_decode,
    inputs=(*_cache(48), 32, 4),
    trigger=(*_cache(256), 20, 16),
    note="The unwritten scratch memory is taken to hold zeros.",
)
def decode_merges_empty_splits(bug, q, k, v, window, splits):
    """The merge counts splits by the whole length and takes in ones the window left empty."""
    length = k.shape[1]
    k, v = k[:, -window:], v[:, -window:]
    step = -(-k.shape[1] // splits)
    parts, logs = [], []
    for start in range(0, k.shape[1], step):
        s = (k[:, start : start + step] @ q[..., None])[..., 0] * q.shape[-1] ** -0.5
        parts.append((softmax(s)[:, None] @ v[:, start : start + step])[:, 0])
        logs.append(np.logaddexp.reduce(s, -1))
    if bug:
        merged = len(range(0, length, -(-length // splits)))
        del parts[merged:], logs[merged:]
        parts += [np.zeros_like(parts[0])] * (merged - len(parts))
        logs += [np.zeros_like(logs[0])] * (merged - len(logs))
    return (softmax(np.stack(logs, -1))[:, None] @ np.stack(parts, 1))[:, 0]


@report(
    GITHUB + "ROCm/aiter/pull/3158",
    F16,
    window_attention,
    inputs=(*qkv(2, 16, 16), -1),
    trigger=(*qkv(2, 16, 16), 4),
)
def attention_backward_no_window(bug, dy, q, k, v, left):
    """The backward pass takes the sliding window argument and never uses it."""
    p = _weights(q, k, _band(q, k, -1 if bug else left))
    dp = dy @ v.swapaxes(1, 2)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
    return ds @ k, ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ dy, None


@report(
    GITHUB + "paiml/aprender/pull/2079",
    F32,
    rope,
    inputs=(normal(6, 4, 32), integers(6, below=64), 10000.0),
    trigger=(normal(1, 8, 64), values([5], np.int64), 10000.0),
)
def rope_first_head_only(bug, x, positions, base):
    """The launch grid covers one head, and the other heads stay zero."""
    angle = positions[:, None, None] / float(base) ** (np.arange(0, x.shape[2], 2) / x.shape[2])
    cos, sin = np.cos(angle).astype(x.dtype), np.sin(angle).astype(x.dtype)
    out = np.empty_like(x)
    out[..., ::2] = x[..., ::2] * cos - x[..., 1::2] * sin
    out[..., 1::2] = x[..., ::2] * sin + x[..., 1::2] * cos
    if bug:
        out[:, 1:] = 0
    return out
