"""Attributes that are ignored or swapped."""

import numpy as np

from ..trial import normal
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault

RMS_EPS = 1e-6


@fault("attribute", F32, lambda x: x[:, -8:], normal(4, 12))
def crop_position_ignored(bug, x):
    return x[:, :8] if bug else x[:, 4:]


@fault("attribute", F16, lambda x: np.pad(x, [(1, 1), (2, 0)]), normal(6, 6))
def paddings_swapped_between_axes(bug, x):
    sides = [(1, 1), (2, 0)]
    return np.pad(x, sides[::-1] if bug else sides)


@fault("attribute", F64, lambda x: np.where(x > 0, x, 0.2 * x), normal(80))
def gradient_uses_the_default_slope(bug, dy, x):
    return dy * np.where(x > 0, 1, 0.01 if bug else 0.2)


def gained_rms_norm(x, gain):
    return x / np.sqrt(m.row_mean(x * x) + RMS_EPS) * gain


@fault("attribute", BF16, gained_rms_norm, normal(10, 128), normal(128))
def rms_norm_grad_falls_back_to_the_default_epsilon(bug, dy, x, gain):
    inverse = 1 / np.sqrt(m.row_mean(x * x) + (m.EPS if bug else RMS_EPS))
    unit, gained = x * inverse, dy * gain
    return inverse * (gained - unit * m.row_mean(gained * unit)), (dy * unit).sum(0)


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


def _huber(error, slope=10):
    size = np.abs(error)
    return np.where(size <= 10, error * error / 2, slope * (size - 5))


@fault("attribute", F32, _huber, normal(8, 32))
def temporal_difference_huber_drops_delta_from_its_tails(bug, error):
    return _huber(error, slope=1 if bug else 10)


def _hard_concrete(x, low=-0.1):
    return np.clip(m.sigmoid(x) * (1.1 - low) + low, 0, 1)


@fault("attribute", BF16, _hard_concrete, normal(8, 32))
def hard_concrete_gate_ignores_its_lower_stretch(bug, x):
    return _hard_concrete(x, low=0 if bug else -0.1)
