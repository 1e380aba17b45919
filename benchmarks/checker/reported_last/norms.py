"""Normalisation and losses (model-written). Statistics are kept in float64."""

import math

import numpy as np

from benchmarks.checker.reported.report import BF16, F32, integers, normal, report, uniform

from .common import GITHUB, ceil_div, double, need, whole, within


def _check_eps(eps):
    need(0 <= eps < math.inf, "a finite epsilon that is not negative")


def _grouped(x, groups, eps):
    whole(groups)
    _check_eps(eps)
    need(x.ndim == 3 and min(x.shape[1:]) > 0, "batches of positions by channels")
    need(x.shape[2] % groups == 0, "channels that divide into the groups")
    return double(x).reshape(*x.shape[:2], groups, x.shape[2] // groups)


def group_norm(x, groups, eps):
    g = _grouped(x, groups, eps)
    mean, var = g.mean(axis=(1, 3), keepdims=True), g.var(axis=(1, 3), keepdims=True)
    return ((g - mean) / np.sqrt(var + eps)).reshape(x.shape)


def _standardised(x, axes, eps):
    centred = x - x.mean(axis=axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=axes, keepdims=True) + eps)


@report(
    GITHUB + "tenstorrent/tt-metal/pull/57223",
    BF16,
    group_norm,
    inputs=(normal(2, 32, 128), 4, 1e-5),
    trigger=(normal(16, 32, 128), 4, 1e-5),
    note="Assumed: whole batches are dealt to 8 cores. Shards are row-major here, not tiled.",
)
def group_norm_steps_batches_by_group_span(bug, x, groups, eps):
    """A core's later batches are located with one group's width in place of the shard's."""
    g = _grouped(x, groups, eps)
    batches, rows, channels = x.shape
    per_core = ceil_div(batches, 8)
    width = min(ceil_div(channels // groups, 32) * 32, channels) if bug else channels
    out = np.empty_like(g)
    for batch in range(batches):
        core, local = divmod(batch, per_core)
        start = (core * per_core * channels + local * width) * rows
        data = g.ravel()[start : start + rows * channels].reshape(g.shape[1:])
        out[batch] = _standardised(data, (0, 2), eps)
    return out.reshape(x.shape)


@report(
    GITHUB + "tenstorrent/tt-metal/issues/50682",
    BF16,
    group_norm,
    inputs=(uniform(1, 64, 64), 4, 1e-5),
    trigger=(uniform(1, 50, 64), 4, 1e-5),
    note="The padding is assumed to hold zeros.",
)
def group_norm_counts_tile_padding(bug, x, groups, eps):
    """Statistics run over the positions rounded up to whole tiles of 32."""
    rows = _grouped(x, groups, eps).shape[1]
    tiles = np.pad(_grouped(x, groups, eps), ((0, 0), (0, -rows % 32), (0, 0), (0, 0)))
    counted = tiles if bug else tiles[:, :rows]
    return _standardised(counted, (1, 3), eps)[:, :rows].reshape(x.shape)


@report(
    GITHUB + "brainpy/BrainPy/issues/765",
    F32,
    group_norm,
    inputs=(normal(2, 10, 6), 3, 1e-5),
    note="No scale or shift.",
)
def group_norm_reduces_across_groups(bug, x, groups, eps):
    """The axes to reduce are listed after the reshape, so they take in the group axis."""
    g = _grouped(x, groups, eps)
    rank = g.ndim if bug else x.ndim
    return _standardised(g, (*range(1, rank - 1), g.ndim - 1), eps).reshape(x.shape)


def _check_rms(x, weight, groups, eps):
    whole(groups)
    _check_eps(eps)
    need(x.ndim == 2 and weight.shape == x.shape[1:], "a weight for each channel")
    need(weight.size and weight.size % groups == 0, "channels that divide into the groups")


def group_rms_norm(x, weight, groups, eps):
    _check_rms(x, weight, groups, eps)
    parts = np.split(double(x), groups, axis=1)
    parts = [p / np.sqrt((p**2).mean(axis=1, keepdims=True) + eps) for p in parts]
    return np.concatenate(parts, axis=1) * double(weight)


@report(
    GITHUB + "1bit-MONSTER/1bit-MONSTER/issues/1154",
    F32,
    group_rms_norm,
    inputs=(normal(2, 64), normal(64, mean=1, std=0.1), 1, 1e-5),
    note="Only the normalisation step of the decode block.",
)
def group_rms_norm_gets_no_weight(bug, x, weight, groups, eps):
    """The weight pointer is never handed on, and the kernel falls back on ones."""
    _check_rms(x, weight, groups, eps)
    g = double(x).reshape(len(x), groups, weight.size // groups)
    out = (g / np.sqrt((g * g).sum(axis=2, keepdims=True) / g.shape[2] + eps)).reshape(x.shape)
    return out if bug else out * weight


def _check_batch(x, gamma, beta, eps):
    _check_eps(eps)
    need(x.ndim >= 2 and x.size, "a batch with channels last")
    need(gamma.shape == beta.shape == x.shape[-1:], "a scale and shift for each channel")


def batch_norm(x, gamma, beta, eps):
    _check_batch(x, gamma, beta, eps)
    x, axes = double(x), tuple(range(x.ndim - 1))
    return (x - x.mean(axis=axes)) / np.sqrt(x.var(axis=axes) + eps) * double(gamma) + double(beta)


@report(
    GITHUB + "jax-ml/jax/issues/442",
    F32,
    batch_norm,
    inputs=(normal(4, 5, 6, 7), normal(7, mean=1, std=0.1), normal(7, std=0.1), 1e-5),
)
def batch_norm_squares_variance(bug, x, gamma, beta, eps):
    """The divisor is the square of the variance, not its root."""
    _check_batch(x, gamma, beta, eps)
    rows = double(x).reshape(-1, gamma.size)
    centred = rows - rows.mean(axis=0)
    spread = (centred * centred).mean(axis=0) + eps
    return (centred / (spread**2 if bug else np.sqrt(spread)) * gamma + beta).reshape(x.shape)


def _labelled(x, labels):
    need(x.ndim == 2 and x.shape[1] and labels.shape == x.shape[:1], "a label for each row")
    within(labels, 0, x.shape[1])
    return np.arange(len(x)), labels


def _check_probabilities(p):
    need(p.size and (p > 0).all() and np.isfinite(p).all(), "positive probabilities")


def mean_log_loss(p, labels):
    _check_probabilities(double(p))
    return -np.log(double(p)[_labelled(p, labels)]).mean()


@report(
    GITHUB + "fetchai/ledger/pull/1580",
    F32,
    mean_log_loss,
    inputs=(uniform(4, 5, low=0.1, high=0.9), integers(4, below=5)),
    note="Labels stand for one-hot rows. Only the first of the report's two faults.",
)
def log_loss_backward_not_averaged(bug, dy, p, labels):
    """The loss is a mean over the batch, and its gradient is that of a sum."""
    _check_probabilities(p)
    need(np.ndim(dy) == 0, "a scalar dy")
    chosen = _labelled(p, labels)
    dp = np.zeros(p.shape)
    dp[chosen] = -double(dy) / double(p[chosen]) / (1 if bug else len(p))
    return dp


def cross_entropy(logits, labels):
    chosen = _labelled(logits, labels)
    shifted = double(logits) - double(logits).max(axis=1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=1)) - shifted[chosen]


@report(
    GITHUB + "pytorch/pytorch/pull/195829",
    F32,
    cross_entropy,
    inputs=(normal(8, 50), integers(8, below=50)),
    trigger=(normal(8, 50, mean=1e7), integers(8, below=50)),
    note="Found in review. Starts from the logits; the size of the offset is assumed.",
)
def cross_entropy_rounds_into_row_max(bug, logits, labels):
    """The log of the sum is added to the maximum in float32 before the target is taken off."""
    target = logits[_labelled(logits, labels)]
    peak = logits.max(axis=1)
    log_sum = np.log(np.exp(double(logits) - peak[:, None]).sum(axis=1))
    if bug:
        return (peak + log_sum.astype(logits.dtype)) - target
    return log_sum - (double(target) - peak)


@report(
    GITHUB + "NVIDIA/TransformerEngine/pull/2139",
    F32,
    cross_entropy,
    inputs=(normal(8, 50), integers(8, below=50)),
    note="The wrong pointer is assumed to be one left at row 0. The project's test had dy = 1.",
)
def cross_entropy_backward_reads_first_dy(bug, dy, logits, labels):
    """Every row's gradient is scaled by the first row's incoming gradient."""
    chosen = _labelled(logits, labels)
    need(dy.shape == labels.shape, "a dy for each row")
    grad = np.exp(double(logits) - logits.max(axis=1, keepdims=True))
    grad /= grad.sum(axis=1, keepdims=True)
    grad[chosen] -= 1
    return grad * dy[np.arange(len(dy)) * (0 if bug else 1), None]


PAIRS = [
    group_norm_steps_batches_by_group_span,
    group_norm_counts_tile_padding,
    group_norm_reduces_across_groups,
    group_rms_norm_gets_no_weight,
    batch_norm_squares_variance,
    log_loss_backward_not_averaged,
    cross_entropy_rounds_into_row_max,
    cross_entropy_backward_reads_first_dy,
]
