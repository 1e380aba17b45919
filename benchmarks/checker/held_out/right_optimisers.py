"""Right optimiser steps."""

import math

import numpy as np

from .declare import BF16, F16, F32, POSITIVE, normal, right, uniform
from .maths import (
    ADAM_EPS,
    BETA1,
    BETA2,
    DECAY,
    LR,
    STEP,
    adam_moments,
    adamw,
    clip_by_norm,
    nesterov,
)
from .parts import ADAM_DOMAIN, ADAM_DRAWS, lane_sum


def rmsprop(param, grad, square):
    square = 0.99 * square + 0.01 * grad * grad
    return param - LR * grad / (np.sqrt(square) + ADAM_EPS), square


@right(F32, adamw, *ADAM_DRAWS, domain=ADAM_DOMAIN)
def adamw_by_interpolation(param, grad, mean, square):
    mean = mean + (1 - BETA1) * (grad - mean)
    square = square * BETA2 + (1 - BETA2) * grad * grad
    divisor = np.sqrt(square) / math.sqrt(1 - BETA2**STEP) + ADAM_EPS
    return param * (1 - LR * DECAY) - LR / (1 - BETA1**STEP) * (mean / divisor), mean, square


@right(BF16, adamw, *ADAM_DRAWS, domain=ADAM_DOMAIN)
def adamw_with_bfloat_state(param, grad, mean, square):
    mean, square = adam_moments(grad, mean, square)
    update = mean / (1 - BETA1**STEP) / (np.sqrt(square / (1 - BETA2**STEP)) + ADAM_EPS)
    return param - LR * (update + DECAY * param), mean, square


@right(F16, nesterov, normal(2500), normal(2500, std=0.1), normal(2500, std=0.1))
def nesterov_expanded(param, grad, velocity):
    return param - 1.9 * LR * grad - 0.81 * LR * velocity, 0.9 * velocity + grad


@right(
    F32,
    rmsprop,
    normal(2000),
    normal(2000, std=0.1),
    uniform(2000, high=0.02),
    domain=[None, None, POSITIVE],
)
def rmsprop_by_the_reciprocal(param, grad, square):
    square = square + 0.01 * (grad * grad - square)
    return param - grad * (LR / (np.sqrt(square) + ADAM_EPS)), square


@right(BF16, clip_by_norm, normal(60, 200, std=0.05))
def two_stage_gradient_clipping(grad):
    return grad * (1 / np.maximum(np.sqrt(lane_sum(grad * grad).sum()), 1))
