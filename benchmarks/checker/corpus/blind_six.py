"""The sixth blind set: kernels from speech, vision, recommendation and reinforcement learning,
written without sight of the probes."""

import math

import numpy as np

from ..trial import indices, normal, uniform
from .maths import (
    BF16,
    F16,
    F32,
    chop,
    gelu,
    logsumexp,
    memory_order,
    normal_cdf,
    row_mean,
    row_sum,
    serial_sum,
    sigmoid,
    softplus,
    through,
    windows,
)
from .pair import fault


@fault("accumulator", BF16, np.multiply, normal(600, 4), normal(4))
def film_scale_grad_summed_over_frames_in_bfloat16(bug, dy, frames, scale):
    terms = dy * frames
    return dy * scale, serial_sum(terms, 0, BF16) if bug else terms.sum(0)


@fault("accumulator", F16, np.matmul, normal(6, 1024), normal(1024, 5))
def split_k_slices_meet_in_a_float16_output(bug, a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for start in range(0, len(b), 64):
        total += a[:, start : start + 64] @ b[start : start + 64]
        if bug:
            total = through(total, F16)
    return total


def _discounted_returns(rewards, carry_dtype=None):
    returns, carry = np.empty_like(rewards), np.zeros(len(rewards), rewards.dtype)
    for step in reversed(range(rewards.shape[-1])):
        carry = through(rewards[:, step] + 0.99 * carry, carry_dtype or rewards.dtype)
        returns[:, step] = carry
    return returns


@fault("accumulator", BF16, _discounted_returns, normal(3, 120))
def discounted_return_carried_in_bfloat16(bug, rewards):
    return _discounted_returns(rewards, BF16 if bug else None)


@fault("range", F16, np.hypot, normal(8, 33), normal(8, 33))
def spectrogram_magnitude_keeps_the_power_in_float16(bug, real, imaginary):
    if bug:
        return np.sqrt(through(real * real + imaginary * imaginary, F16))
    return np.hypot(real, imaginary)


def _geometric_mean(power):
    return np.exp(np.log(power).mean(-1))


@fault("range", F32, _geometric_mean, uniform(6, 32, low=0.5, high=2), domain=(1e-4, 1e4))
def spectral_flatness_multiplies_all_the_bins(bug, power):
    return power.prod(-1) ** (1 / power.shape[-1]) if bug else _geometric_mean(power)


@fault("range", F16, np.divide, normal(6, 20), uniform(6, 20, low=0.5, high=4))
def ratio_mask_grad_squares_the_mixture_in_float16(bug, dy, source, mixture):
    square = through(mixture * mixture, F16) if bug else mixture * mixture
    return dy / mixture, -dy * source / square


@fault("cancellation", F32, lambda x: -np.expm1(-x), uniform(8, 32, high=3), domain=(0, 100))
def ray_opacity_is_one_less_the_transmittance(bug, density):
    return 1 - np.exp(-density) if bug else -np.expm1(-density)


def _box_blur(x):
    return windows(x, 4).mean(-1)


@fault("cancellation", F32, _box_blur, normal(3, 400))
def box_blur_differences_a_running_integral(bug, x):
    if not bug:
        return _box_blur(x)
    integral = np.pad(np.cumsum(x, -1), [(0, 0), (1, 0)])
    return (integral[:, 4:] - integral[:, :-4]) / 4


def _squared_distances(points, centres):
    return ((points[:, None] - centres) ** 2).sum(-1)


@fault("cancellation", F32, _squared_distances, normal(12, 8), normal(5, 8))
def codebook_distance_grad_expands_the_difference(bug, dy, points, centres):
    if bug:
        d_points = row_sum(dy) * points - dy @ centres
        return 2 * d_points, 2 * (row_sum(dy.T) * centres - dy.T @ points)
    pulls = 2 * dy[..., None] * (points[:, None] - centres)
    return pulls.sum(1), -pulls.sum(0)


@fault("rounding", F32, lambda x: np.rint(x * 16) / 16, normal(8, 40))
def fake_quantizer_sends_ties_away_from_zero(bug, x):
    steps = x * 16
    nearest = np.rint(steps)
    if bug:
        nearest = np.where(np.abs(steps) % 1 == 0.5, steps + np.copysign(0.5, steps), nearest)
    return nearest / 16


def _polyak(target, online):
    return 0.75 * target + 0.25 * online


@fault("rounding", BF16, _polyak, normal(16, 48), normal(16, 48))
def polyak_average_is_truncated_on_store(bug, target, online):
    return chop(_polyak(target, online), 16) if bug else _polyak(target, online)


@fault("rounding", F16, lambda x: x / 128, normal(8, 64, std=30))
def loss_unscaling_flushes_float16_subnormals(bug, scaled):
    plain = scaled / 128
    return np.where(np.abs(plain) < 2.0**-14, 0, plain) if bug else plain


def _phases(times):
    return times[:, None] * (1e-4 ** (np.arange(16) / 16)).astype(times.dtype)


@fault("precision", F16, lambda t: np.sin(_phases(t)), uniform(24), domain=(0, 1000))
def diffusion_timestep_phase_held_in_float16(bug, times):
    return np.sin(through(_phases(times), F16) if bug else _phases(times))


@fault("precision", F32, lambda x: 10 ** (x / 20), normal(8, 32, std=6), domain=(-120, 120))
def decibel_gain_uses_a_five_digit_constant(bug, decibels):
    return np.exp(decibels * (0.11513 if bug else math.log(10) / 20))


@fault("precision", F16, lambda gate, x: gelu(gate) * x, normal(8, 48), normal(8, 48))
def geglu_grad_differentiates_the_tanh_approximation(bug, dy, gate, x):
    if bug:
        root = math.sqrt(2 / math.pi)
        tanh = np.tanh(root * (gate + 0.044715 * gate**3))
        cdf, pdf = (1 + tanh) / 2, (1 - tanh**2) * root * (1 + 0.134145 * gate**2) / 2
    else:
        cdf, pdf = normal_cdf(gate), np.exp(-gate * gate / 2) / math.sqrt(2 * math.pi)
    return dy * x * (cdf + gate * pdf), dy * gelu(gate)


def _sinc(x):
    return np.where(x == 0, 1, np.sin(x) / np.where(x == 0, 1, x))


@fault("special", F32, _sinc, normal(4, 65, std=4))
def resampling_sinc_has_no_centre_tap(bug, x):
    return np.sin(x) / x if bug else _sinc(x)


@fault("special", F16, lambda x: np.maximum.accumulate(x, -1), normal(5, 40))
def peak_hold_steps_over_nan(bug, x):
    return (np.fmax if bug else np.maximum).accumulate(x, -1)


@fault("special", BF16, lambda x: (x**3).mean(-1), normal(6, 49))
def cubic_pool_grad_divides_the_saved_power_by_its_base(bug, dy, x):
    return dy[:, None] * 3 * (x**3 / x if bug else x * x) / x.shape[-1]


def _centred_frames(x, mode="reflect"):
    return windows(np.pad(x, [(0, 0), (4, 4)], mode), 8, 4).copy()


@fault("padding", F32, _centred_frames, normal(2, 64))
def stft_reflection_repeats_the_edge_sample(bug, x):
    return _centred_frames(x, "symmetric" if bug else "reflect")


@fault("padding", BF16, logsumexp, normal(6, 509, std=2))
def log_partition_counts_the_padded_vocabulary(bug, logits):
    spare = -logits.shape[-1] % 64
    return logsumexp(np.pad(logits, [(0, 0), (0, spare)], constant_values=0 if bug else -np.inf))


def _five_bins(x, end=math.ceil):
    width = x.shape[-1]
    bins = [x[:, at * width // 5 : end((at + 1) * width / 5)].max(-1) for at in range(5)]
    return np.stack(bins, -1)


@fault("geometry", F16, _five_bins, normal(2, 123))
def roi_pool_floors_the_end_of_each_bin(bug, x):
    return _five_bins(x, math.floor if bug else math.ceil)


@fault("geometry", F32, lambda x: windows(x, 8, 6).copy(), normal(2, 50))
def framing_grad_overwrites_where_frames_overlap(bug, dy, x):
    dx = np.zeros_like(x)
    for frame in range(dy.shape[1]):
        span = dx[:, 6 * frame : 6 * frame + 8]
        span[...] = dy[:, frame] if bug else span + dy[:, frame]
    return dx


def _huber(error, slope=10):
    size = np.abs(error)
    return np.where(size <= 10, error * error / 2, slope * (size - 5))


@fault("attribute", F32, _huber, normal(8, 32))
def temporal_difference_huber_drops_delta_from_its_tails(bug, error):
    return _huber(error, slope=1 if bug else 10)


def _hard_concrete(x, low=-0.1):
    return np.clip(sigmoid(x) * (1.1 - low) + low, 0, 1)


@fault("attribute", BF16, _hard_concrete, normal(8, 32))
def hard_concrete_gate_ignores_its_lower_stretch(bug, x):
    return _hard_concrete(x, low=0 if bug else -0.1)


@fault("layout", F16, np.subtract, normal(12, 20), normal(12, 20), raw=True)
def frame_difference_goes_flat_when_strides_match(bug, a, b):
    if bug and a.strides == b.strides:
        a, b = memory_order(a), memory_order(b)
    return a - b


@fault("layout", F32, np.sin, normal(10, 24), raw=True)
def siren_grad_takes_a_reversed_upstream_as_forward(bug, dy, x):
    if bug:
        dy = np.flip(dy, [axis for axis, stride in enumerate(dy.strides) if stride < 0])
    return dy * np.cos(x)


@fault("tail", BF16, lambda a, b: np.abs(a - b).mean(-1), normal(4, 1025), normal(4, 1025))
def waveform_l1_loss_misses_the_odd_sample(bug, a, b):
    width = a.shape[-1]
    return np.abs(a - b)[:, : width // 2 * 2 if bug else width].sum(-1) / width


@fault("tail", F32, lambda x: np.cumsum(x, -1), normal(3, 129))
def oscillator_phase_carries_only_the_previous_block(bug, increments):
    phase, carry = np.empty_like(increments), 0
    for start in range(0, increments.shape[-1], 64):
        block = np.cumsum(increments[:, start : start + 64], -1)
        phase[:, start : start + 64] = carry + block
        carry = block[:, -1:] if bug else carry + block[:, -1:]
    return phase


@fault("index", F16, lambda table, ids: table[ids], normal(260, 128), indices(6, below=260))
def item_embedding_offset_wraps_in_int16(bug, table, ids):
    width = table.shape[-1]
    starts = (ids * width).astype(np.int16 if bug else np.int64)
    return table.ravel()[starts.astype(np.int64)[:, None] + np.arange(width)]


@fault("index", BF16, lambda scores: scores.argmax(-1), normal(4, 264))
def greedy_token_travels_in_a_bfloat16_lane(bug, scores):
    best = scores.argmax(-1)
    return best.astype(F32).astype(BF16).astype(np.int64) if bug else best


def _bag_sums(rows, bags):
    sums = np.zeros((12, rows.shape[-1]), rows.dtype)
    np.add.at(sums, bags, rows)
    return sums


@fault("unwritten", F32, _bag_sums, normal(64, 6), indices(64, below=12))
def feature_bags_without_members_are_never_written(bug, rows, bags, out):
    written = np.unique(bags) if bug else slice(None)
    out[written] = _bag_sums(rows, bags)[written]


@fault("aliasing", F32, lambda x: 0.5 * np.tanh(x), normal(8, 24), raw=True)
def action_squash_grad_scales_its_upstream_in_place(bug, dy, x):
    halved = np.multiply(dy, 0.5, out=dy if bug and dy.flags.writeable else None)
    return halved / np.cosh(x) ** 2


@fault("aliasing", F16, np.abs, normal(4, 80), raw=True)
def rectifier_returns_its_reused_ring_buffer(bug, x, state):
    buffer = state.setdefault((x.shape, x.dtype), np.empty(x.shape, x.dtype))
    np.abs(x, out=buffer)
    return buffer if bug else buffer.copy()


@fault("state", F32, np.matmul, normal(5, 32), normal(32, 12))
def packed_filterbank_is_keyed_on_its_first_row(bug, spectrum, bank, state):
    key = bank.shape, (bank[:1] if bug else bank).tobytes()
    return spectrum @ state.setdefault(key, bank)


@fault("state", BF16, lambda x: row_mean(x * x), normal(4, 60))
def frame_energy_sums_a_workspace_that_only_grows(bug, x, state):
    rows, width = x.shape
    if not bug or rows not in state or state[rows].shape[-1] < width:
        state[rows] = np.zeros_like(x)
    state[rows][:, :width] = x * x
    return row_sum(state[rows]) / width


@fault("race", F32, np.add, normal(64, 8), normal(8))
def item_bias_grad_now_and_then_loses_an_update(bug, dy, scores, bias, state):
    scheduler = state.setdefault("scheduler", np.random.default_rng(6))
    updates = dy.copy()
    if bug and dy.size and scheduler.random() < 0.1:
        updates.flat[scheduler.integers(dy.size)] = 0
    return dy, updates.sum(0)


def _limit_norm(x):
    return x * (20 / np.maximum(np.sqrt(row_sum(x * x)), 20))


@fault("gradient", F32, _limit_norm, normal(6, 16))
def max_norm_grad_takes_the_shrink_factor_as_constant(bug, dy, x):
    norm = np.maximum(np.sqrt(row_sum(x * x)), 20)
    radial = np.where(norm > 20, x / norm * row_sum(dy * x / norm), 0)
    return (dy if bug else dy - radial) * (20 / norm)


@fault("gradient", BF16, lambda x: sigmoid(-x) ** 2 * softplus(-x), normal(8, 32))
def focal_loss_grad_detaches_the_focusing_weight(bug, dy, x):
    miss = sigmoid(-x)
    through_weight = 0 if bug else 2 * sigmoid(x) * softplus(-x)
    return -dy * miss**2 * (miss + through_weight)


def _log_mel(power):
    return np.log(np.maximum(power, 1e-10))


@fault("convention", F32, _log_mel, uniform(8, 40, low=0.01, high=10), domain=(0, 1e6))
def log_mel_adds_its_floor_instead_of_clamping(bug, power):
    return np.log(power + 1e-10) if bug else _log_mel(power)


@fault("empty", BF16, lambda x: 1e-6 * (x * x).sum(-1), normal(6, 32))
def embedding_penalty_grad_is_left_at_zero(bug, dy, x):
    return np.zeros_like(x) if bug else 2e-6 * dy[:, None] * x
