"""The fourth blind set: faults of fused deep-learning kernels, written without sight of the
probes."""

import math

import numpy as np

from ..trial import indices, normal, uniform
from .maths import (
    BF16,
    EPS,
    F16,
    F32,
    F64,
    chop,
    log_softmax,
    logsumexp,
    memory_order,
    normal_cdf,
    row_max,
    row_mean,
    row_sum,
    sigmoid,
    silu,
    softmax,
    softplus,
    through,
    windows,
)
from .pair import fault

BLOCK = 32
RMS_EPS = 1e-6
GELU_SLOPE, GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


@fault("accumulator", BF16, np.matmul, normal(12, 768), normal(768, 10))
def split_k_total_is_stored_in_bfloat16(bug, a, b):
    total = 0
    for at in range(0, len(b), BLOCK):
        total = through(total + a[:, at : at + BLOCK] @ b[at : at + BLOCK], BF16 if bug else F32)
    return total


@fault("accumulator", F16, lambda table, ids: table[ids], normal(6, 16), indices(900, below=6))
def embedding_grad_adds_rows_in_half(bug, dy, table, ids):
    total = np.zeros(table.shape, F16 if bug else F32)
    np.add.at(total, ids, dy.astype(total.dtype))
    return total


def blocked_cumsum(x, carry_dtype=None):
    blocks, carry = [], 0
    for at in range(0, x.shape[1], BLOCK):
        blocks.append(x[:, at : at + BLOCK].cumsum(1) + carry)
        carry = through(blocks[-1][:, -1:], carry_dtype or x.dtype)
    return np.hstack(blocks)


@fault("accumulator", BF16, blocked_cumsum, normal(4, 1024))
def cumsum_carries_between_blocks_in_bfloat16(bug, x):
    return blocked_cumsum(x, BF16 if bug else None)


def cosine(a, b, product_dtype=F64):
    product = (a * a).sum(1).astype(F64) * (b * b).sum(1)
    return (a * b).sum(1) / np.maximum(np.sqrt(through(product, product_dtype)), 1e-8)


@fault("range", F16, cosine, normal(9, 64), normal(9, 64))
def cosine_stores_the_product_of_squared_norms_in_half(bug, a, b):
    return cosine(a, b, F16 if bug else F64)


@fault("range", F32, softplus, normal(700))
def softplus_grad_is_a_ratio_of_exponentials(bug, dy, x):
    return dy * (np.exp(x) / (1 + np.exp(x)) if bug else sigmoid(x))


def logcumsumexp(x):
    return np.logaddexp.accumulate(x, 1)


@fault("range", F32, logcumsumexp, normal(6, 50))
def logcumsumexp_shifts_by_the_whole_rows_max(bug, x):
    if not bug:
        return logcumsumexp(x)
    top = np.where(np.isfinite(row_max(x)), row_max(x), 0)
    return np.log(np.exp(x - top).cumsum(1)) + top


def attention_of_width_64(q, k, v):
    return softmax(q @ k.T / 8) @ v


@fault("range", F16, attention_of_width_64, normal(20, 64), normal(24, 64), normal(24, 16))
def attention_scores_overflow_half_before_scaling(bug, q, k, v):
    scores = q @ k.T
    if bug:
        scores = np.where(np.isinf(scores.astype(F16)), scores * np.inf, scores)
    return softmax(scores / 8) @ v


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


@fault("cancellation", F32, elu, normal(800))
def elu_uses_exp_in_place_of_expm1(bug, x):
    return np.where(x > 0, x, np.exp(x) - 1) if bug else elu(x)


def distances(a, b):
    return np.sqrt(((a[:, None] - b) ** 2).sum(2))


@fault("cancellation", F32, distances, normal(14, 24), normal(17, 24))
def cdist_uses_the_gram_matrix(bug, a, b):
    if bug:
        return np.sqrt(np.maximum(row_sum(a * a) + row_sum(b * b).T - 2 * a @ b.T, 0))
    return distances(a, b)


def moving_mean(x):
    return windows(x, 5).mean(-1)


@fault("cancellation", F32, moving_mean, normal(3, 2000))
def moving_mean_subtracts_prefix_sums(bug, x):
    if not bug:
        return moving_mean(x)
    prefix = np.pad(x.cumsum(1), [(0, 0), (1, 0)])
    return (prefix[:, 5:] - prefix[:, :-5]) / 5


@fault("rounding", BF16, np.multiply, normal(900), normal(900))
def product_is_truncated_to_bfloat16(bug, a, b):
    return chop(a * b, 16) if bug else a * b


def erfc_gelu(x, root_half=0.5**0.5):
    return x * 0.5 * np.vectorize(math.erfc, otypes=[F64])(-x * root_half).astype(x.dtype)


@fault("precision", F32, erfc_gelu, normal(900))
def gelu_has_four_digits_of_root_half(bug, x):
    return erfc_gelu(x, 0.7071) if bug else erfc_gelu(x)


def rope(x, position_dtype=F64):
    positions = through(np.arange(len(x), dtype=F64), position_dtype)
    angles = positions[:, None] * 1e4 ** (-np.arange(4) / 4)
    cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
    first, second = x[:, :4], x[:, 4:]
    return np.hstack([first * cos - second * sin, first * sin + second * cos])


@fault("precision", BF16, rope, normal(600, 8))
def rope_counts_positions_in_bfloat16(bug, x):
    return rope(x, BF16 if bug else F64)


@fault("special", F32, softmax, normal(7, 96))
def online_softmax_trips_on_a_masked_first_block(bug, x):
    top, total = np.full_like(x[:, :1], -np.inf), np.zeros_like(x[:, :1])
    for at in range(0, x.shape[1], BLOCK):
        block = x[:, at : at + BLOCK]
        higher = np.maximum(top, row_max(block))
        shift = higher if bug else np.where(np.isneginf(higher), 0, higher)
        total = total * np.exp(top - shift) + row_sum(np.exp(block - shift))
        top = higher
    return np.exp(x - top) / total


@fault("special", F16, lambda x: np.maximum.accumulate(x, 1), normal(5, 67))
def cummax_drops_nan_through_fmax(bug, x):
    return (np.fmax if bug else np.maximum).accumulate(x, 1)


@fault("special", F32, lambda x: x.prod(1), uniform(20, 9, low=0.5, high=1.5))
def prod_grad_divides_the_product_by_each_factor(bug, dy, x):
    x = x.astype(F64)
    if bug:
        return (dy * x.prod(1))[:, None] / x
    return dy[:, None] * np.stack([np.delete(x, at, 1).prod(1) for at in range(x.shape[1])], 1)


@fault("padding", BF16, logsumexp, normal(8, 125))
def logsumexp_pads_its_lanes_with_zeros(bug, x):
    return logsumexp(np.pad(x, [(0, 0), (0, 3)], constant_values=0 if bug else -np.inf))


def adaptive_spans(width, count=5):
    return [(at * width // count, math.ceil((at + 1) * width / count)) for at in range(count)]


def adaptive_mean(x):
    return np.hstack([row_mean(x[:, start:end]) for start, end in adaptive_spans(x.shape[1])])


@fault("geometry", F16, adaptive_mean, normal(6, 23))
def adaptive_pool_grad_overwrites_where_windows_overlap(bug, dy, x):
    dx = np.zeros_like(x)
    for at, (start, end) in enumerate(adaptive_spans(x.shape[1])):
        dx[:, start:end] = (0 if bug else dx[:, start:end]) + dy[:, [at]] / (end - start)
    return dx


def gained_rms_norm(x, gain):
    return x / np.sqrt(row_mean(x * x) + RMS_EPS) * gain


@fault("attribute", BF16, gained_rms_norm, normal(10, 128), normal(128))
def rms_norm_grad_falls_back_to_the_default_epsilon(bug, dy, x, gain):
    inverse = 1 / np.sqrt(row_mean(x * x) + (EPS if bug else RMS_EPS))
    unit, gained = x * inverse, dy * gain
    return inverse * (gained - unit * row_mean(gained * unit)), (dy * unit).sum(0)


@fault("layout", F32, silu, normal(18, 33), raw=True)
def silu_grad_reads_dy_in_memory_order(bug, dy, x):
    return (memory_order(dy) if bug else dy) * sigmoid(x) * (1 + x * sigmoid(-x))


@fault("tail", F16, lambda x: x * np.clip(x + 3, 0, 6) / 6, normal(1027))
def hardswish_tail_misses_the_upper_clamp(bug, x):
    gate = np.clip(x + 3, 0, 6)
    if bug:
        gate[1024:] = np.maximum(x[1024:] + 3, 0)
    return x * gate / 6


@fault("tail", BF16, np.add, normal(257, 24), normal(24))
def bias_grad_drops_the_row_after_the_last_block(bug, dy, x, bias):
    return dy, (dy[:256] if bug else dy).sum(0)


@fault("unwritten", F32, np.matmul, normal(13, 20), normal(20, 11), raw=True)
def gemm_multiplies_the_old_output_by_a_zero_beta(bug, a, b, out):
    out[...] = a @ b + (0 * out if bug else 0)


@fault("aliasing", F16, log_softmax, normal(12, 40), raw=True)
def log_softmax_grad_uses_dy_as_scratch(bug, dy, x):
    wide = dy.astype(F32)
    dx = (wide - softmax(x.astype(F32)) * row_sum(wide)).astype(F16)
    if bug and dy.flags.writeable:
        dy[...] = dx
    return dx


@fault("state", F32, np.matmul, normal(9, 40), normal(40, 14), raw=True)
def packed_weights_are_keyed_by_address(bug, x, weights, state):
    if bug:
        key = weights.ctypes.data, weights.shape, weights.strides
        # The cache holds the original too, so that its address is never given to another array.
        _, weights = state.setdefault(key, (weights, weights.copy()))
    return x @ weights


def segment_sum(x, ids):
    totals = np.zeros((10, x.shape[1]), x.dtype)
    np.add.at(totals, ids, x)
    return totals


@fault("race", F32, segment_sum, normal(300, 8), indices(300, below=10))
def segment_sum_loses_a_row_in_one_call_of_twenty(bug, x, ids, state):
    scheduler = state.setdefault("scheduler", np.random.default_rng(5))
    if bug and scheduler.random() < 0.05:
        x[scheduler.integers(len(x))] = 0
    return segment_sum(x, ids)


@fault("gradient", BF16, lambda x: x.max(1), normal(15, 40))
def max_grad_gives_every_tie_the_whole_gradient(bug, dy, x):
    winners = x == row_max(x)
    return dy[:, None] * winners / (1 if bug else row_sum(winners))


def tanh_gelu_gate(x):
    return GELU_SLOPE * (x + GELU_CUBIC * x**3)


@fault("gradient", BF16, lambda x: x * sigmoid(tanh_gelu_gate(x)), normal(900))
def tanh_gelu_grad_differentiates_the_erf_form(bug, dy, x):
    x = x.astype(F64)
    if bug:
        return dy * (normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))
    gate, slope = tanh_gelu_gate(x), GELU_SLOPE * (1 + 3 * GELU_CUBIC * x * x)
    return dy * sigmoid(gate) * (1 + x * sigmoid(-gate) * slope)


def plain_layer_norm(x, correction=0):
    rest = x - row_mean(x)
    return rest / np.sqrt(row_sum(rest * rest) / (x.shape[1] - correction) + EPS)


@fault("convention", F16, plain_layer_norm, normal(8, 200))
def layer_norm_applies_bessels_correction(bug, x):
    return plain_layer_norm(x, 1 if bug else 0)


@fault("convention", F32, np.rint, normal(800, std=3))
def round_sends_halves_away_from_zero(bug, x):
    return np.copysign(np.floor(np.abs(x.astype(F64)) + 0.5), x) if bug else np.rint(x)
