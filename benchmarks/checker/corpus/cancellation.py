"""Formulas that subtract nearly equal numbers."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import F32
from .pair import fault


@fault("cancellation", F32, m.standardize, normal(8, 48))
def variance_from_raw_moments(bug, x):
    variance = m.row_mean(x * x) - m.row_mean(x) ** 2 if bug else m.variance(x)
    return m.centred(x) / np.sqrt(m.relu(variance) + m.EPS)


@fault("cancellation", F32, lambda a, b: ((a - b) ** 2).sum(-1), normal(9, 16), normal(9, 16))
def distance_expanded_into_products(bug, a, b):
    if bug:
        return (a * a).sum(-1) - 2 * (a * b).sum(-1) + (b * b).sum(-1)
    return ((a - b) ** 2).sum(-1)


@fault("cancellation", F32, m.standardize, normal(6, 40))
def norm_gradient_from_raw_moments(bug, dy, x):
    variance = m.row_mean(x * x) - m.row_mean(x) ** 2 if bug else m.variance(x)
    return m.standardize_grad(dy, x) * np.sqrt((m.variance(x) + m.EPS) / (variance + m.EPS))


@fault("cancellation", F32, lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), normal(200))
def elu_subtracts_one_from_exp(bug, x):
    return np.where(x > 0, x, np.exp(x) - 1 if bug else np.expm1(x))


@fault("cancellation", F32, lambda x: m.windows(x, 4).mean(-1), normal(3, 200))
def box_filter_from_a_running_sum(bug, x):
    totals = np.cumsum(np.pad(x, [(0, 0), (1, 0)]), -1)
    return (totals[:, 4:] - totals[:, :-4]) / 4 if bug else m.windows(x, 4).mean(-1)


@fault("cancellation", F32, lambda a, b: m.row_mean(m.centred(a) * m.centred(b)),
       normal(6, 50), normal(6, 50))  # fmt: skip
def covariance_centres_only_one_operand(bug, a, b):
    return m.row_mean((a - m.row_mean(a)) * b if bug else m.centred(a) * m.centred(b))


def distances(a, b):
    return np.sqrt(((a[:, None] - b) ** 2).sum(2))


@fault("cancellation", F32, distances, normal(14, 24), normal(17, 24))
def cdist_uses_the_gram_matrix(bug, a, b):
    if bug:
        return np.sqrt(np.maximum(m.row_sum(a * a) + m.row_sum(b * b).T - 2 * a @ b.T, 0))
    return distances(a, b)


def box_filter(x):
    return m.windows(x, 8).mean(-1)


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


def _squared_distances(points, centres):
    return ((points[:, None] - centres) ** 2).sum(-1)


@fault("cancellation", F32, _squared_distances, normal(12, 8), normal(5, 8))
def codebook_distance_grad_expands_the_difference(bug, dy, points, centres):
    if bug:
        d_points = m.row_sum(dy) * points - dy @ centres
        return 2 * d_points, 2 * (m.row_sum(dy.T) * centres - dy.T @ points)
    pulls = 2 * dy[..., None] * (points[:, None] - centres)
    return pulls.sum(1), -pulls.sum(0)
