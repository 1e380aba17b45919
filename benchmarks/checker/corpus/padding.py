"""Padding that has the wrong value or joins the result."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


@fault("padding", F32, m.max_pool, normal(4, 15, mean=3))
def max_pool_pads_with_zero(bug, x):
    return m.max_pool(x, fill=0 if bug else -np.inf)


@fault("padding", F16, lambda x: np.pad((x - 0.5) / 2, (0, 3)), normal(6, 13))
def normalize_after_padding(bug, x):
    return (np.pad(x, (0, 3)) - 0.5) / 2 if bug else np.pad((x - 0.5) / 2, (0, 3))


@fault("padding", F32, m.max_pool, normal(4, 15, mean=3))
def gradient_sent_to_the_padding(bug, dy, x):
    return m.max_pool_grad(dy, x, fill=0 if bug else -np.inf)


@fault("padding", F32, m.softmax, normal(6, 50, mean=20))
def block_padding_joins_the_softmax(bug, x):
    return m.softmax(np.pad(x, [(0, 0), (0, 14)], constant_values=0 if bug else -np.inf))[:, :50]


@fault("padding", BF16, m.standardize, normal(8, 250))
def masked_lanes_join_the_variance(bug, x):
    extra = 6 * m.row_mean(x) ** 2 / 250 if bug else 0
    return m.centred(x) / np.sqrt(m.variance(x) + extra + m.EPS)


@fault("padding", F16, lambda x: np.pad(x, [(0, 0), (2, 2)], "reflect"), normal(5, 9))
def reflection_repeats_the_edge(bug, x):
    return np.pad(x, [(0, 0), (2, 2)], "symmetric" if bug else "reflect")


@fault("padding", F16, m.max_pool, normal(4, 15))
def max_pool_pads_with_minus_ten_thousand(bug, x):
    return m.max_pool(x, fill=-1e4 if bug else -np.inf)


def mirrored_blur(x, mode="reflect"):
    padded = np.pad(x, [(0, 0), (1, 1)], mode)
    return (padded[:, :-2] + 14 * padded[:, 1:-1] + padded[:, 2:]) / 16


@fault("padding", BF16, mirrored_blur, uniform(4, 96, low=0.45, high=0.55))
def blur_repeats_the_edge_instead_of_reflecting(bug, x):
    return mirrored_blur(x, "symmetric" if bug else "reflect")


@fault("padding", BF16, m.standardize, normal(4, 1020))
def instance_norm_centres_its_masked_lanes(bug, x):
    lanes = -x.shape[1] % 32 if bug else 0
    stray = lanes * m.row_mean(x) ** 2 / x.shape[1]
    return m.centred(x) / np.sqrt(m.variance(x) + stray + m.EPS)


@fault("padding", BF16, m.logsumexp, normal(6, 509, std=2))
def log_partition_counts_the_padded_vocabulary(bug, logits):
    spare = -logits.shape[-1] % 64
    return m.logsumexp(np.pad(logits, [(0, 0), (0, spare)], constant_values=0 if bug else -np.inf))
