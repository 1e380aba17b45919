"""Reductions and scans."""

import numpy as np

from benchmarks.checker.reported.report import (
    F32,
    normal,
    report,
    uniform,
)

from .common import GITHUB, double, need, planted, values


def cumsum(x, axis):
    need(-x.ndim <= axis < x.ndim, "bad axis")
    return np.cumsum(*double(x), axis)


def logcumsumexp(x, axis):
    return np.logaddexp.accumulate(*double(x), axis)


def gate_decay(log_gates):
    return cumsum(log_gates, -1)


def reduce_max(x, axis):
    return np.max(*double(x), axis)


def _scan(x, combine):
    """A doubling scan along the last axis."""
    out, step = x.copy(), 1
    while step < x.shape[-1]:
        out[..., step:] = combine(out[..., :-step], out[..., step:])
        step *= 2
    return out


@report(
    GITHUB + "cupy/cupy/issues/10268",
    F32,
    cumsum,
    inputs=(normal(4, 50), 1),
    trigger=(uniform(29, 146432), 1),
    note="The wrap is scaled from 2**32 elements to 2**22. Assumed: one pass, 512-padded rows.",
)
def cumsum_thread_index_wraps(bug, x, axis):
    """In a huge batch the index wraps: the start is scanned twice and the end not at all."""
    rows = np.moveaxis(x, axis, -1)
    out = _scan(rows, np.add)
    width = rows.shape[-1]
    padded = width + -width % 512
    if bug and rows.ndim > 1 and (total := rows[..., :1].size * padded) > 2**22:
        starts = np.arange(total // padded).reshape(*rows.shape[:-1], 1) * padded
        thread = starts + np.arange(width)
        out = np.where(thread < total - 2**22, _scan(out, np.add), out)
        out = np.where(thread >= 2**22, rows, out)
    return np.moveaxis(out, -1, axis)


@report(
    GITHUB + "pytorch/pytorch/issues/52213",
    F32,
    logcumsumexp,
    inputs=(normal(4, 16), -1),
    trigger=(planted(normal(2, 7), np.s_[:, [1, 2, 4, 5]], -np.inf), -1),
    note="Assumed: the combining step subtracts two equal infinities.",
)
def logcumsumexp_adjacent_infinities(bug, x, axis):
    """On a tensor of several dimensions, two neighbouring -inf entries combine to NaN."""

    def unguarded(a, b):
        return np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))

    combine = unguarded if bug and x.ndim > 1 else np.logaddexp
    return np.moveaxis(_scan(np.moveaxis(x, axis, -1), combine), -1, axis)


@report(
    GITHUB + "flashinfer-ai/flashinfer/issues/2768",
    F32,
    gate_decay,
    inputs=(uniform(4, 64, low=-0.5, high=0),),
    trigger=(uniform(4, 128, low=-0.5, high=0),),
    note="Reported from the source. Only the gate scan is modelled; 32 tokens a pass assumed.",
)
def gate_scan_carry_replaced(bug, log_gates):
    """The carry between passes is overwritten by each pass's sum, where it should accumulate."""
    out, carry = np.empty_like(log_gates), 0
    for start in range(0, log_gates.shape[-1], 32):
        local = _scan(log_gates[..., start : start + 32], np.add)
        out[..., start : start + 32] = local + carry
        carry = local[..., -1:] + (0 if bug else carry)
    return out


@report(
    GITHUB + "tensorflow/tensorflow/issues/116992",
    F32,
    reduce_max,
    inputs=(normal(4, 16), 1),
    trigger=(values([np.nan, 1, 3, 2]), 0),
)
def max_drops_nan(bug, x, axis):
    """The compiled maximum passes over NaN, which the operator should propagate."""
    return (np.fmax if bug else np.maximum).reduce(x, axis)
