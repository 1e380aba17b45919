"""Right reductions and scans."""

import numpy as np

from .declare import BF16, F16, F32, I32, UNIT, integers, normal, right, uniform
from .maths import cumsum, l2_norm, recurrence, row_max, row_sum
from .parts import delayed, lane_sum, reverse_cumsum, tiles, tree_sum, welford


def doubling_scan(combine, x):
    step = 1
    while step < x.shape[-1]:
        x = np.concatenate([x[..., :step], combine(x[..., :-step], x[..., step:])], -1)
        step *= 2
    return x


@right(F32, lambda x: x.sum(), normal(50000))
def sum_with_block_atomics(x):
    return tree_sum(tiles(x, 256))[:, 0].cumsum()[-1]


@right(F32, lambda x: x.sum(0), uniform(600, 40))
def serial_column_sum(x):
    return x.cumsum(0)[-1]


@right(F32, lambda x: (x.mean(-1), x.var(-1, ddof=1)), normal(10, 900, mean=3))
def welford_moments(x):
    mean, variance = welford(x, 64)
    return mean[:, 0], variance[:, 0] * (900 / 899)


@right(F32, l2_norm, normal(16, 700))
def scaled_vector_norm(x):
    exponent = np.frexp(row_max(abs(x)))[1]
    return np.ldexp(np.sqrt(lane_sum(np.ldexp(x, -exponent) ** 2)), exponent)[:, 0]


@right(F32, cumsum, normal(6, 1000))
def log_step_scan(x):
    return doubling_scan(np.add, x)


@right(F16, cumsum, uniform(6, 1500))
def three_phase_scan(x):
    local = tiles(x, 128).cumsum(-1)
    return (local + delayed(local[..., -1].cumsum(-1))[..., None]).reshape(6, -1)[:, :1500]


@right(BF16, recurrence, uniform(16, 128, low=0.5), normal(16, 128), domain=[UNIT, None])
def associative_recurrence(decay, x):
    for step in (1, 2, 4, 8, 16, 32, 64):
        x = np.concatenate([x[:, :step], x[:, step:] + decay[:, step:] * x[:, :-step]], -1)
        decay = decay * delayed(decay, step, 1)
    return x


@right(F32, lambda x: np.logaddexp.accumulate(x, -1), normal(8, 200))
def log_step_logcumsumexp(x):
    return doubling_scan(np.logaddexp, x)


@right(I32, lambda x: x.cumsum(-1) - x, integers(4, 700, below=50, dtype=I32), domain=(0, 10**6))
def exclusive_offsets(x):
    return delayed(doubling_scan(np.add, x))


@right(F16, cumsum, normal(8, 300))
def cumsum_grad(dy, x):
    return reverse_cumsum(dy)


@right(F32, lambda x: x.max(-1), normal(24, 90))
def maximum_grad_shared_among_ties(dy, x):
    winners = (x == row_max(x)).astype(x.dtype)
    return winners * (dy[:, None] / row_sum(winners))
