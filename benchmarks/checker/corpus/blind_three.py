"""The third blind set: mistakes from recurrent, statistical and fused kernels, written without
sight of the probes."""

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("range", F32, lambda x: -m.softplus(-x), normal(200))
def log_sigmoid_takes_the_log_last(bug, x):
    return np.log(m.sigmoid(x)) if bug else -m.softplus(-x)


@fault("special", F32, m.softplus, normal(200))
def softplus_threshold_on_the_magnitude(bug, x):
    return np.where((np.abs(x) if bug else x) > 20, x, m.softplus(x))


@fault("range", F32, np.exp, normal(200))
def exponent_field_wraps_below_the_range(bug, x):
    power = np.rint(np.minimum(x, 88.5) / np.log(np.float32(2)))
    built = ((power.astype(np.int32) + 127) << 23).view(F32)
    return np.where(bug & (power < -127), built, np.exp(x))


@fault("range", F16, lambda x, gate: x * m.silu(gate), normal(200), normal(200))
def gated_product_stored_before_the_sigmoid(bug, x, gate):
    return m.through(x * gate, F16) * m.sigmoid(gate) if bug else x * m.silu(gate)


def _cosine(a, b):
    lengths = (np.maximum(np.sqrt((x * x).sum(-1)), 1e-8) for x in (a, b))
    return (a * b).sum(-1) / next(lengths) / next(lengths)


@fault("convention", F32, _cosine, normal(10, 16), normal(10, 16))
def cosine_adds_epsilon_to_the_product(bug, a, b):
    if bug:
        return (a * b).sum(-1) / (np.sqrt((a * a).sum(-1)) * np.sqrt((b * b).sum(-1)) + 1e-8)
    return _cosine(a, b)


@fault("tail", F16, m.variance, normal(8, 100))
def chunk_variances_merged_with_equal_weights(bug, x):
    chunks = np.split(m.centred(x), [32, 64, 96], -1)
    weights = [0.25 if bug else chunk.shape[-1] / 100 for chunk in chunks]
    return sum(w * m.row_mean(chunk**2) for w, chunk in zip(weights, chunks, strict=True))


@fault("cancellation", F32, lambda a, b: m.row_mean(m.centred(a) * m.centred(b)),
       normal(6, 50), normal(6, 50))  # fmt: skip
def covariance_centres_only_one_operand(bug, a, b):
    return m.row_mean((a - m.row_mean(a)) * b if bug else m.centred(a) * m.centred(b))


@fault("special", BF16, lambda x: np.abs(x).max(-1), uniform(10, 32))
def absolute_value_taken_after_the_maximum(bug, x):
    return np.abs(x.max(-1)) if bug else np.abs(x).max(-1)


@fault("special", F32, lambda x: x.argmin(-1), normal(16, 10), nan="unspecified")
def argmin_starts_at_a_big_constant(bug, x):
    return np.where(bug & (x.min(-1) >= 1e9), 0, x.argmin(-1))


@fault("precision", F32, lambda x: x.argmax(-1), normal(16, 40), nan="unspecified")
def argmax_compares_16_bit_keys(bug, x):
    return m.chop(x, 16 * bug).argmax(-1)


@fault("special", F32, lambda x: np.clip(x, -1, 1), normal(100))
def clamp_uses_fmin_and_fmax(bug, x):
    return np.fmin(np.fmax(x, -1), 1) if bug else np.clip(x, -1, 1)


@fault("special", F32, lambda x, keep: np.where(keep, x, 0), normal(100),
       indices(100, below=2, dtype=bool))  # fmt: skip
def masking_multiplies_instead_of_selecting(bug, x, keep):
    return x * keep if bug else np.where(keep, x, 0)


def _decay_scan(x, rate=0.9, dtype=None):
    state, states = np.zeros_like(x[0]), []
    for step in x:
        state = m.through(rate * state + step, dtype or x.dtype)
        states.append(state)
    return np.stack(states)


@fault("accumulator", BF16, lambda x: _decay_scan(x, 0.999), normal(400, 4))
def recurrent_state_kept_in_16_bits(bug, x):
    return _decay_scan(x, 0.999, BF16 if bug else F32)


@fault("precision", BF16, lambda x: x * np.cos(0.05 * np.arange(600)), normal(2, 600))
def positions_counted_in_16_bits(bug, x):
    return x * np.cos(0.05 * m.through(np.arange(600.0), BF16 if bug else F32))


@fault("precision", F64, np.sqrt, uniform(100, low=0.5, high=4), domain=(0, 1e30))
def double_kernel_calls_sqrtf(bug, x):
    return np.sqrt(m.through(x, F32 if bug else F64))


@fault("geometry", F16, lambda q, k, v: m.softmax(np.where(np.tri(48), q @ k.T / 4, -np.inf)) @ v,
       normal(48, 16), normal(48, 16), normal(48, 8))  # fmt: skip
def causal_mask_leaks_at_a_block_edge(bug, q, k, v):
    visible = np.tri(48, dtype=bool)
    visible[31, 32] = bug
    return m.softmax(np.where(visible, q @ k.T / 4, -np.inf)) @ v


@fault("range", F32, m.logsumexp, normal(6, 32))
def shift_taken_from_the_first_block(bug, x):
    top = m.row_max(x[:, :8])
    return (top + np.log(m.row_sum(np.exp(x - top))))[:, 0] if bug else m.logsumexp(x)


@fault("layout", F32, np.subtract, normal(6, 8), normal(6, 8), raw=True)
def both_operands_walked_with_the_firsts_strides(bug, a, b):
    both_dense = all(x.flags.c_contiguous or x.flags.f_contiguous for x in (a, b))
    if bug and both_dense:
        return a - b.ravel("K").reshape(a.shape, order="C" if a.flags.c_contiguous else "F")
    return a - b


@fault("unwritten", F32, lambda x, rows: np.eye(8)[rows].T @ x, normal(6, 4), indices(6, below=8),
       nan="unspecified")  # fmt: skip
def empty_segments_never_zeroed(bug, x, rows, *, out):
    out[rows if bug else ...] = 0
    np.add.at(out, rows, x)


@fault("state", F32, lambda x, gain: x * m.softplus(gain), normal(6, 64), normal(64))
def cache_key_hashes_the_first_elements(bug, x, gain, *, state):
    return x * state.setdefault(gain[: 4 if bug else None].tobytes(), m.softplus(gain))


@fault("state", F16, np.tanh, normal(8, 16))
def second_buffer_of_a_pair_is_one_call_behind(bug, x, *, state):
    state["calls"] = state.get("calls", 0) + 1
    stale, state["last"] = state.get("last", x), x
    return np.tanh(stale if bug and state["calls"] % 2 == 0 else x)


@fault("gradient", F32, np.abs, uniform(100, low=0.1), nan="unspecified")
def absolute_gradient_ignores_the_sign(bug, dy, x):
    return dy if bug else dy * np.sign(x)


@fault("special", F32, lambda x: x**3, uniform(100, low=0.5, high=2), domain=(-1e6, 1e6))
def power_gradient_goes_through_a_logarithm(bug, dy, x):
    return 3 * dy * (np.exp(2 * np.log(x)) if bug else x * x)


@fault("range", F32, m.softplus, normal(150))
def softplus_gradient_is_infinity_over_infinity(bug, dy, x):
    return dy * (np.exp(x) / (1 + np.exp(x)) if bug else m.sigmoid(x))


@fault("gradient", BF16, m.gelu, normal(500))
def gelu_gradient_is_of_the_sigmoid_approximation(bug, dy, x):
    if bug:
        return dy * m.sigmoid(1.702 * x) * (1 + 1.702 * x * m.sigmoid(-1.702 * x))
    return dy * (m.normal_cdf(x) + x * np.exp(-x * x / 2) * 0.3989422804)


def _smoothed_loss(logits, labels):
    return 0.9 * m.cross_entropy(logits, labels) - 0.1 * m.log_softmax(logits).mean(-1)


@fault("convention", F16, _smoothed_loss, normal(16, 20), indices(16, below=20))
def smoothing_gradient_spreads_over_the_other_classes(bug, dy, logits, labels):
    hot = np.eye(20, dtype=F32)[labels]
    target = 0.9 * hot + (0.1 * (1 - hot) / 19 if bug else 0.1 / 20)
    return dy[:, None] * (m.softmax(logits) - target)


@fault("gradient", F32, lambda x: np.cumsum(x, -1), normal(4, 20))
def scan_gradient_runs_forward(bug, dy, x):
    return np.cumsum(dy, -1) if bug else np.cumsum(dy[:, ::-1], -1)[:, ::-1]


@fault("gradient", F16, lambda x: (m.centred(x), m.row_mean(x)), normal(6, 24))
def second_outputs_gradient_dropped(bug, dy, x):
    return m.centred(dy[0]) + (0 if bug else dy[1] / 24)


@fault("special", F32, np.sin, normal(100))
def small_grad_out_skipped_as_zero(bug, dy, x):
    return np.where(bug & (np.abs(dy) < 1e-7), 0, dy * np.cos(x))


@fault("special", F32, np.tanh, normal(100))
def gradient_clipped_for_safety(bug, dy, x):
    dx = dy / np.cosh(x) ** 2
    return np.clip(dx, -1e4, 1e4) if bug else dx


@fault("precision", F32, m.layer_norm, normal(10, 32), normal(32), normal(32))
def inverse_deviation_saved_in_16_bits(bug, dy, x, gain, bias):
    inverse = 1 / np.sqrt(m.variance(x) + m.EPS)
    drift = m.through(inverse, BF16) / inverse if bug else 1
    return m.standardize_grad(dy * gain, x) * drift, (dy * m.standardize(x)).sum(0), dy.sum(0)


@fault("aliasing", F32, np.multiply, normal(40), normal(40), raw=True)
def gradient_written_over_the_saved_input(bug, dy, a, b):
    return np.multiply(dy, b, out=b if bug else None), dy * a
