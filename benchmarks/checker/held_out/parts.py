"""Pieces that several kernels share. They keep the dtype of their arguments."""

import math

import numpy as np

from .declare import F32, F64, POSITIVE, normal, uniform
from .maths import EPS, row_max, row_mean, row_sum, sigmoid, windows1d, windows2d

LOG2E = math.log2(math.e)
ADAM_DRAWS = (
    normal(3000),
    normal(3000, std=0.1),
    normal(3000, std=0.05),
    uniform(3000, low=1e-4, high=1e-2),
)
ADAM_DOMAIN = [None, None, None, POSITIVE]


def wide(x):
    """A loaded value in the arithmetic's dtype."""
    return x if x.dtype == F64 else x.astype(F32)


def through(x, dtype):
    """`x` after a stay in a narrower dtype. The float64 slow path does not round."""
    return x if x.dtype == F64 else x.astype(dtype).astype(x.dtype)


def blocks(length, size):
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def pad_to(x, multiple, fill=0):
    extra = -x.shape[-1] % multiple
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)], constant_values=fill)


def tiles(x, size, fill=0):
    return pad_to(x, size, fill).reshape(*x.shape[:-1], -1, size)


def tree_sum(x):
    while x.shape[-1] > 1:
        x = pad_to(x, 2)
        x = x[..., ::2] + x[..., 1::2]
    return x


def lane_sum(x, lanes=32):
    """Each lane sums a strided share of the row, and a shuffle tree joins the lanes."""
    return tree_sum(tiles(x, lanes).cumsum(-2)[..., -1, :])


def one_hot(labels, x):
    return np.eye(x.shape[-1], dtype=x.dtype)[labels]


def inverse_rms(x):
    return 1 / np.sqrt(row_mean(x * x) + EPS)


def centre(x):
    """`x` less its mean, with a second pass that takes out the mean's rounding error."""
    centred = x - row_mean(x)
    return centred - row_mean(centred)


def norm_stats(x):
    """The standardised rows and their inverse deviations."""
    centred = centre(x)
    rstd = inverse_rms(centred)
    return centred * rstd, rstd


def welford(x, size):
    """Mean and biased variance, merged block by block."""
    count, mean, squares = 0, 0, 0
    for block in blocks(x.shape[-1], size):
        part = x[..., block]
        added, rough = part.shape[-1], row_mean(part)
        delta = (rough - mean) + row_mean(part - rough)
        share = added / (count + added)
        squares = squares + row_sum(centre(part) ** 2) + delta * (delta * (count * share))
        count, mean = count + added, mean + delta * share
    return mean, squares / count


def norm_grad(dnormed, normed, rstd):
    return rstd * (dnormed - row_mean(dnormed) - normed * row_mean(dnormed * normed))


def softmax_grad(dy, probs):
    return probs * (dy - row_sum(dy * probs))


def silu_slope(x):
    return sigmoid(x) * (1 + x * sigmoid(-x))


def attention_grads(dy, q, k, v, probs, slope=1):
    dscores = softmax_grad(dy @ v.mT, probs) * slope * q.shape[-1] ** -0.5
    return dscores @ k, dscores.mT @ q, probs.mT @ dy


def online_attention(logits, v, size, dtype=F32):
    """softmax(logits) @ v in one pass over blocks of keys, with the weights kept in `dtype`."""
    peak, total, out = np.full_like(logits[..., :1], -np.inf), 0, 0
    for block in blocks(logits.shape[-1], size):
        new_peak = np.maximum(peak, row_max(logits[..., block]))
        shift = np.where(np.isneginf(new_peak), 0, new_peak)
        weights, fade = np.exp(logits[..., block] - shift), np.exp(peak - shift)
        total = total * fade + row_sum(weights)
        out = out * fade + through(weights, dtype) @ v[..., block, :]
        peak = new_peak
    return out / total


def blocked_matmul(a, b, size):
    return sum(a[..., block] @ b[..., block, :] for block in blocks(a.shape[-1], size))


def patch_conv(patches, weight):
    """A convolution as one product, from patches of shape (channels, height, width, 3, 3)."""
    columns = patches.transpose(0, 3, 4, 1, 2).reshape(weight[0].size, -1)
    return (weight.reshape(len(weight), -1) @ columns).reshape(-1, *patches.shape[1:3])


def fold2d(patches, shape, stride):
    """Add 3 by 3 patches back into the image, padded by one, that they were cut from."""
    out = np.zeros((shape[0], shape[1] + 2, shape[2] + 2), patches.dtype)
    height, width = patches.shape[1:3]
    for i, j in np.ndindex(3, 3):
        out[:, i::stride, j::stride][:, :height, :width] += patches[..., i, j]
    return out[:, 1:-1, 1:-1]


def pool_winners(x):
    """One flag in each max-pool window, on its first largest element."""
    patches = windows2d(x, 3, 2, 1, -np.inf)
    first = patches.reshape(*patches.shape[:3], 9).argmax(-1)
    return (first[..., None] == np.arange(9)).reshape(patches.shape)


def conv1d_grads(dy, x, weight):
    taps = weight.shape[-1]
    pad = (taps // 2,) * 2
    dx = np.tensordot(weight[..., ::-1], windows1d(dy, taps, pad=pad), ([0, 2], [0, 2]))
    return dx, np.tensordot(dy, windows1d(x, taps, pad=pad), (1, 1))


def delayed(x, steps=1, fill=0):
    return np.concatenate([np.full_like(x[..., :steps], fill), x[..., :-steps]], -1)


def reverse_cumsum(x):
    return x[..., ::-1].cumsum(-1)[..., ::-1]
