"""Normalisations."""

import numpy as np

from benchmarks.checker.reported.report import (
    BF16,
    F32,
    normal,
    report,
    through,
    uniform,
)

from .common import GITHUB, double, need, whole


def _standardise(x, axes, eps):
    need(eps > 0 and x.size > 0, "eps must be positive and x not empty")
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + eps)


def layer_norm(x, eps):
    need(x.ndim >= 1, "bad rank")
    return _standardise(*double(x), -1, eps)


def group_norm(x, groups, eps):
    whole(1, groups)
    need(x.ndim == 4 and x.shape[1] % groups == 0, "groups must divide the channels")
    return layer_norm(x.reshape(len(x), groups, -1), eps).reshape(x.shape)


def batch_norm(x, eps):
    need(x.ndim == 4, "expected NCHW")
    return _standardise(*double(x), (0, 2, 3), eps)


def activation_norm(x, scale, bias, eps):
    need(x.ndim >= 2 and len(x) > 1 and scale.shape == bias.shape == x.shape[1:], "bad shapes")
    x, scale, bias = double(x, scale, bias)
    return _standardise(x, 0, eps) * scale + bias


def _moments(x, axes):
    """Centred values and variance. A second pass removes the rounding error of the mean."""
    centred = x - x.mean(axes, keepdims=True)
    centred = centred - centred.mean(axes, keepdims=True)
    return centred, (centred * centred).mean(axes, keepdims=True)


@report(
    GITHUB + "xlite-dev/LeetCUDA/pull/317",
    F32,
    layer_norm,
    inputs=(normal(4, 256), 1e-5),
    trigger=(normal(4, 256, std=0.003), 1e-5),
)
def layer_norm_eps_on_count(bug, x, eps):
    """Epsilon is added to the element count and not to the variance."""
    centred, var = _moments(x, -1)
    return centred / np.sqrt(var * x.shape[-1] / (x.shape[-1] + eps) if bug else var + eps)


@report(
    GITHUB + "pytorch/pytorch/issues/51102",
    F32,
    layer_norm,
    inputs=(normal(5, 32), 1e-5),
    trigger=(normal(5, 4, mean=2000), 1e-5),
    note="Assumed: the one-pass variance that related reports describe.",
)
def layer_norm_one_pass(bug, x, eps):
    """The variance is a difference of raw moments and cancels under a large mean."""
    centred, var = _moments(x, -1)
    if bug:
        var = np.maximum((x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2, 0)
    return centred / np.sqrt(var + eps)


@report(
    GITHUB + "tenstorrent/tt-metal/pull/51159",
    BF16,
    group_norm,
    inputs=(normal(2, 8, 8, 8), 4, 1e-5),
    trigger=(uniform(1, 8, 10, 20), 4, 1e-5),
)
def group_norm_counts_padding(bug, x, groups, eps):
    """The zeros that pad height * width to a multiple of 32 enter the statistics."""
    area = x.shape[2] * x.shape[3]
    tiles = x.reshape(len(x), groups, -1, area)
    if bug:
        tiles = np.pad(tiles, ((0, 0), (0, 0), (0, 0), (0, -area % 32)))
    centred, var = _moments(tiles, (2, 3))
    return (centred / np.sqrt(var + eps))[..., :area].reshape(x.shape)


@report(
    GITHUB + "tenstorrent/tt-metal/issues/45968",
    BF16,
    batch_norm,
    inputs=(normal(2, 4, 8, 8), 1e-5),
    trigger=(normal(2, 64, 32, 32, mean=5, std=0.1), 1e-5),
)
def batch_norm_narrow_moments(bug, x, eps):
    """Raw moments stored in bfloat16 are subtracted, leaving a zero or negative variance."""
    axes = (0, 2, 3)
    centred, var = _moments(x, axes)
    if bug:
        mean = through(x.mean(axes, keepdims=True), BF16)
        square = through(through(x * x, BF16).mean(axes, keepdims=True), BF16)
        centred, var = x - mean, square - through(mean * mean, BF16)
    return centred / np.sqrt(var + eps)


@report(
    GITHUB + "ROCm/MIOpen/issues/104",
    F32,
    activation_norm,
    inputs=(normal(8, 3, 4), normal(3, 4), normal(3, 4), 1e-5),
    trigger=(normal(16, 2, 5), normal(2, 5), normal(2, 5), 1e-5),
    note="The report gives the right term only. Assumed: the summed gradient stood in its place.",
)
def activation_norm_backward_term(bug, dy, x, scale, bias, eps):
    """The input gradient uses the batch sum where each element's own gradient belongs."""
    centred, var = _moments(x, 0)
    inverse = 1 / np.sqrt(var + eps)
    unit, g = centred * inverse, dy * scale
    dx = ((g.sum(0) if bug else g) - g.mean(0) - unit * (g * unit).mean(0)) * inverse
    return dx, (dy * unit).sum(0), dy.sum(0), None
