"""Faults of backward kernels."""

import numpy as np

from ..trial import indices, normal
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("accumulator", BF16, np.add, normal(600, 4), normal(4))
def bias_gradient_summed_in_16_bits(bug, dy, x, bias):
    return dy, m.serial_sum(dy, 0, BF16 if bug else F32)


@fault("accumulator", BF16, np.matmul, normal(258, 3), normal(3, 2))
def weight_gradient_rounded_after_each_sample(bug, dy, x, weight):
    return dy @ weight.T, m.serial_sum(x[:, :, None] * dy[:, None], 0, BF16 if bug else F32)


@fault("range", F32, m.sigmoid, normal(120))
def sigmoid_gradient_overflows(bug, dy, x):
    decay = np.exp(-x if bug else -np.abs(x))
    return dy * decay / (1 + decay) ** 2


@fault("range", F16, np.tanh, normal(120))
def grad_out_scaled_past_the_limit(bug, dy, x):
    return (m.through(dy * 1024, F16) / 1024 if bug else dy) / np.cosh(x) ** 2


@fault("cancellation", F32, m.standardize, normal(6, 40))
def norm_gradient_from_raw_moments(bug, dy, x):
    variance = m.row_mean(x * x) - m.row_mean(x) ** 2 if bug else m.variance(x)
    return m.standardize_grad(dy, x) * np.sqrt((m.variance(x) + m.EPS) / (variance + m.EPS))


@fault("precision", F32, m.softmax, normal(8, 30))
def output_saved_in_16_bits(bug, dy, x):
    y = m.through(m.softmax(x), F16 if bug else F32)
    return y * (dy - m.row_sum(dy * y))


@fault("rounding", BF16, np.sin, normal(2000))
def gradient_store_truncates(bug, dy, x):
    return m.chop(dy * np.cos(x), 16 * bug)


@fault("special", F32, lambda x: 3 * x, normal(50))
def nan_in_grad_out_swallowed(bug, dy, x):
    return 3 * (np.nan_to_num(dy) if bug else dy)


@fault("special", F32, lambda x: x.prod(-1), normal(10, 4), domain=(-100, 100))
def product_gradient_divides_by_zero(bug, dy, x):
    if bug:
        return dy[:, None] * x.prod(-1, keepdims=True) / x
    return dy[:, None] * np.stack([np.delete(x, at, -1).prod(-1) for at in range(4)], -1)


def _scatter_to_maxima(dy, x, *, fill=-np.inf, accumulate=True):
    columns = m.windows(x, 3, 2, (1, 1), fill).argmax(-1) + 2 * np.arange(dy.shape[-1])
    where, padded = (np.arange(len(x))[:, None], columns), np.zeros((len(x), x.shape[1] + 2), F32)
    if accumulate:
        np.add.at(padded, where, dy)
    else:
        padded[where] = dy
    return padded[:, 1:-1]


@fault("padding", F32, m.max_pool, normal(4, 15, mean=3))
def gradient_sent_to_the_padding(bug, dy, x):
    return _scatter_to_maxima(dy, x, fill=0 if bug else -np.inf)


@fault("geometry", F16, m.max_pool, normal(4, 15))
def overlapping_windows_overwrite(bug, dy, x):
    return _scatter_to_maxima(dy, x, accumulate=not bug)


@fault("attribute", F64, lambda x: np.where(x > 0, x, 0.2 * x), normal(80))
def gradient_uses_the_default_slope(bug, dy, x):
    return dy * np.where(x > 0, 1, 0.01 if bug else 0.2)


@fault("layout", F32, np.sin, normal(8, 11), raw=True)
def transposed_grad_out_read_as_dense(bug, dy, x):
    return (m.memory_order(dy) if bug else dy) * np.cos(x)


@fault("layout", F32, np.multiply, normal(8, 11), normal(8, 11), raw=True)
def sliced_saved_tensor_read_as_dense(bug, dy, a, b):
    return dy * (m.unit_inner_stride(b) if bug else b), dy * a


@fault("tail", F16, np.square, normal(129, 65))
def last_gradient_element_zero(bug, dy, x):
    dx = 2 * dy * x
    dx[-1, -1] *= not bug
    return dx


@fault("aliasing", F32, np.sin, normal(60), raw=True)
def grad_out_overwritten(bug, dy, x):
    return np.multiply(dy, np.cos(x), out=dy if bug else None)


@fault("state", F32, np.tanh, normal(60))
def saved_output_is_stale(bug, dy, x, *, state):
    return dy * state.setdefault(x.shape if bug else x.tobytes(), 1 / np.cosh(x) ** 2)


@fault("race", F32, lambda table, rows: table[rows], normal(9, 5), indices(30, below=9))
def embedding_update_lost_now_and_then(bug, dy, table, rows, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    order = schedule.permutation(len(rows))[int(bug and schedule.random() < 0.1) :]
    gradient = np.zeros_like(table)
    np.add.at(gradient, rows[order], dy[order])
    return gradient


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


@fault("convention", F16, lambda x: np.mean(x * x), normal(10, 12))
def mean_gradient_divides_by_n_less_one(bug, dy, x):
    return 2 * dy * x / (x.size - bug)


@fault("empty", F32, m.softmax, normal(6, 10))
def softmax_gradient_all_zero(bug, dy, x):
    y = m.softmax(x)
    return np.zeros_like(x) if bug else y * (dy - m.row_sum(dy * y))
