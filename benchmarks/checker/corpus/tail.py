"""Elements beyond the last whole block, or before the first."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


@fault("tail", F32, lambda x: x * 3, normal(67), raw=True)
def unaligned_head_skipped(bug, x):
    head = -x.ctypes.data % 16 // x.itemsize  # elements before the first aligned vector
    return np.concatenate([x[:head] * (1 if bug else 3), x[head:] * 3])


@fault("tail", BF16, lambda x: x.sum(-1), normal(3, 4097))
def sum_drops_its_last_element(bug, x):
    return x[:, : 4096 if bug else None].sum(-1)


@fault("tail", F32, np.exp, normal(3, 35))
def scalar_tail_is_less_accurate(bug, x):
    return np.concatenate([np.exp(x[:, :32]), m.chop(np.exp(x[:, 32:]), 12 * bug)], -1)


@fault("tail", F16, np.square, normal(129, 65))
def last_gradient_element_zero(bug, dy, x):
    dx = 2 * dy * x
    dx[-1, -1] *= not bug
    return dx


@fault("tail", BF16, m.layer_norm, normal(65, 16), normal(16), normal(16))
def gain_gradient_misses_the_last_row(bug, dy, x, gain, bias):
    rows = slice(64 if bug else None)
    return m.standardize_grad(dy * gain, x), (dy * m.standardize(x))[rows].sum(0), dy.sum(0)


@fault("tail", F16, m.variance, normal(8, 100))
def chunk_variances_merged_with_equal_weights(bug, x):
    chunks = np.split(m.centred(x), [32, 64, 96], -1)
    weights = [0.25 if bug else chunk.shape[-1] / 100 for chunk in chunks]
    return sum(w * m.row_mean(chunk**2) for w, chunk in zip(weights, chunks, strict=True))


@fault("tail", F16, lambda x: x * np.clip(x + 3, 0, 6) / 6, normal(1027))
def hardswish_tail_misses_the_upper_clamp(bug, x):
    gate = np.clip(x + 3, 0, 6)
    if bug:
        gate[1024:] = np.maximum(x[1024:] + 3, 0)
    return x * gate / 6


@fault("tail", BF16, np.add, normal(257, 24), normal(24))
def bias_grad_drops_the_row_after_the_last_block(bug, dy, x, bias):
    return dy, (dy[:256] if bug else dy).sum(0)


@fault("tail", BF16, np.matmul, uniform(4, 2049), uniform(2049, 6))
def split_k_drops_the_remainder_of_the_depth(bug, a, b):
    depth = len(b) // 8 * 8 if bug else len(b)
    return a[:, :depth] @ b[:depth]


@fault("tail", F16, m.log_softmax, normal(2, 8195))
def vocabulary_normalizer_skips_the_unvectorized_tail(bug, logits):
    shifted = logits - m.row_max(logits)
    width = logits.shape[1] // 8 * 8 if bug else logits.shape[1]
    return shifted - np.log(m.row_sum(np.exp(shifted[:, :width])))


@fault("tail", BF16, lambda a, b: np.abs(a - b).mean(-1), normal(4, 1025), normal(4, 1025))
def waveform_l1_loss_misses_the_odd_sample(bug, a, b):
    width = a.shape[-1]
    return np.abs(a - b)[:, : width // 2 * 2 if bug else width].sum(-1) / width


@fault("tail", F32, lambda x: np.cumsum(x, -1), normal(3, 129))
def oscillator_phase_carries_only_the_previous_block(bug, increments):
    phase, carry = np.empty_like(increments), 0
    for start in range(0, increments.shape[-1], 64):
        block = np.cumsum(increments[:, start : start + 64], -1)
        phase[:, start : start + 64] = carry + block
        carry = block[:, -1:] if bug else carry + block[:, -1:]
    return phase
