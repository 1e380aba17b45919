"""The second blind set: mistakes from vision, optimiser and quantised kernels, written without
sight of the probes."""

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


def _upsample(x, *, clamp=True):
    position = (np.arange(2 * x.shape[-1]) + 0.5) / 2 - 0.5
    position = np.maximum(position, 0) if clamp else position
    left = position.astype(int)
    weight = (position - left).astype(x.dtype)
    return x[:, left] * (1 - weight) + x[:, np.minimum(left + 1, x.shape[-1] - 1)] * weight


@fault("geometry", BF16, _upsample, normal(6, 20))
def resize_extrapolates_at_the_left_edge(bug, x):
    return _upsample(x, clamp=not bug)


@fault("padding", F16, lambda x: np.pad(x, [(0, 0), (2, 2)], "reflect"), normal(5, 9))
def reflection_repeats_the_edge(bug, x):
    return np.pad(x, [(0, 0), (2, 2)], "symmetric" if bug else "reflect")


@fault("padding", F16, m.max_pool, normal(4, 15))
def max_pool_pads_with_minus_ten_thousand(bug, x):
    return m.max_pool(x, fill=-1e4 if bug else -np.inf)


@fault("cancellation", F32, lambda x: m.windows(x, 4).mean(-1), normal(3, 200))
def box_filter_from_a_running_sum(bug, x):
    totals = np.cumsum(np.pad(x, [(0, 0), (1, 0)]), -1)
    return (totals[:, 4:] - totals[:, :-4]) / 4 if bug else m.windows(x, 4).mean(-1)


@fault("range", F16, lambda x: x.mean((1, 2)), normal(6, 14, 14))
def global_pool_stores_the_sum_before_dividing(bug, x):
    return m.through(x.sum((1, 2)), F16 if bug else F32) / 196


@fault("special", F32, lambda x, taps: m.correlate(x, taps), normal(4, 20), normal(3))
def filter_padded_with_zero_taps(bug, x, taps):
    if bug:
        return (m.windows(x, 4, pad=(0, 1)) * np.append(taps, np.float32(0))).sum(-1)
    return m.correlate(x, taps)


def _inference_norm(x, mean, variance):
    return (x - mean) / np.sqrt(variance + m.EPS)


@fault("convention", F16, _inference_norm, normal(10, 8), normal(8), uniform(8, low=0.5, high=2),
       domain=[None, None, (0, np.inf)])  # fmt: skip
def folded_batch_norm_forgets_epsilon(bug, x, mean, variance):
    return (x - mean) / np.sqrt(variance + (0 if bug else m.EPS))


@fault("special", F32, lambda x: np.sqrt(m.variance(x)), normal(10, 30))
def deviation_of_a_constant_row_is_nan(bug, x):
    wide = x.astype(F64)
    return np.sqrt(m.row_mean(wide * wide) - m.row_mean(x) ** 2 if bug else m.variance(x))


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


@fault("rounding", F32, lambda x: x, normal(300), raw=True, out_dtype=BF16)
def bfloat16_cast_rounds_halves_up(bug, x):
    nudged = (np.ascontiguousarray(x).view(np.uint32) + 0x8000).view(F32)
    return (np.where(np.isnan(x), x, m.chop(nudged, 16)) if bug else x).astype(BF16)


@fault("special", F32, lambda x: x, normal(300), raw=True, out_dtype=F16)
def half_cast_saturates_infinity(bug, x):
    return (np.clip(x, -65504, 65504) if bug else x).astype(F16)


def _adam_step(momentum, second):
    return momentum / (np.sqrt(second) + 1e-8)


@fault("convention", F32, _adam_step, normal(100), uniform(100, low=0.5, high=2),
       domain=[None, (0, np.inf)])  # fmt: skip
def adam_epsilon_inside_the_root(bug, momentum, second):
    return momentum / np.sqrt(second + 1e-8) if bug else _adam_step(momentum, second)


def _clip_norm(x, limit=100):
    return x * (limit / np.maximum(np.sqrt((x * x).sum()), limit))


@fault("convention", BF16, _clip_norm, normal(20, 10))
def clipping_divides_by_the_squared_norm(bug, x):
    squared = (x * x).sum()
    return x * (1e4 / np.maximum(squared, 1e4)) if bug else _clip_norm(x)


@fault("special", F32, np.sign, normal(100), nan="unspecified")
def sign_of_zero_is_one(bug, x):
    return np.copysign(np.float32(1), x) if bug else np.sign(x)


@fault("range", F32, np.floor, normal(100, std=5), nan="unspecified")
def floor_goes_through_int32(bug, x):
    return np.floor(x).astype(np.int32).astype(F32) if bug else np.floor(x)


@fault("special", F32, lambda x: np.sort(x, -1), uniform(6, 16), nan="unspecified")
def radix_sort_misorders_negatives(bug, x):
    return np.sort(x.view(np.int32), -1).view(F32) if bug else np.sort(x, -1)


@fault("accumulator", BF16, lambda x: np.cumsum(x, -1), normal(4, 1024))
def scan_carry_kept_in_16_bits(bug, x):
    blocks, carry = np.cumsum(x.reshape(4, -1, 8), -1), 0
    for block in blocks.swapaxes(0, 1):
        block += carry
        carry = m.through(block[:, -1:], BF16 if bug else F32)
    return blocks.reshape(x.shape)


@fault("layout", F32, lambda x, rows: x[rows], normal(10, 4), indices(12, below=10), raw=True)
def index_tensor_assumed_contiguous(bug, x, rows):
    return x.take(m.unit_inner_stride(rows) if bug else rows, 0, mode="clip")


@fault("layout", F32, np.negative, normal(6, 10), raw=True)
def row_pitch_taken_from_the_width(bug, x):
    if bug and x.strides[1] == x.itemsize and x.strides[0] > 10 * x.itemsize:
        x = np.lib.stride_tricks.as_strided(x, strides=(10 * x.itemsize, x.itemsize))
    return -x


@fault("aliasing", F32, lambda x, skip: m.relu(x + skip), normal(6, 10), normal(6, 10), raw=True)
def residual_updated_in_place(bug, x, skip):
    return m.relu(np.add(x, skip, out=skip if bug else None))


@fault("state", F32, lambda x: m.windows(x, 3, pad=(2, 0)).sum(-1), normal(4, 16))
def causal_filter_keeps_its_history(bug, x, *, state):
    history = state.get("history") if bug else None
    state["history"] = x[:, -2:]
    start = np.zeros((4, 2), F32) if history is None else history
    return m.windows(np.concatenate([start, x], -1), 3).sum(-1)


@fault("gradient", F16, _upsample, normal(5, 12))
def resize_gradient_loses_the_clamped_edge(bug, dy, x):
    spread = _upsample(np.eye(12, dtype=F32))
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


@fault("special", F32, lambda x: np.sqrt((x * x).sum(-1) + 1e-12), normal(8, 10))
def norm_gradient_at_zero_is_nan(bug, dy, x):
    return dy[:, None] * (x / np.sqrt(m.row_sum(x * x) + (0 if bug else 1e-12)))


@fault("accumulator", F16, lambda table, rows: table[rows], normal(3, 8), indices(900, below=3))
def embedding_gradient_uses_16_bit_atomics(bug, dy, table, rows):
    gradient = np.zeros(table.shape, F16 if bug else F32)
    np.add.at(gradient, rows, dy.astype(gradient.dtype))
    return gradient


@fault("precision", F32, np.matmul, normal(12, 20), normal(20, 9))
def only_the_weight_gradient_uses_tf32(bug, dy, x, weight):
    return dy @ weight.T, m.chop(x, 13 * bug).T @ m.chop(dy, 13 * bug)


@fault("range", F16, lambda x: np.mean(x * x), normal(200, 200))
def grad_out_over_count_underflows(bug, dy, x):
    return 2 * x * m.through(np.asarray(dy / x.size), F16 if bug else F32)


@fault("layout", F32, np.sin, normal(6, 8), raw=True)
def expanded_grad_out_taken_for_a_scalar(bug, dy, x):
    return (dy.flat[0] if bug and 0 in dy.strides else dy) * np.cos(x)


@fault("aliasing", F64, np.add, normal(30), normal(30), raw=True)
def gradients_live_in_a_reused_buffer(bug, dy, a, b, *, state):
    both = state.setdefault("both", np.empty((2, 30))) if bug else np.empty((2, 30))
    both[...] = dy
    return both[0], both[1]
