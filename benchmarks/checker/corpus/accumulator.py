"""Sums kept in too narrow a dtype."""

import numpy as np

from ..trial import indices, normal
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault

BLOCK = 32
SEGMENTS = 4


@fault("accumulator", BF16, m.softmax, normal(4, 600))
def softmax_denominator_in_16_bits(bug, x):
    weights = np.exp(x - m.row_max(x))
    return weights / m.serial_sum(weights, -1, BF16 if bug else F32)[:, None]


@fault("accumulator", F16, lambda x: x.mean(0), normal(2500, 3))
def outer_mean_in_16_bits(bug, x):
    return m.serial_sum(x, 0, F16 if bug else F32) / len(x)


@fault("accumulator", BF16, np.matmul, normal(6, 258), normal(258, 5))
def matmul_accumulates_in_16_bits(bug, a, b):
    return m.serial_sum(a[:, :, None] * b, 1, BF16 if bug else F32)


@fault("accumulator", F64, lambda x: x.sum(-1), normal(8, 100))
def double_sum_in_single(bug, x):
    return m.serial_sum(x, -1, F32 if bug else F64)


@fault("accumulator", BF16, np.add, normal(600, 4), normal(4))
def bias_gradient_summed_in_16_bits(bug, dy, x, bias):
    return dy, m.serial_sum(dy, 0, BF16 if bug else F32)


@fault("accumulator", BF16, np.matmul, normal(258, 3), normal(3, 2))
def weight_gradient_rounded_after_each_sample(bug, dy, x, weight):
    return dy @ weight.T, m.serial_sum(x[:, :, None] * dy[:, None], 0, BF16 if bug else F32)


@fault("accumulator", F16, lambda table, rows: table[rows], normal(3, 8), indices(900, below=3))
def embedding_gradient_uses_16_bit_atomics(bug, dy, table, rows):
    gradient = np.zeros(table.shape, F16 if bug else F32)
    np.add.at(gradient, rows, dy.astype(gradient.dtype))
    return gradient


@fault("accumulator", BF16, np.matmul, normal(12, 768), normal(768, 10))
def split_k_total_is_stored_in_bfloat16(bug, a, b):
    total = 0
    for at in range(0, len(b), BLOCK):
        total = m.through(total + a[:, at : at + BLOCK] @ b[at : at + BLOCK], BF16 if bug else F32)
    return total


def blocked_cumsum(x, carry_dtype=None):
    blocks, carry = [], 0
    for at in range(0, x.shape[1], BLOCK):
        blocks.append(x[:, at : at + BLOCK].cumsum(1) + carry)
        carry = m.through(blocks[-1][:, -1:], carry_dtype or x.dtype)
    return np.hstack(blocks)


@fault("accumulator", BF16, blocked_cumsum, normal(4, 1024))
def cumsum_carries_between_blocks_in_bfloat16(bug, x):
    return blocked_cumsum(x, BF16 if bug else None)


def decayed_scan(x, state_dtype=None):
    states, running = np.empty_like(x), np.zeros_like(x[:, 0])
    for step in range(x.shape[1]):
        running = m.through(0.984375 * running + x[:, step], state_dtype or x.dtype)
        states[:, step] = running
    return states


@fault("accumulator", BF16, decayed_scan, normal(4, 256))
def selective_scan_keeps_its_state_in_bfloat16(bug, x):
    return decayed_scan(x, BF16 if bug else None)


def segment_sums(x, ids):
    return np.stack([x[ids == segment].sum(0) for segment in range(SEGMENTS)])


def segment_means(x, ids, count_dtype=None):
    members = (ids == np.arange(SEGMENTS)[:, None]).astype(x.dtype)
    counts = m.serial_sum(members, 1, count_dtype or x.dtype)
    return segment_sums(x, ids) / np.maximum(counts, 1)[:, None]


@fault("accumulator", BF16, segment_means, normal(1100, 8), indices(1100, below=SEGMENTS))
def scatter_mean_counts_in_bfloat16(bug, x, ids):
    return segment_means(x, ids, BF16 if bug else None)


@fault("accumulator", BF16, np.multiply, normal(600, 4), normal(4))
def film_scale_grad_summed_over_frames_in_bfloat16(bug, dy, frames, scale):
    terms = dy * frames
    return dy * scale, m.serial_sum(terms, 0, BF16) if bug else terms.sum(0)


@fault("accumulator", F16, np.matmul, normal(6, 1024), normal(1024, 5))
def split_k_slices_meet_in_a_float16_output(bug, a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for start in range(0, len(b), 64):
        total += a[:, start : start + 64] @ b[start : start + 64]
        if bug:
            total = m.through(total, F16)
    return total
