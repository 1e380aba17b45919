"""Backward kernels that differentiate something other than the forward function."""

import math

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault

GELU_SLOPE, GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
SMOOTHING = 0.01


@fault("gradient", F32, np.add, normal(2, 1, 6), normal(2, 3, 6))
def broadcast_of_the_first_operand_not_summed(bug, dy, a, b):
    return dy[:, :1] if bug else dy.sum(1, keepdims=True), dy


@fault("gradient", BF16, m.standardize, normal(8, 64))
def variance_treated_as_constant(bug, dy, x):
    if bug:
        return (dy - m.row_mean(dy)) / np.sqrt(m.variance(x) + m.EPS)
    return m.standardize_grad(dy, x)


@fault("gradient", F32, lambda x: x.max(-1), normal(12, 6), nan="unspecified")
def every_tie_gets_the_whole_gradient(bug, dy, x):
    winners = (x == m.row_max(x)).astype(F32)
    return dy[:, None] * (winners if bug else winners / m.row_sum(winners))


@fault("gradient", F32, lambda x: np.clip(x, 0, 6), normal(100))
def relu6_gradient_has_no_ceiling(bug, dy, x):
    return np.where((x > 0) & (bug | (x < 6)), dy, 0)


@fault("gradient", BF16, m.silu, normal(400))
def silu_gradient_lacks_a_factor(bug, dy, x):
    s = m.sigmoid(x)
    return dy * (s + x * m.sigmoid(-x) * (1 if bug else s))


@fault("gradient", F32, m.log_softmax, normal(8, 12))
def log_softmax_gradient_assumes_a_unit_sum(bug, dy, x):
    return dy - m.softmax(x) * (-1 if bug else m.row_sum(dy))


@fault("gradient", F16, m.rms_norm, normal(8, 48))
def rms_gradient_omits_epsilon(bug, dy, x):
    inverse = 1 / np.sqrt(m.row_mean(x * x) + (0 if bug else m.EPS))
    y = x * inverse
    return inverse * (dy - y * m.row_mean(dy * y))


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


@fault("gradient", F16, m.upsample, normal(5, 12))
def resize_gradient_loses_the_clamped_edge(bug, dy, x):
    spread = m.upsample(np.eye(12, dtype=F32))
    spread[-1, -1] *= 0.75 if bug else 1
    return dy @ spread.T


@fault("gradient", F32, lambda x: np.pad(x, [(0, 0), (2, 2)], "edge"), normal(5, 9))
def padding_gradient_only_crops(bug, dy, x):
    dx = dy[:, 2:-2].copy()
    if not bug:
        dx[:, 0] += dy[:, :2].sum(-1)
        dx[:, -1] += dy[:, -2:].sum(-1)
    return dx


@fault("gradient", F32, lambda x, slope: np.where(x > 0, x, slope * x), normal(20, 6),
       uniform(6, low=0.1, high=0.3))  # fmt: skip
def prelu_gradient_reads_the_outputs_sign(bug, dy, x, slope):
    positive = (np.where(x > 0, x, slope * x) if bug else x) > 0
    return dy * np.where(positive, 1, slope), (dy * np.minimum(x, 0)).sum(0)


@fault("gradient", BF16, lambda x: x * np.clip(x + 3, 0, 6) / 6, normal(100, std=0.5))
def hard_swish_gradient_has_no_lower_branch(bug, dy, x):
    return dy * np.where(x >= 3, 1, np.where((x <= -3) & (not bug), 0, x / 3 + 0.5))


@fault("gradient", F32, np.abs, uniform(100, low=0.1), nan="unspecified")
def absolute_gradient_ignores_the_sign(bug, dy, x):
    return dy if bug else dy * np.sign(x)


@fault("gradient", BF16, m.gelu, normal(500))
def gelu_gradient_is_of_the_sigmoid_approximation(bug, dy, x):
    if bug:
        return dy * m.sigmoid(1.702 * x) * (1 + 1.702 * x * m.sigmoid(-1.702 * x))
    return dy * (m.normal_cdf(x) + x * np.exp(-x * x / 2) * 0.3989422804)


@fault("gradient", F32, lambda x: np.cumsum(x, -1), normal(4, 20))
def scan_gradient_runs_forward(bug, dy, x):
    return np.cumsum(dy, -1) if bug else np.cumsum(dy[:, ::-1], -1)[:, ::-1]


@fault("gradient", F16, lambda x: (m.centred(x), m.row_mean(x)), normal(6, 24))
def second_outputs_gradient_dropped(bug, dy, x):
    return m.centred(dy[0]) + (0 if bug else dy[1] / 24)


@fault("gradient", BF16, lambda x: x.max(1), normal(15, 40))
def max_grad_gives_every_tie_the_whole_gradient(bug, dy, x):
    winners = x == m.row_max(x)
    return dy[:, None] * winners / (1 if bug else m.row_sum(winners))


def tanh_gelu_gate(x):
    return GELU_SLOPE * (x + GELU_CUBIC * x**3)


@fault("gradient", BF16, lambda x: x * m.sigmoid(tanh_gelu_gate(x)), normal(900))
def tanh_gelu_grad_differentiates_the_erf_form(bug, dy, x):
    x = x.astype(F64)
    if bug:
        return dy * (m.normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))
    gate, slope = tanh_gelu_gate(x), GELU_SLOPE * (1 + 3 * GELU_CUBIC * x * x)
    return dy * m.sigmoid(gate) * (1 + x * m.sigmoid(-gate) * slope)


def products_of_the_others(x):
    before = np.pad(x[:, :-1], [(0, 0), (1, 0)], constant_values=1).cumprod(1)
    after = np.pad(x[:, :0:-1], [(0, 0), (1, 0)], constant_values=1).cumprod(1)
    return before * after[:, ::-1]


@fault("gradient", F32, lambda x: x.prod(1), normal(16, 3))
def product_grad_is_zero_at_a_zero_factor(bug, dy, x):
    others = products_of_the_others(x)
    return dy[:, None] * (np.where(x == 0, 0, others) if bug else others)


def smoothed_cross_entropy(logits, labels):
    logs = m.log_softmax(logits)
    return -(1 - SMOOTHING) * m.pick(logs, labels) - SMOOTHING * logs.mean(1)


@fault("gradient", BF16, smoothed_cross_entropy, normal(8, 50), indices(8, below=50))
def smoothed_cross_entropy_grad_omits_the_uniform_term(bug, dy, logits, labels):
    hits = np.arange(logits.shape[1]) == labels[:, None]
    target = (1 - SMOOTHING) * hits + (0 if bug else SMOOTHING / logits.shape[1])
    return dy[:, None] * (m.softmax(logits) - target)


def _limit_norm(x):
    return x * (20 / np.maximum(np.sqrt(m.row_sum(x * x)), 20))


@fault("gradient", F32, _limit_norm, normal(6, 16))
def max_norm_grad_takes_the_shrink_factor_as_constant(bug, dy, x):
    norm = np.maximum(np.sqrt(m.row_sum(x * x)), 20)
    radial = np.where(norm > 20, x / norm * m.row_sum(dy * x / norm), 0)
    return (dy if bug else dy - radial) * (20 / norm)


@fault("gradient", BF16, lambda x: m.sigmoid(-x) ** 2 * m.softplus(-x), normal(8, 32))
def focal_loss_grad_detaches_the_focusing_weight(bug, dy, x):
    miss = m.sigmoid(-x)
    through_weight = 0 if bug else 2 * m.sigmoid(x) * m.softplus(-x)
    return -dy * miss**2 * (miss + through_weight)
