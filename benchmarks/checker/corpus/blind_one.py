"""The first blind set: mistakes from transformer and loss kernels, written without sight of the
probes."""

import math

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault

_CAUSAL = np.tri(12, dtype=bool)


def _causal_softmax(x):
    return m.softmax(np.where(_CAUSAL, x, -np.inf))


@fault("special", F32, _causal_softmax, normal(12, 12))
def mask_is_minus_ten_thousand(bug, x):
    return m.softmax(np.where(_CAUSAL, x, -1e4 if bug else -np.inf))


@fault("range", F32, _causal_softmax, normal(12, 12))
def maximum_taken_before_masking(bug, x):
    masked = np.where(_CAUSAL, x, -np.inf)
    weights = np.exp(masked - m.row_max(x if bug else masked))
    return weights / m.row_sum(weights)


@fault("range", F16, m.attention, normal(10, 16), normal(14, 16), normal(14, 8))
def scores_stored_before_scaling(bug, q, k, v):
    return m.softmax(m.through(q @ k.T, F16 if bug else F32) / 4) @ v


@fault("padding", F32, m.softmax, normal(6, 50, mean=20))
def block_padding_joins_the_softmax(bug, x):
    return m.softmax(np.pad(x, [(0, 0), (0, 14)], constant_values=0 if bug else -np.inf))[:, :50]


@fault("padding", BF16, m.standardize, normal(8, 250))
def masked_lanes_join_the_variance(bug, x):
    extra = 6 * m.row_mean(x) ** 2 / 250 if bug else 0
    return m.centred(x) / np.sqrt(m.variance(x) + extra + m.EPS)


@fault("range", F32, m.softmax, normal(8, 24))
def one_maximum_for_all_rows(bug, x):
    weights = np.exp(x - (np.nanmax(x) if bug else m.row_max(x)))
    return weights / m.row_sum(weights)


@fault("range", F32, np.tanh, normal(200))
def tanh_from_one_exponential(bug, x):
    grown = np.expm1(2 * x if bug else np.minimum(2 * x, 80))
    return grown / (grown + 2)


@fault("cancellation", F32, lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), normal(200))
def elu_subtracts_one_from_exp(bug, x):
    return np.where(x > 0, x, np.exp(x) - 1 if bug else np.expm1(x))


@fault("special", F16, m.silu, normal(300))
def silu_clamps_its_whole_input(bug, x):
    return m.silu(np.clip(x, -20, 20) if bug else x)


@fault("range", F32, m.cross_entropy, normal(16, 10), indices(16, below=10))
def cross_entropy_floors_the_probability(bug, logits, labels):
    if bug:
        return -np.log(np.maximum(m.pick(m.softmax(logits), labels), 1e-12))
    return m.cross_entropy(logits, labels)


@fault("convention", F32, m.layer_norm, normal(6, 64), normal(64), normal(64))
def epsilon_is_the_other_default(bug, x, gain, bias):
    return m.centred(x) / np.sqrt(m.variance(x) + (1e-6 if bug else m.EPS)) * gain + bias


@fault("precision", BF16, m.standardize, normal(8, 128))
def mean_stored_in_16_bits(bug, x):
    rest = x - m.through(m.row_mean(x), BF16) if bug else m.centred(x)
    return rest / np.sqrt(m.variance(x) + m.EPS)


@fault("precision", F32, lambda x: x**-0.5, uniform(200, low=0.1, high=4), domain=(1e-30, 1e30))
def rsqrt_lacks_a_newton_step(bug, x):
    y = m.chop(x**-0.5, 16)
    for _ in range(1 if bug else 3):
        y = y * (1.5 - 0.5 * x * y * y)
    return y


@fault("precision", F32, np.sin, normal(200))
def sine_reduces_its_angle_in_single(bug, x):
    turn = np.float32(2 * math.pi)
    return np.sin(x - turn * np.rint(x / turn) if bug else x)


@fault("accumulator", F16, np.matmul, normal(8, 512), normal(512, 8))
def split_k_partials_in_16_bits(bug, a, b):
    partials = np.stack([a[:, at : at + 8] @ b[at : at + 8] for at in range(0, 512, 8)])
    return m.serial_sum(partials, 0, F16 if bug else F32)


@fault("special", F32, np.matmul, normal(6, 9), normal(9, 7))
def zero_skipping_stops_the_row(bug, a, b):
    return (a * np.logical_and.accumulate(a != 0, axis=1) if bug else a) @ b


@fault("convention", F32, np.mod, normal(100, std=3), uniform(100, low=1, high=2),
       domain=[(-100, 100), (1, 2)])  # fmt: skip
def remainder_takes_the_dividends_sign(bug, a, b):
    return np.fmod(a, b) if bug else np.mod(a, b)


@fault("convention", F32, np.rint, normal(200, std=10))
def halves_round_away_from_zero(bug, x):
    halfway = np.abs(x - np.trunc(x)) == 0.5
    return np.where(halfway & bug, np.trunc(x) + np.sign(x), np.rint(x))


@fault("special", F16, lambda x: -np.sort(-x, -1)[:, :3], normal(10, 12), nan="unspecified")
def top_k_skips_equal_values(bug, x):
    found = []
    for _ in range(3):
        found.append(x.max(-1))
        taken = x == m.row_max(x) if bug else np.arange(12) == x.argmax(-1)[:, None]
        x = np.where(taken, -np.inf, x)
    return np.stack(found, -1)


@fault("layout", F32, lambda x, gain: m.rms_norm(x) * gain, normal(5, 16), normal(16), raw=True)
def gain_assumed_contiguous(bug, x, gain):
    return m.rms_norm(x) * (m.unit_inner_stride(gain) if bug else gain)


@fault("unwritten", F32, lambda x: np.triu(x), normal(9, 9))
def lower_triangle_left_as_found(bug, x, *, out):
    np.copyto(out, np.triu(x), where=~np.tri(9, k=-1, dtype=bool) if bug else True)


@fault("state", F32, lambda x: x / np.maximum(np.abs(x).max(), 1e-6), normal(8, 8))
def scale_comes_from_the_previous_call(bug, x, *, state):
    peak = np.maximum(np.abs(x).max(), 1e-6)
    used, state["peak"] = state.get("peak", peak) if bug else peak, peak
    return x / used


@fault("gradient", BF16, m.silu, normal(400))
def silu_gradient_lacks_a_factor(bug, dy, x):
    s = m.sigmoid(x)
    return dy * (s + x * m.sigmoid(-x) * (1 if bug else s))


@fault("gradient", F32, m.log_softmax, normal(8, 12))
def log_softmax_gradient_assumes_a_unit_sum(bug, dy, x):
    return dy - m.softmax(x) * (-1 if bug else m.row_sum(dy))


@fault("range", F32, m.logsumexp, normal(8, 20))
def logsumexp_gradient_without_its_shift(bug, dy, x):
    return dy[:, None] * (np.exp(x) / m.row_sum(np.exp(x)) if bug else m.softmax(x))


@fault("gradient", F16, m.rms_norm, normal(8, 48))
def rms_gradient_omits_epsilon(bug, dy, x):
    inverse = 1 / np.sqrt(m.row_mean(x * x) + (0 if bug else m.EPS))
    y = x * inverse
    return inverse * (dy - y * m.row_mean(dy * y))


@fault("tail", BF16, m.layer_norm, normal(65, 16), normal(16), normal(16))
def gain_gradient_misses_the_last_row(bug, dy, x, gain, bias):
    rows = slice(64 if bug else None)
    return m.standardize_grad(dy * gain, x), (dy * m.standardize(x))[rows].sum(0), dy.sum(0)


@fault("special", F32, m.layer_norm, normal(6, 16), normal(16), normal(16))
def input_recovered_by_dividing_by_the_gain(bug, dy, x, gain, bias):
    y = (m.layer_norm(x, gain, bias) - bias) / gain if bug else m.standardize(x)
    return m.standardize_grad(dy * gain, x), (dy * y).sum(0), dy.sum(0)


@fault("range", F16, np.divide, normal(100), uniform(100, low=0.5, high=2))
def divisor_squared_in_16_bits(bug, dy, a, b):
    return dy / b, -dy * a / m.through(b * b, F16) if bug else -dy * (a / b) / b


def _huber(a, b):
    gap = np.abs(a - b)
    return np.where(gap < 10, gap * gap / 2, 10 * (gap - 5)).mean()


@fault("gradient", F32, _huber, normal(60), normal(60))
def huber_gradient_clipped_on_one_side(bug, dy, a, b):
    da = dy * np.clip(a - b, None if bug else -10, 10) / a.size
    return da, -da


@fault("gradient", F64, np.maximum, normal(80), normal(80), nan="unspecified")
def equal_operands_get_no_gradient(bug, dy, a, b):
    return np.where(a > b, dy, 0), np.where(b > a if bug else b >= a, dy, 0)


@fault("state", F32, np.matmul, normal(5, 7), normal(7, 3))
def weight_gradient_buffer_not_cleared(bug, dy, x, weight, *, state):
    state["sum"] = x.T @ dy + (state.get("sum", 0) if bug else 0)
    return dy @ weight.T, state["sum"]
