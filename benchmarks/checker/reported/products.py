"""Bugs in matrix products and convolutions."""

import math

import numpy as np

from .operators import conv2d, conv_patches, integer_linear, linear, matmul, require
from .report import BF16, F16, F32, full, integers, normal, report, through


@report(
    "https://github.com/ROCm/composable_kernel/issues/225",
    F16,
    linear,
    inputs=(normal(64, 128), normal(64, 128)),
    trigger=(normal(16, 4097), normal(16, 4097)),
    note="The vector width of 8 and the dropped remainder are assumed.",
)
def gemm_accepts_an_odd_depth(bug, a, b):
    """A vectorised product accepts a depth that its vectors do not divide, and gets it wrong."""
    if bug:
        depth = a.shape[1] // 8 * 8
        a, b = a[:, :depth], b[:, :depth]
    return linear(a, b)


@report(
    "https://github.com/ROCm/vllm/pull/28",
    F16,
    linear,
    inputs=(normal(1, 1024), normal(32, 1024)),
    trigger=(normal(1, 1376), normal(32, 1376)),
    note="Models the partial wavefront only, as a lost contribution.",
)
def matrix_vector_with_a_partial_wavefront(bug, x, weight):
    """A shuffle reduction runs over a thread count that is not a whole number of wavefronts."""
    if bug:
        depth = max(x.shape[1] // 512, 1) * 512
        x, weight = x[:, :depth], weight[:, :depth]
    return linear(x, weight)


@report(
    "https://github.com/uxlfoundation/oneDNN/issues/1354",
    np.dtype(np.uint8),
    integer_linear,
    inputs=(
        integers(16, 32, below=32, dtype=np.uint8),
        integers(8, 32, low=-16, below=16, dtype=np.int8),
    ),
    trigger=(
        integers(1, 4, low=200, below=256, dtype=np.uint8),
        integers(4, 4, low=100, below=128, dtype=np.int8),
    ),
    note="The 1 by 1 convolution is written as a product. The cause is inferred.",
    out_dtype=np.dtype(np.int32),
)
def byte_products_saturate_in_pairs(bug, x, weight):
    """Without a dot-product instruction, each pair of byte products saturates at 16 bits."""
    require(x.ndim == weight.ndim == 2 and x.shape[1] == weight.shape[1], "depths differ")
    require(x.shape[1] <= 65536, "too deep for a 32-bit total")
    products = x.astype(np.int32)[:, None] * weight.astype(np.int32)
    products = np.pad(products, [(0, 0), (0, 0), (0, x.shape[1] % 2)])
    pairs = products[..., ::2] + products[..., 1::2]
    return (np.clip(pairs, -32768, 32767) if bug else pairs).sum(-1, np.int32)


@report(
    "https://github.com/pytorch/pytorch/issues/83863",
    BF16,
    matmul,
    inputs=(normal(16, 32), normal(32, 16)),
    trigger=(full(8, 1024, value=1), full(1024, 8, value=1)),
)
def bfloat_matmul_accumulates_in_bfloat(bug, a, b):
    """The fallback product keeps its running sum in bfloat16, which stalls at 256 for ones."""
    if not bug:
        return matmul(a, b)
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        total = through(total + through(column[:, None] * row, BF16), BF16)
    return total


@report(
    "https://github.com/ml-explore/mlx/issues/2504",
    F32,
    conv2d,
    inputs=(normal(2, 3, 16, 16), normal(4, 3, 3, 3), 1, 1),
    trigger=(normal(1, 1, 181, 181), normal(1, 1, 182, 182), 1, 1),
    note="A 16-bit tap counter is inferred from the sizes. Channels come first here.",
)
def conv_with_a_very_large_filter(bug, x, weight, stride, padding):
    """A convolution goes wrong once its filter has more than about 32,000 taps."""
    if bug:
        taps = np.arange(math.prod(weight.shape[2:])).reshape(weight.shape[2:])
        weight = np.where(taps < 2**15, weight, 0)
    return conv2d(x, weight, stride, padding)


@report(
    "https://github.com/fujitsu/oneDNN/issues/43",
    F32,
    conv2d,
    inputs=(normal(1, 16, 10, 10), normal(8, 16, 3, 3), 1, 1),
    trigger=(normal(1, 64, 8, 8), normal(17, 64, 3, 3), 2, 1),
    note="The trigger is the report's; which elements go wrong is assumed.",
)
def strided_conv_grad_on_narrow_images(bug, dy, x, weight, stride, padding):
    """The input gradient is wrong with a stride, over 16 channels and a width under 17."""
    patches = conv_patches(x, weight, stride, padding)
    batch, channels, height, width = x.shape
    padded = np.zeros((batch, channels, height + 2 * padding, width + 2 * padding), x.dtype)
    for i, j in np.ndindex(weight.shape[2:]):
        share = np.moveaxis(np.tensordot(dy, weight[..., i, j], (1, 0)), -1, 1)
        padded[..., i::stride, j::stride][..., : dy.shape[2], : dy.shape[3]] += share
    dx = padded[..., padding : padding + height, padding : padding + width]
    if bug and stride > 1 and width < 17:
        dx[:, 16:, :, -1] = 0
    return dx, np.tensordot(dy, patches, ([0, 2, 3], [0, 2, 3])), None, None
