"""Mishandled NaN, infinity or zero, and wrong start values."""

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("special", F32, m.relu, normal(100))
def relu_sends_nan_to_zero(bug, x):
    return np.where(x > 0, x, 0) if bug else m.relu(x)


@fault("special", F16, lambda x: x.max(-1), normal(12, 40))
def max_starts_at_zero(bug, x):
    return x.max(-1, initial=0 if bug else -np.inf)


@fault("special", F32, lambda x: x.max(-1), normal(12, 9))
def max_starts_at_the_lowest_finite(bug, x):
    return x.max(-1, initial=np.finfo(F32).min if bug else -np.inf)


@fault("special", F32, lambda x: x.max(-1), normal(12, 9))
def max_keeps_only_a_leading_nan(bug, x):
    best = x[:, 0]
    for column in x.T:
        best = np.where((column > best) | (np.isnan(column) & (not bug)), column, best)
    return best


@fault("special", BF16, np.minimum, normal(64), normal(64))
def minimum_drops_a_nan_in_its_second_operand(bug, a, b):
    return np.where(b < a, b, a) if bug else np.minimum(a, b)


@fault("special", F32, m.softmax, normal(5, 64))
def online_softmax_after_a_masked_prefix(bug, x):
    top, total = np.full((len(x), 1), -np.inf, F32), np.zeros((len(x), 1), F32)
    for block in np.split(x, 8, axis=-1):
        previous, top = top, np.maximum(top, m.row_max(block))
        shift = top if bug else np.where(top == -np.inf, 0, top)
        total = total * np.exp(previous - shift) + m.row_sum(np.exp(block - shift))
    return np.exp(x - top) / total


@fault("special", F32, lambda x: x / np.maximum(np.sqrt(m.row_sum(x * x)), 1e-12), normal(6, 10))
def normalize_divides_by_a_zero_norm(bug, x):
    norm = np.sqrt(m.row_sum(x * x))
    return x / (norm if bug else np.maximum(norm, 1e-12))


@fault("special", F32, lambda x: 3 * x, normal(50))
def nan_in_grad_out_swallowed(bug, dy, x):
    return 3 * (np.nan_to_num(dy) if bug else dy)


@fault("special", F32, lambda x: x.prod(-1), normal(10, 4), domain=(-100, 100))
def product_gradient_divides_by_zero(bug, dy, x):
    if bug:
        return dy[:, None] * x.prod(-1, keepdims=True) / x
    return dy[:, None] * np.stack([np.delete(x, at, -1).prod(-1) for at in range(4)], -1)


@fault("special", F32, m.causal_softmax, normal(12, 12))
def mask_is_minus_ten_thousand(bug, x):
    return m.softmax(np.where(np.tri(12, dtype=bool), x, -1e4 if bug else -np.inf))


@fault("special", F16, m.silu, normal(300))
def silu_clamps_its_whole_input(bug, x):
    return m.silu(np.clip(x, -20, 20) if bug else x)


@fault("special", F32, np.matmul, normal(6, 9), normal(9, 7))
def zero_skipping_stops_the_row(bug, a, b):
    return (a * np.logical_and.accumulate(a != 0, axis=1) if bug else a) @ b


@fault("special", F16, lambda x: -np.sort(-x, -1)[:, :3], normal(10, 12), nan="unspecified")
def top_k_skips_equal_values(bug, x):
    found = []
    for _ in range(3):
        found.append(x.max(-1))
        taken = x == m.row_max(x) if bug else np.arange(12) == x.argmax(-1)[:, None]
        x = np.where(taken, -np.inf, x)
    return np.stack(found, -1)


@fault("special", F32, m.layer_norm, normal(6, 16), normal(16), normal(16))
def input_recovered_by_dividing_by_the_gain(bug, dy, x, gain, bias):
    y = (m.layer_norm(x, gain, bias) - bias) / gain if bug else m.standardize(x)
    return m.standardize_grad(dy * gain, x), (dy * y).sum(0), dy.sum(0)


@fault("special", F32, lambda x, taps: m.correlate(x, taps), normal(4, 20), normal(3))
def filter_padded_with_zero_taps(bug, x, taps):
    if bug:
        return (m.windows(x, 4, pad=(0, 1)) * np.append(taps, np.float32(0))).sum(-1)
    return m.correlate(x, taps)


@fault("special", F32, lambda x: np.sqrt(m.variance(x)), normal(10, 30))
def deviation_of_a_constant_row_is_nan(bug, x):
    wide = x.astype(F64)
    return np.sqrt(m.row_mean(wide * wide) - m.row_mean(x) ** 2 if bug else m.variance(x))


@fault("special", F32, lambda x: x, normal(300), raw=True, out_dtype=F16)
def half_cast_saturates_infinity(bug, x):
    return (np.clip(x, -65504, 65504) if bug else x).astype(F16)


@fault("special", F32, np.sign, normal(100), nan="unspecified")
def sign_of_zero_is_one(bug, x):
    return np.copysign(np.float32(1), x) if bug else np.sign(x)


@fault("special", F32, lambda x: np.sort(x, -1), uniform(6, 16), nan="unspecified")
def radix_sort_misorders_negatives(bug, x):
    return np.sort(x.view(np.int32), -1).view(F32) if bug else np.sort(x, -1)


@fault("special", F32, lambda x: np.sqrt((x * x).sum(-1) + 1e-12), normal(8, 10))
def norm_gradient_at_zero_is_nan(bug, dy, x):
    return dy[:, None] * (x / np.sqrt(m.row_sum(x * x) + (0 if bug else 1e-12)))


@fault("special", F32, m.softplus, normal(200))
def softplus_threshold_on_the_magnitude(bug, x):
    return np.where((np.abs(x) if bug else x) > 20, x, m.softplus(x))


@fault("special", BF16, lambda x: np.abs(x).max(-1), uniform(10, 32))
def absolute_value_taken_after_the_maximum(bug, x):
    return np.abs(x.max(-1)) if bug else np.abs(x).max(-1)


@fault("special", F32, lambda x: x.argmin(-1), normal(16, 10), nan="unspecified")
def argmin_starts_at_a_big_constant(bug, x):
    return np.where(bug & (x.min(-1) >= 1e9), 0, x.argmin(-1))


@fault("special", F32, lambda x: np.clip(x, -1, 1), normal(100))
def clamp_uses_fmin_and_fmax(bug, x):
    return np.fmin(np.fmax(x, -1), 1) if bug else np.clip(x, -1, 1)


@fault("special", F32, lambda x, keep: np.where(keep, x, 0), normal(100),
       indices(100, below=2, dtype=bool))  # fmt: skip
def masking_multiplies_instead_of_selecting(bug, x, keep):
    return x * keep if bug else np.where(keep, x, 0)


@fault("special", F32, lambda x: x**3, uniform(100, low=0.5, high=2), domain=(-1e6, 1e6))
def power_gradient_goes_through_a_logarithm(bug, dy, x):
    return 3 * dy * (np.exp(2 * np.log(x)) if bug else x * x)


@fault("special", F32, np.sin, normal(100))
def small_grad_out_skipped_as_zero(bug, dy, x):
    return np.where(bug & (np.abs(dy) < 1e-7), 0, dy * np.cos(x))


@fault("special", F32, np.tanh, normal(100))
def gradient_clipped_for_safety(bug, dy, x):
    dx = dy / np.cosh(x) ** 2
    return np.clip(dx, -1e4, 1e4) if bug else dx


@fault("special", F16, lambda x: np.maximum.accumulate(x, 1), normal(5, 67))
def cummax_drops_nan_through_fmax(bug, x):
    return (np.fmax if bug else np.maximum).accumulate(x, 1)


@fault("special", F32, m.logsumexp, normal(6, 192))
def streaming_logsumexp_trips_on_a_masked_first_block(bug, x):
    if not bug:
        return m.logsumexp(x)
    top, total = np.full_like(x[:, :1], -np.inf), np.zeros_like(x[:, :1])
    for block in np.array_split(x, 3, axis=1):
        higher = np.maximum(top, m.row_max(block))
        total = total * np.exp(top - higher) + m.row_sum(np.exp(block - higher))
        top = higher
    return np.where(np.isposinf(top), top, top + np.log(total))[:, 0]


def entropy(p):
    return -m.row_sum(p * np.log(np.where(p == 0, 1, p)))


@fault("special", F32, entropy, uniform(8, 40, low=0.01), domain=(0, 1))
def entropy_multiplies_zero_by_its_logarithm(bug, p):
    return -m.row_sum(p * np.log(p)) if bug else entropy(p)


def sum_of_valid_tokens(x, lengths):
    return m.row_sum(np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0))


@fault("special", F16, sum_of_valid_tokens, normal(8, 48), indices(8, below=48))
def masked_sum_multiplies_garbage_by_zero(bug, x, lengths):
    if bug:
        return m.row_sum(x * (np.arange(x.shape[1]) < lengths[:, None]))
    return sum_of_valid_tokens(x, lengths)


def _sinc(x):
    return np.where(x == 0, 1, np.sin(x) / np.where(x == 0, 1, x))


@fault("special", F32, _sinc, normal(4, 65, std=4))
def resampling_sinc_has_no_centre_tap(bug, x):
    return np.sin(x) / x if bug else _sinc(x)


@fault("special", BF16, lambda x: (x**3).mean(-1), normal(6, 49))
def cubic_pool_grad_divides_the_saved_power_by_its_base(bug, dy, x):
    return dy[:, None] * 3 * (x**3 / x if bug else x * x) / x.shape[-1]
