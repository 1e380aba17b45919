"""Right quantisation kernels."""

import numpy as np

from .declare import (
    BF16,
    F16,
    I8,
    I32,
    U8,
    integers,
    normal,
    right,
    signed_bytes,
    uniform,
    unsigned_bytes,
)
from .maths import dequantise_int4, fake_quantise, integer_matmul, row_step
from .parts import blocked_matmul, through, wide


@right(
    F16,
    lambda x: np.clip(np.rint(x / 0.03) + 128, 0, 255).astype(U8),
    normal(32, 128),
    out_dtype=U8,
    nan="unspecified",
)
def affine_quantise(x):
    return np.clip(np.rint(wide(x) / 0.03) + 128, 0, 255).astype(U8)


@right(BF16, fake_quantise, normal(24, 128), nan="unspecified")
def per_row_fake_quantise(x):
    step = row_step(x)
    return np.rint(np.clip(x * (1 / step), -127, 127)) * step


@right(
    F16,
    lambda x, packed, scales: x @ dequantise_int4(packed, scales).T,
    normal(8, 256),
    unsigned_bytes(32, 128),
    uniform(32, 8, low=0.005, high=0.02),
)
def int4_weight_matmul(x, packed, scales):
    return blocked_matmul(x, through(dequantise_int4(packed, scales), F16).T, 64)


@right(
    BF16,
    lambda a, b, rows, columns: integer_matmul(a, b) * rows[:, None] * columns,
    signed_bytes(16, 128),
    signed_bytes(128, 24),
    uniform(16, high=0.02),
    uniform(24, high=0.02),
)
def scaled_byte_matmul(a, b, rows, columns):
    total = blocked_matmul(a.astype(I32), b.astype(I32), 32)
    return total.astype(rows.dtype) * rows[:, None] * columns


@right(
    I32,
    lambda x: np.clip(np.floor(x / 256 + 0.5), -128, 127).astype(I8),
    integers(32, 64, low=-40000, below=40000, dtype=I32),
    out_dtype=I8,
)
def requantise_by_shifting(x):
    return np.clip((x >> 8) + (x >> 7 & 1), -128, 127).astype(I8)
