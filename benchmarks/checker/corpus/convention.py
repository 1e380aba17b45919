"""Another definition of the same operator."""

import numpy as np

from ..trial import indices, normal, uniform
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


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


@fault("convention", F16, lambda x: np.mean(x * x), normal(10, 12))
def mean_gradient_divides_by_n_less_one(bug, dy, x):
    return 2 * dy * x / (x.size - bug)


@fault("convention", F32, m.layer_norm, normal(6, 64), normal(64), normal(64))
def epsilon_is_the_other_default(bug, x, gain, bias):
    return m.centred(x) / np.sqrt(m.variance(x) + (1e-6 if bug else m.EPS)) * gain + bias


@fault("convention", F32, np.mod, normal(100, std=3), uniform(100, low=1, high=2),
       domain=[(-100, 100), (1, 2)])  # fmt: skip
def remainder_takes_the_dividends_sign(bug, a, b):
    return np.fmod(a, b) if bug else np.mod(a, b)


@fault("convention", F32, np.rint, normal(200, std=10))
def halves_round_away_from_zero(bug, x):
    halfway = np.abs(x - np.trunc(x)) == 0.5
    return np.where(halfway & bug, np.trunc(x) + np.sign(x), np.rint(x))


def _inference_norm(x, mean, variance):
    return (x - mean) / np.sqrt(variance + m.EPS)


@fault("convention", F16, _inference_norm, normal(10, 8), normal(8), uniform(8, low=0.5, high=2),
       domain=[None, None, (0, np.inf)])  # fmt: skip
def folded_batch_norm_forgets_epsilon(bug, x, mean, variance):
    return (x - mean) / np.sqrt(variance + (0 if bug else m.EPS))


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


def _cosine(a, b):
    lengths = (np.maximum(np.sqrt((x * x).sum(-1)), 1e-8) for x in (a, b))
    return (a * b).sum(-1) / next(lengths) / next(lengths)


@fault("convention", F32, _cosine, normal(10, 16), normal(10, 16))
def cosine_adds_epsilon_to_the_product(bug, a, b):
    if bug:
        return (a * b).sum(-1) / (np.sqrt((a * a).sum(-1)) * np.sqrt((b * b).sum(-1)) + 1e-8)
    return _cosine(a, b)


def _smoothed_loss(logits, labels):
    return 0.9 * m.cross_entropy(logits, labels) - 0.1 * m.log_softmax(logits).mean(-1)


@fault("convention", F16, _smoothed_loss, normal(16, 20), indices(16, below=20))
def smoothing_gradient_spreads_over_the_other_classes(bug, dy, logits, labels):
    hot = np.eye(20, dtype=F32)[labels]
    target = 0.9 * hot + (0.1 * (1 - hot) / 19 if bug else 0.1 / 20)
    return dy[:, None] * (m.softmax(logits) - target)


def plain_layer_norm(x, correction=0):
    rest = x - m.row_mean(x)
    return rest / np.sqrt(m.row_sum(rest * rest) / (x.shape[1] - correction) + m.EPS)


@fault("convention", F16, plain_layer_norm, normal(8, 200))
def layer_norm_applies_bessels_correction(bug, x):
    return plain_layer_norm(x, 1 if bug else 0)


def running_variance(x, previous, correction=1):
    count = x.shape[1]
    return 0.9 * previous + 0.1 * m.variance(x)[:, 0] * (count / (count - correction))


@fault("convention", F32, running_variance, normal(6, 16384), uniform(6, low=0.5, high=2))
def running_variance_omits_bessels_correction(bug, x, previous):
    return running_variance(x, previous, 0 if bug else 1)


def _log_mel(power):
    return np.log(np.maximum(power, 1e-10))


@fault("convention", F32, _log_mel, uniform(8, 40, low=0.01, high=10), domain=(0, 1e6))
def log_mel_adds_its_floor_instead_of_clamping(bug, power):
    return np.log(power + 1e-10) if bug else _log_mel(power)
