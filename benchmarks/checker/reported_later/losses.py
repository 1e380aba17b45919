"""Losses."""

import numpy as np

from benchmarks.checker.reported.report import (
    F32,
    integers,
    normal,
    report,
)

from .common import GITHUB, double, need, planted, softmax

IGNORE = -100


def _token_losses(x, w, target, smoothing):
    need(x.ndim == w.ndim == 2 and target.shape == x.shape[:1], "bad shapes")
    need((((target >= 0) & (target < len(w))) | (target == IGNORE)).all(), "target out of range")
    need(0 <= smoothing <= 1, "smoothing out of range")
    x, w = double(x, w)
    z = x @ w.T
    z = z - z.max(1, keepdims=True)
    surprise = np.log(np.exp(z).sum(1, keepdims=True)) - z
    loss = surprise[np.arange(len(x)), np.maximum(target, 0)]
    if smoothing:
        loss = (1 - smoothing) * loss + smoothing * surprise.mean(1)
    return np.where(target == IGNORE, 0, loss)


def token_cross_entropy(x, w, target):
    return _token_losses(x, w, target, 0)


def mean_cross_entropy(x, w, target, smoothing):
    need((target != IGNORE).any(), "every target is ignored")
    return _token_losses(x, w, target, smoothing).sum() / (target != IGNORE).sum()


def total_scores(scores):
    """Log-semiring totals of lattices given as (lattice, step, parallel arc)."""
    need(scores.ndim == 3 and scores.size > 0, "bad shape")
    return np.logaddexp.reduce(*double(scores), 2).sum(1)


_HEAD = normal(8, 10), normal(15, 10), integers(8, below=15)


@report(
    GITHUB + "linkedin/Liger-Kernel/issues/243",
    F32,
    mean_cross_entropy,
    inputs=(*_HEAD, 0.0),
    trigger=(*_HEAD, 0.1),
)
def fused_loss_drops_smoothing(bug, x, w, target, smoothing):
    """Label smoothing never reaches the fused kernel."""
    live = target != IGNORE
    z = x[live] @ w.T
    z = z - z.max(1, keepdims=True)
    picked = z[np.arange(len(z)), target[live]]
    if smoothing and not bug:
        picked = (1 - smoothing) * picked + smoothing * z.mean(1)
    return (np.log(np.exp(z).sum(1)) - picked).mean()


@report(
    GITHUB + "linkedin/Liger-Kernel/issues/968",
    F32,
    token_cross_entropy,
    inputs=_HEAD,
    trigger=(*_HEAD[:2], planted(_HEAD[2], 0, IGNORE)),
    note="Assumed: the upstream gradient is loaded as a scalar. It must vary for the bug to show.",
)
def fused_loss_scalar_upstream(bug, dy, x, w, target):
    """Without a reduction, every token is weighted by the first token's upstream gradient."""
    dz = softmax(x @ w.T) - (target[:, None] == np.arange(len(w)))
    dz = np.where(target[:, None] == IGNORE, 0, dz * (dy[:1] if bug else dy)[:, None])
    return dz @ w, dz.T @ x, None


@report(
    GITHUB + "k2-fsa/k2/issues/341",
    F32,
    total_scores,
    inputs=(normal(2, 4, 3),),
    trigger=(normal(3, 6, 5),),
    note="Lattices are chains of parallel arcs. Needs an upstream gradient other than 1.",
)
def total_scores_ignore_upstream(bug, dy, scores):
    """The backward pass returns arc posteriors without multiplying by the upstream gradient."""
    return (softmax(scores) if bug else softmax(scores) * dy[:, None, None],)
