"""Elementwise activations."""

import math

import numpy as np

from benchmarks.checker.reported.report import (
    F16,
    F32,
    normal,
    report,
)

from .common import GITHUB, double, need, planted, values

_erfc = np.vectorize(math.erfc, otypes=[float])


def _inner(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)


def _gelu_tanh(x):
    return x * np.exp(-np.logaddexp(0, -2 * _inner(x)))


def gelu_tanh(x):
    (x,) = double(x)
    return 0.5 * x * (1 + np.tanh(_inner(x)))


def gelu_tanh_mul(x):
    gate, up = np.split(*double(x), 2, axis=-1)
    return gelu_tanh(gate) * up


def gelu(x):
    (x,) = double(x)
    return 0.5 * x * _erfc(-x / math.sqrt(2))


def softplus(x, beta):
    need(beta > 0, "beta must be positive")
    (x,) = double(x)
    return np.logaddexp(0, beta * x) / beta


@report(
    GITHUB + "intel/llm-scaler/pull/484",
    F16,
    gelu_tanh_mul,
    inputs=(normal(4, 128),),
    trigger=(normal(4, 128, std=10),),
)
def gated_gelu_exp_ratio(bug, x):
    """Tanh is a ratio of exponentials, which is inf / inf for a gate above about 10."""
    gate, up = np.split(x, 2, axis=-1)
    if not bug:
        return _gelu_tanh(gate) * up
    with np.errstate(over="ignore"):
        e = np.exp(2 * _inner(gate))
    return 0.5 * gate * (1 + (e - 1) / (e + 1)) * up


@report(
    GITHUB + "tracel-ai/burn/issues/5373",
    F32,
    softplus,
    inputs=(normal(4, 32), 1.0),
    trigger=(values([20, 50, 100]), 1.0),
)
def softplus_plain_exp(bug, x, beta):
    """The exponential is taken first and overflows once beta * x passes about 88."""
    if not bug:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(beta * x))) / beta
    with np.errstate(over="ignore"):
        return np.log(np.exp(beta * x) + 1) / beta


@report(
    GITHUB + "pytorch/executorch/issues/22323",
    F32,
    gelu_tanh,
    inputs=(normal(4, 32),),
    trigger=(planted(normal(4, 32), (1, 3), -13.24),),
    note="The driver's tanh is the two-exponential form the report supposes, so both signs fail.",
)
def gelu_unclamped_tanh(bug, x):
    """The cubic argument of tanh is not clamped and gives NaN beyond a magnitude of about 13."""
    if not bug:
        return _gelu_tanh(x)
    with np.errstate(over="ignore"):
        up, down = np.exp(_inner(x)), np.exp(-_inner(x))
    return 0.5 * x * (1 + (up - down) / (up + down))


@report(
    GITHUB + "pytorch/pytorch/issues/185770",
    F32,
    gelu,
    inputs=(normal(4, 32),),
    trigger=(planted(normal(2, 3), (0, 1), np.inf),),
    note="Only the symptom is modelled.",
)
def gelu_of_infinity(bug, x):
    """Exact GELU turns positive infinity into NaN."""
    y = x * (0.5 * _erfc(-x / math.sqrt(2))).astype(x.dtype)
    return np.where(np.isposinf(x), np.nan, y) if bug else y
