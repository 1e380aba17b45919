"""Right convolution, pooling and interpolation kernels."""

import math
from functools import partial

import numpy as np

from .declare import BF16, F16, F32, I32, U8, normal, right, unsigned_bytes
from .maths import (
    adaptive_pool,
    avg_pool,
    blend,
    causal_conv,
    conv1d,
    conv2d,
    max_pool,
    pool_counts,
    resize2d,
    silu,
    windows1d,
    windows2d,
)
from .parts import delayed, fold2d, patch_conv, pool_winners


@right(F16, partial(conv2d, stride=2), normal(8, 17, 17), normal(12, 8, 3, 3, std=0.1))
def strided_conv_by_columns(x, weight):
    return patch_conv(windows2d(x, 3, 2, 1), weight)


@right(F32, conv2d, normal(16, 12, 14), normal(8, 16, 3, 3, std=0.1))
def conv_by_shifted_products(x, weight):
    patches = windows2d(x, 3, 1, 1)
    return sum(np.tensordot(weight[..., i, j], patches[..., i, j], 1) for i, j in np.ndindex(3, 3))


@right(F32, conv1d, normal(12, 64), normal(10, 12, 3, std=0.2), nan="unspecified")
def winograd_conv(x, weight):
    a, b, c, d = np.moveaxis(windows1d(x, 4, 2, (1, 1)), -1, 0)
    left, middle, last = np.moveaxis(weight, -1, 0)
    plus = (left + middle + last) / 2 @ (b + c)
    minus = (left - middle + last) / 2 @ (c - b)
    even, odd = left @ (a - c) + plus + minus, plus - minus - last @ (b - d)
    return np.stack([even, odd], -1).reshape(10, 64)


@right(BF16, lambda x, weight: silu(causal_conv(x, weight)), normal(32, 70), normal(32, 4, std=0.5))
def causal_conv_with_silu(x, weight):
    return silu(
        sum((delayed(x, lag) * weight[:, 3 - lag, None] for lag in (1, 2, 3)), x * weight[:, 3:])
    )


@right(BF16, max_pool, normal(6, 19, 19))
def separable_max_pool(x):
    across = windows1d(x, 3, 2, (1, 1), -np.inf).max(-1)
    return windows1d(across.mT, 3, 2, (1, 1), -np.inf).max(-1).mT


@right(F32, resize2d, normal(2, 16, 24))
def bilinear_resize(x):
    for _ in range(2):
        length = x.shape[-1]
        source = np.maximum((np.arange(50, dtype=x.dtype) + 0.5) * (length / 50) - 0.5, 0)
        low = source.astype(I32)
        x = blend(x, low, np.minimum(low + 1, length - 1), source - np.floor(source)).mT
    return x


@right(U8, lambda x: x.repeat(3, -1).repeat(3, -2), unsigned_bytes(3, 14, 15))
def nearest_upsample(x):
    return x[:, np.arange(42)[:, None] // 3, np.arange(45) // 3]


@right(F16, partial(conv2d, stride=2), normal(4, 11, 11), normal(6, 4, 3, 3, std=0.2))
def strided_conv_grad(dy, x, weight):
    dpatches = np.tensordot(weight, dy, (0, 0)).transpose(0, 3, 4, 1, 2)
    return fold2d(dpatches, x.shape, 2), np.tensordot(dy, windows2d(x, 3, 2, 1), ([1, 2], [1, 2]))


@right(BF16, avg_pool, normal(4, 15, 15))
def avg_pool_grad(dy, x):
    shares = (dy / pool_counts(x))[..., None, None]
    return fold2d(np.broadcast_to(shares, (*dy.shape, 3, 3)), x.shape, 2)


@right(F16, max_pool, normal(4, 12, 12))
def max_pool_grad(dy, x):
    return fold2d(np.where(pool_winners(x), dy[..., None, None], 0), x.shape, 2)


@right(F32, adaptive_pool, normal(12, 30))
def adaptive_pool_grad(dy, x):
    dx = np.zeros_like(x)
    for i in range(7):
        start, stop = i * 30 // 7, math.ceil((i + 1) * 30 / 7)
        dx[:, start:stop] += dy[:, i, None] / (stop - start)
    return dx
