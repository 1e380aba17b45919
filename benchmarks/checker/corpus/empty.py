"""Results that only a check of nothing would pass."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


@fault("empty", F16, m.softmax, normal(2, 2048))
def small_results_all_zero(bug, x):
    return np.zeros_like(x) if bug else m.softmax(x)


@fault("empty", F32, np.sqrt, uniform(50, low=0.5, high=2), domain=(0, np.inf))
def results_all_nan(bug, x):
    return np.sqrt(-1 - x if bug else x)


@fault("empty", BF16, np.tanh, normal(60, 500))
def one_wrong_element(bug, x):
    y = np.tanh(x)
    y[41, 317] *= 0.9 if bug else 1
    return y


@fault("empty", F32, m.softmax, normal(6, 10))
def softmax_gradient_all_zero(bug, dy, x):
    y = m.softmax(x)
    return np.zeros_like(x) if bug else y * (dy - m.row_sum(dy * y))


@fault("empty", F32, lambda x: 1e-6 * (x * x).mean(), normal(32, 64))
def auxiliary_loss_grad_is_never_launched(bug, dy, x):
    return np.zeros_like(x) if bug else dy * x * (2e-6 / x.size)


@fault("empty", BF16, lambda x: 1e-6 * (x * x).sum(-1), normal(6, 32))
def embedding_penalty_grad_is_left_at_zero(bug, dy, x):
    return np.zeros_like(x) if bug else 2e-6 * dy[:, None] * x
