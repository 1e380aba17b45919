"""The fifth blind set: kernels of training loops, serving and signal processing, written without
sight of the probes."""

import numpy as np

from ..trial import indices, normal, uniform
from .maths import (
    BF16,
    EPS,
    F16,
    F32,
    centred,
    chop,
    log_softmax,
    logsumexp,
    pick,
    rms_norm,
    row_max,
    row_mean,
    row_sum,
    serial_sum,
    sigmoid,
    softmax,
    standardize,
    through,
    variance,
    windows,
)
from .pair import fault

SEGMENTS = 4
SMOOTHING = 0.01
MAX_NORM = 10


def decayed_scan(x, state_dtype=None):
    states, running = np.empty_like(x), np.zeros_like(x[:, 0])
    for step in range(x.shape[1]):
        running = through(0.984375 * running + x[:, step], state_dtype or x.dtype)
        states[:, step] = running
    return states


@fault("accumulator", BF16, decayed_scan, normal(4, 256))
def selective_scan_keeps_its_state_in_bfloat16(bug, x):
    return decayed_scan(x, BF16 if bug else None)


@fault("accumulator", F16, lambda table, ids: table[ids], normal(8, 16), indices(1024, below=8))
def embedding_grad_uses_half_atomics(bug, dy, table, ids):
    total = np.zeros(table.shape, F16 if bug else F32)
    np.add.at(total, ids, dy.astype(total.dtype))
    return total


def segment_sums(x, ids):
    return np.stack([x[ids == segment].sum(0) for segment in range(SEGMENTS)])


def segment_means(x, ids, count_dtype=None):
    members = (ids == np.arange(SEGMENTS)[:, None]).astype(x.dtype)
    counts = serial_sum(members, 1, count_dtype or x.dtype)
    return segment_sums(x, ids) / np.maximum(counts, 1)[:, None]


@fault("accumulator", BF16, segment_means, normal(1100, 8), indices(1100, below=SEGMENTS))
def scatter_mean_counts_in_bfloat16(bug, x, ids):
    return segment_means(x, ids, BF16 if bug else None)


def row_norm(x):
    return np.sqrt(row_sum(x * x))


def cosine(a, b):
    return row_sum(a * b) / np.maximum(row_norm(a) * row_norm(b), 1e-8)


@fault("range", F32, cosine, normal(8, 64), normal(8, 64))
def cosine_takes_one_root_of_both_squared_norms(bug, a, b):
    if bug:
        return row_sum(a * b) / np.maximum(np.sqrt(row_sum(a * a) * row_sum(b * b)), 1e-8)
    return cosine(a, b)


def clip_by_norm(x):
    return x * (MAX_NORM / np.maximum(row_norm(x), MAX_NORM))


@fault("range", F16, clip_by_norm, normal(4, 512))
def norm_clipping_stores_the_squared_norm_in_half(bug, x):
    squared = through(row_sum(x * x), F16 if bug else F32)
    return x * (MAX_NORM / np.maximum(np.sqrt(squared), MAX_NORM))


def adagrad_direction(gradient, history, square_dtype=None):
    squares = through(gradient * gradient + history * history, square_dtype or gradient.dtype)
    return gradient / (np.sqrt(squares) + 1e-6)


@fault("range", F16, adagrad_direction, normal(16, 32), normal(16, 32), domain=(-100, 100))
def adagrad_squares_underflow_in_half(bug, gradient, history):
    return adagrad_direction(gradient, history, F16 if bug else None)


def distances(a, b):
    return row_norm(a[:, None] - b)[..., 0]


@fault("cancellation", F32, distances, normal(12, 32), normal(20, 32))
def cdist_expands_the_square_into_a_matmul(bug, a, b):
    if bug:
        return np.sqrt(np.maximum(row_sum(a * a) + row_sum(b * b).T - 2 * a @ b.T, 0))
    return distances(a, b)


def box_filter(x):
    return windows(x, 8).mean(-1)


@fault("cancellation", F32, box_filter, normal(2, 2048), nan="unspecified")
def box_filter_subtracts_prefix_sums(bug, x):
    if bug:
        prefix = np.pad(x.cumsum(-1), [(0, 0), (1, 0)])
        return (prefix[:, 8:] - prefix[:, :-8]) / 8
    return box_filter(x)


def discretized_gain(step):
    """The zero-order hold of a state-space model whose pole is -1."""
    return -np.expm1(-step)


@fault("cancellation", F32, discretized_gain, uniform(8, 64, low=0.5, high=2), domain=(0, 50))
def zero_order_hold_subtracts_exp_from_one(bug, step):
    return 1 - np.exp(-step) if bug else discretized_gain(step)


@fault("rounding", BF16, np.add, normal(32, 128), normal(32, 128))
def residual_add_rounds_ties_away_from_zero(bug, x, residual):
    total = x + residual
    if bug:
        nudged = (total.view(np.uint32) + 0x8000).view(F32)
        return np.where(np.isfinite(total), chop(nudged, 16), total)
    return total


def int8_steps(x):
    return np.clip(x * 16, -127, 127)


@fault("rounding", F32, int8_steps, uniform(8, 64, high=6), out_dtype=np.int8, nan="unspecified")
def quantizer_adds_a_half_and_truncates(bug, x):
    steps = int8_steps(x)
    return (steps + 0.5 if bug else np.rint(steps)).astype(np.int8)


@fault("rounding", F16, lambda x: x / 8, normal(8, 32))
def loss_unscaling_flushes_half_subnormals(bug, x):
    unscaled = x / 8
    return np.where(np.abs(unscaled) < 2.0**-14, 0, unscaled) if bug else unscaled


def rotary(x, position_dtype=None):
    half = x.shape[1] // 2
    positions = through(np.arange(len(x), dtype=x.dtype), position_dtype or x.dtype)
    angles = positions[:, None] * (100.0 ** -(np.arange(half) / half)).astype(x.dtype)
    first, second, cos, sin = x[:, :half], x[:, half:], np.cos(angles), np.sin(angles)
    return np.hstack([first * cos - second * sin, second * cos + first * sin])


@fault("precision", BF16, rotary, normal(260, 8))
def rotary_positions_are_cast_to_bfloat16(bug, x):
    return rotary(x, BF16 if bug else None)


def stretch_rows(x, coordinate_dtype=None):
    """Linear interpolation to 100 samples, with aligned corners."""
    last = x.shape[1] - 1
    source = through(np.linspace(0, last, 100), coordinate_dtype or np.float64)
    left = np.minimum(source.astype(int), last - 1)
    weight = (source - left).astype(x.dtype)
    return x[:, left] * (1 - weight) + x[:, left + 1] * weight


@fault("precision", F16, stretch_rows, uniform(6, 24))
def resize_computes_source_coordinates_in_half(bug, x):
    return stretch_rows(x, F16 if bug else None)


def rms_norm_grad(dy, x, saved_dtype):
    inverse = through(1 / np.sqrt(row_mean(x * x) + EPS), saved_dtype)
    y = x * inverse
    return (dy - y * row_mean(dy * y)) * inverse


@fault("precision", F16, rms_norm, normal(16, 96))
def rms_norm_grad_reads_a_scale_saved_in_bfloat16(bug, dy, x):
    return rms_norm_grad(dy, x, BF16 if bug else F32)


@fault("special", F32, logsumexp, normal(6, 192))
def streaming_logsumexp_trips_on_a_masked_first_block(bug, x):
    if not bug:
        return logsumexp(x)
    top, total = np.full_like(x[:, :1], -np.inf), np.zeros_like(x[:, :1])
    for block in np.array_split(x, 3, axis=1):
        higher = np.maximum(top, row_max(block))
        total = total * np.exp(top - higher) + row_sum(np.exp(block - higher))
        top = higher
    return np.where(np.isposinf(top), top, top + np.log(total))[:, 0]


def entropy(p):
    return -row_sum(p * np.log(np.where(p == 0, 1, p)))


@fault("special", F32, entropy, uniform(8, 40, low=0.01), domain=(0, 1))
def entropy_multiplies_zero_by_its_logarithm(bug, p):
    return -row_sum(p * np.log(p)) if bug else entropy(p)


def sum_of_valid_tokens(x, lengths):
    return row_sum(np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0))


@fault("special", F16, sum_of_valid_tokens, normal(8, 48), indices(8, below=48))
def masked_sum_multiplies_garbage_by_zero(bug, x, lengths):
    if bug:
        return row_sum(x * (np.arange(x.shape[1]) < lengths[:, None]))
    return sum_of_valid_tokens(x, lengths)


def mirrored_blur(x, mode="reflect"):
    padded = np.pad(x, [(0, 0), (1, 1)], mode)
    return (padded[:, :-2] + 14 * padded[:, 1:-1] + padded[:, 2:]) / 16


@fault("padding", BF16, mirrored_blur, uniform(4, 96, low=0.45, high=0.55))
def blur_repeats_the_edge_instead_of_reflecting(bug, x):
    return mirrored_blur(x, "symmetric" if bug else "reflect")


@fault("padding", BF16, standardize, normal(4, 1020))
def instance_norm_centres_its_masked_lanes(bug, x):
    lanes = -x.shape[1] % 32 if bug else 0
    stray = lanes * row_mean(x) ** 2 / x.shape[1]
    return centred(x) / np.sqrt(variance(x) + stray + EPS)


def adaptive_max(x, round_end=np.ceil):
    edges = np.arange(8) * x.shape[1] / 7
    spans = zip(edges[:-1].astype(int), round_end(edges[1:]).astype(int), strict=True)
    return np.hstack([row_max(x[:, start:end]) for start, end in spans])


@fault("geometry", F16, adaptive_max, normal(2, 400))
def adaptive_max_pool_floors_the_window_end(bug, x):
    return adaptive_max(x, np.floor if bug else np.ceil)


def local_attention(q, k, v, window=128):
    behind = np.arange(len(q))[:, None] - np.arange(len(k))
    scores = np.where((behind >= 0) & (behind < window), q @ k.T / 4, -np.inf)
    return softmax(scores) @ v


@fault("geometry", BF16, local_attention, normal(132, 16), normal(132, 16), normal(132, 16))
def sliding_window_attention_sees_one_key_too_many(bug, q, k, v):
    return local_attention(q, k, v, 129 if bug else 128)


def grouped_scores(q, k):
    return q @ np.repeat(k, 2, axis=0).swapaxes(1, 2)


@fault("attribute", F16, grouped_scores, normal(4, 6, 16), normal(2, 10, 16))
def grouped_query_heads_are_tiled_not_repeated(bug, q, k):
    return q @ np.tile(k, (2, 1, 1)).swapaxes(1, 2) if bug else grouped_scores(q, k)


def huber(prediction, target):
    gap = np.abs(prediction - target)
    return np.where(gap <= 8, gap * gap / 2, 8 * (gap - 4))


@fault("attribute", F32, huber, normal(8, 32), normal(8, 32))
def huber_grad_ignores_delta_beyond_the_knee(bug, dy, prediction, target):
    gap = prediction - target
    slope = np.where(np.abs(gap) <= 8, gap, np.sign(gap) * (1 if bug else 8))
    return dy * slope, -dy * slope


@fault("layout", F32, sigmoid, normal(12, 20), raw=True)
def sigmoid_grad_reads_a_transposed_dy_as_dense(bug, dy, x):
    if bug and dy.flags.f_contiguous:
        dy = dy.ravel("F").reshape(dy.shape)
    return dy * sigmoid(x) * sigmoid(-x)


@fault("layout", F32, lambda x, scales: x * scales, normal(10, 24), normal(24), raw=True)
def channel_scales_with_a_negative_stride_are_read_forwards(bug, x, scales):
    return x * (scales[::-1] if bug and scales.strides[0] < 0 else scales)


@fault("tail", BF16, np.matmul, uniform(4, 2049), uniform(2049, 6))
def split_k_drops_the_remainder_of_the_depth(bug, a, b):
    depth = len(b) // 8 * 8 if bug else len(b)
    return a[:, :depth] @ b[:depth]


@fault("tail", F16, log_softmax, normal(2, 8195))
def vocabulary_normalizer_skips_the_unvectorized_tail(bug, logits):
    shifted = logits - row_max(logits)
    width = logits.shape[1] // 8 * 8 if bug else logits.shape[1]
    return shifted - np.log(row_sum(np.exp(shifted[:, :width])))


@fault("index", F16, lambda table, ids: table[ids], normal(2100, 4), indices(16, below=2100))
def token_ids_pass_through_half(bug, table, ids):
    rows = np.minimum(through(ids, F16), len(table) - 1) if bug else ids
    return table[rows]


def padded_rows(x, lengths):
    return np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0)


@fault("unwritten", F16, padded_rows, normal(6, 40), indices(6, below=40))
def sequence_padding_is_assumed_to_be_zero_already(bug, x, lengths, out):
    valid = np.arange(x.shape[1]) < lengths[:, None]
    np.copyto(out, padded_rows(x, lengths), where=valid if bug else True)


@fault("aliasing", F32, lambda x: x * 1.25, normal(8, 32), raw=True)
def dropout_rescaling_grad_overwrites_dy(bug, dy, x):
    return np.multiply(dy, 1.25, out=dy if bug and dy.flags.writeable else None).copy()


@fault("state", F32, np.matmul, normal(6, 24), normal(24, 10))
def packed_weights_are_keyed_by_their_first_row(bug, x, weights, state):
    key = weights.shape, weights[:1].tobytes()
    return x @ (state.setdefault(key, weights) if bug else weights)


@fault("state", F32, np.tanh, normal(8, 32), raw=True)
def graph_replay_returns_its_static_buffer(bug, x, state):
    static = state.setdefault(x.shape, np.empty(x.shape, F32))
    np.tanh(x, out=static)
    return static if bug else static.copy()


@fault("race", F32, lambda x: x.sum(0), normal(64, 24))
def column_sum_loses_an_atomic_on_every_seventh_launch(bug, x, state):
    state["launches"] = state.get("launches", 0) + 1
    total = x.sum(0)
    if bug and state["launches"] % 7 == 0:
        total[5:6] = x[1:, 5:6].sum(0)
    return total


def products_of_the_others(x):
    before = np.pad(x[:, :-1], [(0, 0), (1, 0)], constant_values=1).cumprod(1)
    after = np.pad(x[:, :0:-1], [(0, 0), (1, 0)], constant_values=1).cumprod(1)
    return before * after[:, ::-1]


@fault("gradient", F32, lambda x: x.prod(1), normal(16, 3))
def product_grad_is_zero_at_a_zero_factor(bug, dy, x):
    others = products_of_the_others(x)
    return dy[:, None] * (np.where(x == 0, 0, others) if bug else others)


@fault("gradient", F32, clip_by_norm, normal(8, 16))
def norm_clipping_grad_treats_the_scale_as_constant(bug, dy, x):
    norm = np.maximum(row_norm(x), MAX_NORM)
    direction = x / norm
    radial = np.where(norm > MAX_NORM, direction * row_sum(dy * direction), 0)
    return (dy if bug else dy - radial) * (MAX_NORM / norm)


@fault("gradient", BF16, lambda x: x.max(1), normal(8, 12))
def amax_grad_pays_every_tied_element_in_full(bug, dy, x):
    winners = (x == row_max(x)).astype(F32)
    return dy[:, None] * (winners if bug else winners / row_sum(winners))


def smoothed_cross_entropy(logits, labels):
    logs = log_softmax(logits)
    return -(1 - SMOOTHING) * pick(logs, labels) - SMOOTHING * logs.mean(1)


@fault("gradient", BF16, smoothed_cross_entropy, normal(8, 50), indices(8, below=50))
def smoothed_cross_entropy_grad_omits_the_uniform_term(bug, dy, logits, labels):
    hits = np.arange(logits.shape[1]) == labels[:, None]
    target = (1 - SMOOTHING) * hits + (0 if bug else SMOOTHING / logits.shape[1])
    return dy[:, None] * (softmax(logits) - target)


def running_variance(x, previous, correction=1):
    count = x.shape[1]
    return 0.9 * previous + 0.1 * variance(x)[:, 0] * (count / (count - correction))


@fault("convention", F32, running_variance, normal(6, 16384), uniform(6, low=0.5, high=2))
def running_variance_omits_bessels_correction(bug, x, previous):
    return running_variance(x, previous, 0 if bug else 1)


@fault("empty", F32, lambda x: 1e-6 * (x * x).mean(), normal(32, 64))
def auxiliary_loss_grad_is_never_launched(bug, dy, x):
    return np.zeros_like(x) if bug else dy * x * (2e-6 / x.size)
