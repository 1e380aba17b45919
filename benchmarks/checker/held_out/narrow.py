"""Accumulators and intermediates that are too narrow."""

import numpy as np

from .declare import BF16, F16, F32, I8, I32, fault, integers, normal, qkv
from .maths import (
    attention,
    cross_entropy,
    cumsum,
    frequencies,
    integer_matmul,
    linear,
    logsumexp,
    rope,
    rotate,
    softmax,
)
from .parts import blocked_matmul, blocks, one_hot, online_attention, through


@fault("accumulator", F16, np.matmul, normal(16, 1024), normal(1024, 16))
def matmul_accumulates_in_half(bug, a, b):
    total = 0
    for block in blocks(1024, 4):
        total = through(total + a[:, block] @ b[block], F16 if bug else F32)
    return total


@fault("accumulator", BF16, lambda x: x.mean(-1), normal(8, 4096))
def mean_with_bfloat_lanes(bug, x):
    total = 0
    for block in blocks(4096, 8):
        total = through(total + x[:, block], BF16 if bug else F32)
    return total.sum(-1) / 4096


@fault("accumulator", F16, cumsum, normal(4, 2048))
def scan_continues_from_the_stored_value(bug, x):
    return x.astype(F16).cumsum(-1, F16) if bug else x.cumsum(-1)


@fault(
    "accumulator",
    I8,
    integer_matmul,
    *(integers(48, 48, low=-8, below=8, dtype=I8),) * 2,
    out_dtype=I32,
)
def byte_matmul_accumulates_in_16_bits(bug, a, b):
    dtype = np.int16 if bug else I32
    return blocked_matmul(a.astype(dtype), b.astype(dtype), 16).astype(I32)


@fault("precision", F32, linear, normal(32, 128), normal(48, 128, std=0.1), normal(48))
def float_linear_with_truncated_operands(bug, x, weight, bias):
    if bug:
        x, weight = ((a.view(np.uint32) & 0xFFFFE000).view(F32) for a in (x, weight))
    return blocked_matmul(x, weight.T, 32) + bias


@fault("precision", BF16, rope, normal(4, 32, 32), integers(32, below=400))
def rope_positions_in_bfloat(bug, x, positions):
    angles = through(positions.astype(x.dtype), BF16 if bug else F32)[:, None] * frequencies(x)
    return rotate(x, np.cos(angles), np.sin(angles))


@fault("range", F16, attention, *qkv(2, 32, 64))
def unscaled_scores_stored_in_half(bug, q, k, v):
    return online_attention(through(q @ k.mT, F16 if bug else F32) / 8, v, 16, F16)


@fault("accumulator", BF16, lambda x, bias: x + bias, normal(1024, 16), normal(16))
def bias_grad_by_bfloat_atomics(bug, dy, x, bias):
    dbias = np.zeros_like(bias)
    for row in dy:
        dbias = through(dbias + row, BF16 if bug else F32)
    return dy.copy(), dbias


@fault("precision", F32, cross_entropy, normal(24, 200, std=2), integers(24, below=200))
def loss_grad_from_a_half_logsumexp(bug, dy, x, labels):
    probs = np.exp(x - through(logsumexp(x), F16)[:, None]) if bug else softmax(x)
    return (probs - one_hot(labels, x)) * dy[:, None], None
