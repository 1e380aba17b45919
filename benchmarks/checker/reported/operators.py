"""The operators, which reject invalid calls. In float64 they are the references of this set."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def require(condition, message):
    if not condition:
        raise ValueError(message)


def row_sum(x):
    return x.sum(-1, keepdims=True)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / row_sum(weights)


def softplus(x):
    return np.logaddexp(x, 0)


def addcdiv(x, top, bottom, value):
    require(x.shape == top.shape == bottom.shape, "shapes differ")
    return x + value * (top / bottom)


def select(condition, x, y):
    require(condition.dtype == bool, "the condition must be boolean")
    return np.where(condition, x, y)


def matmul(a, b):
    require(a.ndim == b.ndim == 2 and a.shape[1] == len(b), "expected (m, k) and (k, n)")
    return a @ b


def linear(x, weight):
    return matmul(x, weight.T)


def integer_linear(x, weight):
    return linear(x.astype(np.int64), weight.astype(np.int64))


def cross_entropy(x, labels):
    require(x.ndim == 2 and x.size and labels.shape == x.shape[:1], "expected one label per row")
    require(((labels >= 0) & (labels < x.shape[1])).all(), "label out of range")
    shifted = x - x.max(-1, keepdims=True)
    return (np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(x)), labels]).mean()


def total_variation(p, q):
    require(p.ndim == 2 and p.size and p.shape == q.shape, "expected two matrices of one shape")
    return abs(p - q).sum() / (2 * len(p))


def inverse_rms(x, eps):
    require(x.ndim and x.shape[-1] and eps > 0, "expected rows and a positive epsilon")
    return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def rms_norm(x, gain, eps):
    require(gain.shape == x.shape[-1:], "expected one gain per column")
    return x * inverse_rms(x, eps) * gain


def add_rms_norm(x, residual, gain, eps):
    require(x.ndim == 2 and x.shape == residual.shape, "expected two matrices of one shape")
    return rms_norm(x + residual, gain, eps), x + residual


def rope(x, table):
    """Rotate the leading part of (tokens, heads, width); a table row is cosines, then sines."""
    require(x.ndim == 3 and table.ndim == 2 and len(x) == len(table), "expected a row per token")
    width = table.shape[1]
    require(width % 2 == 0 and 0 < width <= x.shape[2], "bad rotary width")
    cos, sin = np.split(table[:, None], 2, -1)
    first, second = np.split(x[..., :width], 2, -1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return np.concatenate([*turned, x[..., width:]], -1)


def norm_rope(x, gain, table, eps):
    return rope(rms_norm(x, gain, eps), table)


def scores(q, k, v):
    require(q.ndim == k.ndim == v.ndim == 3, "expected (heads, tokens, width)")
    require(len(q) == len(k) and k.shape[:2] == v.shape[:2], "heads or keys differ")
    require(q.shape[2] == k.shape[2] and k.size, "widths differ, or there are no keys")
    return q @ k.mT * q.shape[2] ** -0.5


def distances(q, k):
    """How far each key lies behind each query, with the last query at the last key."""
    queries, keys = q.shape[1], k.shape[1]
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def masked_attention(q, k, v, keep):
    """A query that sees no key gives zeros."""
    live = keep.any(-1, keepdims=True)
    return np.where(live, softmax(np.where(keep | ~live, scores(q, k, v), -np.inf)) @ v, 0)


def attention(q, k, v, causal=False):
    if causal:
        return masked_attention(q, k, v, distances(q, k) >= 0)
    return softmax(scores(q, k, v)) @ v


def window_attention(q, k, v, left, right):
    """A bound of -1 leaves that side open."""
    require(left >= -1 and right >= -1, "bad window")
    behind = distances(q, k)
    keep = ((behind <= left) | (left == -1)) & ((-behind <= right) | (right == -1))
    return masked_attention(q, k, v, keep)


def biased_attention(q, k, v, bias):
    logits = scores(q, k, v)
    require(bias.shape == logits.shape, "expected one bias per score")
    return softmax(logits + bias) @ v


def alibi_slopes(index, heads, max_bias):
    base = 1 << heads.bit_length() - 1
    power = np.where(index < base, index + 1, index - base + 0.5)
    return 2.0 ** (-max_bias * power / base)


def alibi_softmax(x, mask, scale, max_bias):
    require(x.ndim == 4 and x.size and mask.shape == x.shape[2:], "expected a mask per head")
    require(max_bias >= 0, "negative bias")
    slopes = alibi_slopes(np.arange(x.shape[1]), x.shape[1], max_bias).astype(x.dtype)
    return softmax(x * scale + slopes[:, None, None] * mask)


def top_values(x, k):
    require(x.ndim == 2 and 1 <= k <= x.shape[1], "k out of range")
    return np.sort(x)[:, ::-1][:, :k]


def cumsum(x, axis):
    require(x.ndim, "expected an array")
    return x.cumsum(axis)


def matrix_sum(x):
    require(x.ndim == 2, "expected a matrix")
    return x.sum(1).sum()


def gather_coordinates(x, axis, index):
    require(x.ndim == index.ndim and -x.ndim <= axis < x.ndim, "bad axis or rank")
    axis %= x.ndim
    require(all(index.shape[i] <= x.shape[i] for i in range(x.ndim) if i != axis), "index too big")
    require(((index >= 0) & (index < x.shape[axis])).all(), "index out of range")
    return tuple(index if i == axis else grid for i, grid in enumerate(np.indices(index.shape)))


def gather(x, axis, index):
    return x[gather_coordinates(x, axis, index)]


def segment_totals(x, ids, segments):
    """For each row, the sum of the rows that share its segment."""
    require(x.ndim == 2 and ids.shape == x.shape[:1] and segments >= 1, "expected an id per row")
    require(((ids >= 0) & (ids < segments)).all(), "id out of range")
    totals = np.zeros((segments, x.shape[1]), x.dtype)
    np.add.at(totals, ids, x)
    return totals[ids]


def conv_patches(x, weight, stride, padding):
    require(x.ndim == weight.ndim == 4 and x.shape[1] == weight.shape[1], "channels differ")
    require(stride >= 1 and padding >= 0 and weight.size, "bad stride, padding or weight")
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
    return sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]


def conv2d(x, weight, stride, padding):
    patches = conv_patches(x, weight, stride, padding)
    return np.moveaxis(np.tensordot(patches, weight, ([1, 4, 5], [1, 2, 3])), -1, 1)


def spatial_shape(x, rank):
    require(x.ndim == rank + 2 and x.size, f"expected batch, channels and {rank} spatial axes")
    return x.shape[2:]


def pool_spans(length, size, stride, padding, ceil_mode):
    """Each window's start and stop, cut to the padded input."""
    require(size >= 1 and stride >= 1 and 0 <= padding <= size // 2, "bad window")
    count = (length + 2 * padding - size + (stride - 1 if ceil_mode else 0)) // stride + 1
    if (count - 1) * stride >= length + padding:
        count -= 1
    require(count >= 1, "the window is larger than the input")
    starts = range(-padding, count * stride - padding, stride)
    return [(start, min(start + size, length + padding)) for start in starts]


def adaptive_spans(length, size):
    require(size >= 1, "bad output size")
    return [(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]


def reduce_spans(reduce, x, spans):
    """Reduce over a list of spans for each spatial axis."""
    for axis, axis_spans in enumerate(spans, 2):
        x = np.moveaxis(x, axis, -1)
        x = np.stack([reduce(x[..., max(a, 0) : b], -1) for a, b in axis_spans], axis)
    return x


def span_volumes(spans, dtype):
    lengths = [np.array([stop - start for start, stop in axis], dtype) for axis in spans]
    return math.prod(np.ix_(*lengths))


def max_pool2d(x, size, stride, padding, ceil_mode):
    spans = [pool_spans(n, size, stride, padding, ceil_mode) for n in spatial_shape(x, 2)]
    return reduce_spans(np.max, x, spans)


def max_pool3d(x, size, stride):
    spans = [pool_spans(n, size, stride, 0, False) for n in spatial_shape(x, 3)]
    return reduce_spans(np.max, x, spans)


def avg_pool2d(x, size, stride, padding, ceil_mode):
    """The padding counts towards the divisor."""
    spans = [pool_spans(n, size, stride, padding, ceil_mode) for n in spatial_shape(x, 2)]
    return reduce_spans(np.sum, x, spans) / span_volumes(spans, x.dtype)


def adaptive_max_pool2d(x, size):
    return reduce_spans(np.max, x, [adaptive_spans(n, size) for n in spatial_shape(x, 2)])


def adaptive_avg_pool3d(x, size):
    return reduce_spans(np.mean, x, [adaptive_spans(n, size) for n in spatial_shape(x, 3)])


def global_avg_pool(x):
    require(x.ndim >= 3 and x.size, "expected batch, channels and spatial axes")
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)
