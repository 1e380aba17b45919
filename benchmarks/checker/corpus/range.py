"""Intermediates that overflow or underflow."""

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import F16, F32, F64
from .pair import fault

MAX_NORM = 10


@fault("range", F32, m.softmax, normal(8, 33))
def softmax_without_its_shift(bug, x):
    weights = np.exp(x if bug else x - m.row_max(x))
    return weights / m.row_sum(weights)


@fault("range", F16, m.rms_norm, normal(8, 64))
def rms_norm_squares_in_16_bits(bug, x):
    squares = m.through(x * x, F16) if bug else x * x
    return x / np.sqrt(m.row_mean(squares) + m.EPS)


@fault("range", F16, lambda a, b: (a + b) / 2, normal(200), normal(200))
def midpoint_overflows(bug, a, b):
    return (m.through(a + b, F16) if bug else a + b) / 2


@fault("range", F32, m.softplus, normal(300))
def softplus_overflows(bug, x):
    return np.log1p(np.exp(x)) if bug else m.relu(x) + np.log1p(np.exp(-np.abs(x)))


@fault("range", F32, m.log_softmax, normal(6, 20))
def log_of_an_underflowed_softmax(bug, x):
    return np.log(m.softmax(x)) if bug else m.log_softmax(x)


@fault("range", F16, lambda x: x * 0.75, normal(256))
def subnormal_halves_flushed(bug, x):
    return (np.where(np.abs(x) < 2.0**-14, 0, x) if bug else x) * 0.75


@fault("range", F32, m.sigmoid, normal(120))
def sigmoid_gradient_overflows(bug, dy, x):
    decay = np.exp(-x if bug else -np.abs(x))
    return dy * decay / (1 + decay) ** 2


@fault("range", F16, np.tanh, normal(120))
def grad_out_scaled_past_the_limit(bug, dy, x):
    return (m.through(dy * 1024, F16) / 1024 if bug else dy) / np.cosh(x) ** 2


@fault("range", F32, m.causal_softmax, normal(12, 12))
def maximum_taken_before_masking(bug, x):
    masked = np.where(np.tri(12, dtype=bool), x, -np.inf)
    weights = np.exp(masked - m.row_max(x if bug else masked))
    return weights / m.row_sum(weights)


@fault("range", F32, m.softmax, normal(8, 24))
def one_maximum_for_all_rows(bug, x):
    weights = np.exp(x - (np.nanmax(x) if bug else m.row_max(x)))
    return weights / m.row_sum(weights)


@fault("range", F32, np.tanh, normal(200))
def tanh_from_one_exponential(bug, x):
    grown = np.expm1(2 * x if bug else np.minimum(2 * x, 80))
    return grown / (grown + 2)


@fault("range", F32, m.cross_entropy, normal(16, 10), indices(16, below=10))
def cross_entropy_floors_the_probability(bug, logits, labels):
    if bug:
        return -np.log(np.maximum(m.pick(m.softmax(logits), labels), 1e-12))
    return m.cross_entropy(logits, labels)


@fault("range", F32, m.logsumexp, normal(8, 20))
def logsumexp_gradient_without_its_shift(bug, dy, x):
    return dy[:, None] * (np.exp(x) / m.row_sum(np.exp(x)) if bug else m.softmax(x))


@fault("range", F16, np.divide, normal(100), uniform(100, low=0.5, high=2))
def divisor_squared_in_16_bits(bug, dy, a, b):
    return dy / b, -dy * a / m.through(b * b, F16) if bug else -dy * (a / b) / b


@fault("range", F16, lambda x: x.mean((1, 2)), normal(6, 14, 14))
def global_pool_stores_the_sum_before_dividing(bug, x):
    return m.through(x.sum((1, 2)), F16 if bug else F32) / 196


@fault("range", F32, lambda x: np.clip(x * 16, -128, 127), normal(200), out_dtype=np.int8,
       nan="unspecified")  # fmt: skip
def quantize_wraps_instead_of_saturating(bug, x):
    rounded = np.rint(x * 16)
    return (rounded if bug else np.clip(rounded, -128, 127)).astype(np.int32).astype(np.int8)


@fault("range", F32, lambda a, b: (a.astype(np.int64) + b) // 2,
       indices(200, below=100, dtype=np.uint8), indices(200, below=100, dtype=np.uint8),
       out_dtype=np.uint8)  # fmt: skip
def pixel_average_wraps(bug, a, b):
    return ((a.astype(np.uint8 if bug else np.uint16) + b) // 2).astype(np.uint8)


@fault("range", F32, np.floor, normal(100, std=5), nan="unspecified")
def floor_goes_through_int32(bug, x):
    return np.floor(x).astype(np.int32).astype(F32) if bug else np.floor(x)


@fault("range", F16, lambda x: np.mean(x * x), normal(200, 200))
def grad_out_over_count_underflows(bug, dy, x):
    return 2 * x * m.through(np.asarray(dy / x.size), F16 if bug else F32)


@fault("range", F32, lambda x: -m.softplus(-x), normal(200))
def log_sigmoid_takes_the_log_last(bug, x):
    return np.log(m.sigmoid(x)) if bug else -m.softplus(-x)


@fault("range", F32, np.exp, normal(200))
def exponent_field_wraps_below_the_range(bug, x):
    power = np.rint(np.minimum(x, 88.5) / np.log(np.float32(2)))
    built = ((power.astype(np.int32) + 127) << 23).view(F32)
    return np.where(bug & (power < -127), built, np.exp(x))


@fault("range", F16, lambda x, gate: x * m.silu(gate), normal(200), normal(200))
def gated_product_stored_before_the_sigmoid(bug, x, gate):
    return m.through(x * gate, F16) * m.sigmoid(gate) if bug else x * m.silu(gate)


@fault("range", F32, m.logsumexp, normal(6, 32))
def shift_taken_from_the_first_block(bug, x):
    top = m.row_max(x[:, :8])
    return (top + np.log(m.row_sum(np.exp(x - top))))[:, 0] if bug else m.logsumexp(x)


@fault("range", F32, m.softplus, normal(150))
def softplus_gradient_is_infinity_over_infinity(bug, dy, x):
    return dy * (np.exp(x) / (1 + np.exp(x)) if bug else m.sigmoid(x))


def cosine(a, b, product_dtype=F64):
    product = (a * a).sum(1).astype(F64) * (b * b).sum(1)
    return (a * b).sum(1) / np.maximum(np.sqrt(m.through(product, product_dtype)), 1e-8)


@fault("range", F16, cosine, normal(9, 64), normal(9, 64))
def cosine_stores_the_product_of_squared_norms_in_half(bug, a, b):
    return cosine(a, b, F16 if bug else F64)


def logcumsumexp(x):
    return np.logaddexp.accumulate(x, 1)


@fault("range", F32, logcumsumexp, normal(6, 50))
def logcumsumexp_shifts_by_the_whole_rows_max(bug, x):
    if not bug:
        return logcumsumexp(x)
    top = np.where(np.isfinite(m.row_max(x)), m.row_max(x), 0)
    return np.log(np.exp(x - top).cumsum(1)) + top


def attention_of_width_64(q, k, v):
    return m.softmax(q @ k.T / 8) @ v


@fault("range", F16, attention_of_width_64, normal(20, 64), normal(24, 64), normal(24, 16))
def attention_scores_overflow_half_before_scaling(bug, q, k, v):
    scores = q @ k.T
    if bug:
        scores = np.where(np.isinf(scores.astype(F16)), scores * np.inf, scores)
    return m.softmax(scores / 8) @ v


def row_norm(x):
    return np.sqrt(m.row_sum(x * x))


def cosine_of_norms(a, b):
    return m.row_sum(a * b) / np.maximum(row_norm(a) * row_norm(b), 1e-8)


@fault("range", F32, cosine_of_norms, normal(8, 64), normal(8, 64))
def cosine_takes_one_root_of_both_squared_norms(bug, a, b):
    if bug:
        return m.row_sum(a * b) / np.maximum(np.sqrt(m.row_sum(a * a) * m.row_sum(b * b)), 1e-8)
    return cosine_of_norms(a, b)


def clip_by_norm(x):
    return x * (MAX_NORM / np.maximum(row_norm(x), MAX_NORM))


@fault("range", F16, clip_by_norm, normal(4, 512))
def norm_clipping_stores_the_squared_norm_in_half(bug, x):
    squared = m.through(m.row_sum(x * x), F16 if bug else F32)
    return x * (MAX_NORM / np.maximum(np.sqrt(squared), MAX_NORM))


def adagrad_direction(gradient, history, square_dtype=None):
    squares = m.through(gradient * gradient + history * history, square_dtype or gradient.dtype)
    return gradient / (np.sqrt(squares) + 1e-6)


@fault("range", F16, adagrad_direction, normal(16, 32), normal(16, 32), domain=(-100, 100))
def adagrad_squares_underflow_in_half(bug, gradient, history):
    return adagrad_direction(gradient, history, F16 if bug else None)


@fault("range", F16, np.hypot, normal(8, 33), normal(8, 33))
def spectrogram_magnitude_keeps_the_power_in_float16(bug, real, imaginary):
    if bug:
        return np.sqrt(m.through(real * real + imaginary * imaginary, F16))
    return np.hypot(real, imaginary)


def _geometric_mean(power):
    return np.exp(np.log(power).mean(-1))


@fault("range", F32, _geometric_mean, uniform(6, 32, low=0.5, high=2), domain=(1e-4, 1e4))
def spectral_flatness_multiplies_all_the_bins(bug, power):
    return power.prod(-1) ** (1 / power.shape[-1]) if bug else _geometric_mean(power)
