"""Right activation kernels."""

import math

import numpy as np

from .declare import BF16, F16, F32, normal, right, uniform
from .maths import (
    GELU_CUBIC,
    GELU_SCALE,
    gelu,
    gelu_tanh,
    hardswish,
    normal_cdf,
    sigmoid,
    silu,
    softcap,
    softplus,
    swiglu,
)
from .parts import through


@right(F16, gelu, normal(32, 200, std=2))
def gelu_by_erf(x):
    return 0.5 * x * (1 + np.vectorize(math.erf, otypes=[x.dtype])(x * math.sqrt(0.5)))


@right(F32, gelu_tanh, normal(32, 200, std=2))
def gelu_by_tanh(x):
    return 0.5 * x * (1 + np.tanh(GELU_SCALE * x * (1 + GELU_CUBIC * x * x)))


@right(BF16, lambda x: swiglu(*np.split(x, 2, -1)), normal(24, 512))
def silu_and_multiply(x):
    return through(silu(x[:, :256]), BF16) * x[:, 256:]


@right(F32, softplus, normal(32, 128, std=5))
def softplus_with_a_threshold(x):
    return np.where(x > 20, x, np.log1p(np.exp(np.minimum(x, 20))))


@right(F16, hardswish, normal(4, 16, 64, std=3), compute_dtype=F16)
def hardswish_in_half(x):
    return x * through(np.clip(through(x + 3, F16), 0, 6) / 6, F16)


@right(BF16, softcap, normal(16, 400, std=20))
def soft_cap_by_expm1(x):
    drop = np.expm1(abs(x) * (-1 / 15))
    return np.copysign(-30 * drop / (drop + 2), x)


@right(F32, gelu, normal(24, 64, std=2))
def gelu_grad(dy, x):
    return dy * (normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


@right(BF16, swiglu, normal(24, 96), normal(24, 96))
def swiglu_grad(dy, gate, up):
    opening = sigmoid(gate)
    active = gate * opening
    return dy * up * (active * (1 - opening) + opening), dy * through(active, BF16)


@right(F32, np.tanh, normal(24, 80))
def tanh_grad(dy, x):
    small = np.exp(-2 * abs(x))
    return dy * (4 * small / (1 + small) ** 2)


@right(F16, lambda x, slope: np.where(x > 0, x, x * slope), normal(64, 32), uniform(32, high=0.3))
def prelu_grad(dy, x, slope):
    return np.where(x > 0, dy, dy * slope), (dy * np.minimum(x, 0)).sum(0)
