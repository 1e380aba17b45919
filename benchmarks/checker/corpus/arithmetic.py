"""Forward faults of arithmetic: accumulators, range, cancellation, rounding, special values."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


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


@fault("cancellation", F32, m.standardize, normal(8, 48))
def variance_from_raw_moments(bug, x):
    variance = m.row_mean(x * x) - m.row_mean(x) ** 2 if bug else m.variance(x)
    return m.centred(x) / np.sqrt(m.relu(variance) + m.EPS)


@fault("cancellation", F32, lambda a, b: ((a - b) ** 2).sum(-1), normal(9, 16), normal(9, 16))
def distance_expanded_into_products(bug, a, b):
    if bug:
        return (a * a).sum(-1) - 2 * (a * b).sum(-1) + (b * b).sum(-1)
    return ((a - b) ** 2).sum(-1)


@fault("rounding", BF16, lambda x: x * 1.3, normal(400))
def store_truncates(bug, x):
    return m.chop(x * 1.3, 16) if bug else x * 1.3


@fault("rounding", F32, lambda x: x, normal(500), raw=True, out_dtype=F16)
def cast_drops_bits(bug, x):
    return (m.chop(x, 13) if bug else x).astype(F16)


@fault("rounding", F64, lambda x: x, normal(500), raw=True, out_dtype=F16)
def cast_rounds_twice(bug, x):
    return (x.astype(F32) if bug else x).astype(F16)


@fault("rounding", F32, lambda x: np.clip(x * 20, -128, 127), normal(300), out_dtype=np.int8,
       nan="unspecified")  # fmt: skip
def quantize_rounds_toward_zero(bug, x):
    scaled = np.clip(x * 20, -128, 127)
    return (scaled if bug else np.rint(scaled)).astype(np.int8)


@fault("precision", F32, np.matmul, normal(16, 64), normal(64, 16))
def matmul_in_tf32(bug, a, b):
    return m.chop(a, 13) @ m.chop(b, 13) if bug else a @ b


@fault("precision", F64, lambda x: x * 0.1, normal(100))
def single_constant_in_a_double_kernel(bug, x):
    return x * float(np.float32(0.1) if bug else 0.1)


@fault("precision", F32, m.gelu, normal(200))
def gelu_approximated_by_tanh(bug, x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) if bug else m.gelu(x)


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


@fault("convention", F32, lambda x: (m.standardize(x), m.variance(x)), normal(6, 200))
def side_output_is_the_unbiased_variance(bug, x):
    count = x.shape[-1]
    return m.standardize(x), m.variance(x) * (count / (count - 1) if bug else 1)


@fault("convention", F16, m.rms_norm, normal(8, 32))
def epsilon_outside_the_root(bug, x):
    return x / (np.sqrt(m.row_mean(x * x)) + m.EPS) if bug else m.rms_norm(x)


@fault("convention", F32, lambda x: x.argmax(-1), normal(20, 7), nan="unspecified")
def argmax_takes_the_last_tie(bug, x):
    return x.shape[-1] - 1 - x[:, ::-1].argmax(-1) if bug else x.argmax(-1)


@fault("empty", F16, m.softmax, normal(2, 2048))
def small_results_all_zero(bug, x):
    return np.zeros_like(x) if bug else m.softmax(x)


@fault("empty", F32, np.sqrt, uniform(50, low=0.5, high=2), domain=(0, np.inf))
def results_all_nan(bug, x):
    return np.sqrt(-1 - x if bug else x)


@fault("empty", BF16, np.tanh, normal(60, 500))
def one_wrong_element(bug, x):
    y = np.tanh(x)
    y[41, 317] *= 0.9 if bug else 1
    return y
