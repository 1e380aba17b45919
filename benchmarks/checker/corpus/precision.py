"""A hidden step in a narrower dtype, or a short approximation."""

import math

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("precision", F32, np.matmul, normal(16, 64), normal(64, 16))
def matmul_in_tf32(bug, a, b):
    return m.chop(a, 13) @ m.chop(b, 13) if bug else a @ b


@fault("precision", F64, lambda x: x * 0.1, normal(100))
def single_constant_in_a_double_kernel(bug, x):
    return x * float(np.float32(0.1) if bug else 0.1)


@fault("precision", F32, m.gelu, normal(200))
def gelu_approximated_by_tanh(bug, x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) if bug else m.gelu(x)


@fault("precision", F32, m.softmax, normal(8, 30))
def output_saved_in_16_bits(bug, dy, x):
    y = m.through(m.softmax(x), F16 if bug else F32)
    return y * (dy - m.row_sum(dy * y))


@fault("precision", BF16, m.standardize, normal(8, 128))
def mean_stored_in_16_bits(bug, x):
    rest = x - m.through(m.row_mean(x), BF16) if bug else m.centred(x)
    return rest / np.sqrt(m.variance(x) + m.EPS)


@fault("precision", F32, lambda x: x**-0.5, uniform(200, low=0.1, high=4), domain=(1e-30, 1e30))
def rsqrt_lacks_a_newton_step(bug, x):
    y = m.chop(x**-0.5, 16)
    for _ in range(1 if bug else 3):
        y = y * (1.5 - 0.5 * x * y * y)
    return y


@fault("precision", F32, np.sin, normal(200))
def sine_reduces_its_angle_in_single(bug, x):
    turn = np.float32(2 * math.pi)
    return np.sin(x - turn * np.rint(x / turn) if bug else x)


@fault("precision", F32, np.matmul, normal(12, 20), normal(20, 9))
def only_the_weight_gradient_uses_tf32(bug, dy, x, weight):
    return dy @ weight.T, m.chop(x, 13 * bug).T @ m.chop(dy, 13 * bug)


@fault("precision", F32, lambda x: x.argmax(-1), normal(16, 40), nan="unspecified")
def argmax_compares_16_bit_keys(bug, x):
    return m.chop(x, 16 * bug).argmax(-1)


@fault("precision", BF16, lambda x: x * np.cos(0.05 * np.arange(600)), normal(2, 600))
def positions_counted_in_16_bits(bug, x):
    return x * np.cos(0.05 * m.through(np.arange(600.0), BF16 if bug else F32))


@fault("precision", F64, np.sqrt, uniform(100, low=0.5, high=4), domain=(0, 1e30))
def double_kernel_calls_sqrtf(bug, x):
    return np.sqrt(m.through(x, F32 if bug else F64))


@fault("precision", F32, m.layer_norm, normal(10, 32), normal(32), normal(32))
def inverse_deviation_saved_in_16_bits(bug, dy, x, gain, bias):
    inverse = 1 / np.sqrt(m.variance(x) + m.EPS)
    drift = m.through(inverse, BF16) / inverse if bug else 1
    return m.standardize_grad(dy * gain, x) * drift, (dy * m.standardize(x)).sum(0), dy.sum(0)


def erfc_gelu(x, root_half=0.5**0.5):
    return x * 0.5 * np.vectorize(math.erfc, otypes=[F64])(-x * root_half).astype(x.dtype)


@fault("precision", F32, erfc_gelu, normal(900))
def gelu_has_four_digits_of_root_half(bug, x):
    return erfc_gelu(x, 0.7071) if bug else erfc_gelu(x)


def rotary(x, position_dtype=None):
    half = x.shape[1] // 2
    positions = m.through(np.arange(len(x), dtype=x.dtype), position_dtype or x.dtype)
    angles = positions[:, None] * (100.0 ** -(np.arange(half) / half)).astype(x.dtype)
    first, second, cos, sin = x[:, :half], x[:, half:], np.cos(angles), np.sin(angles)
    return np.hstack([first * cos - second * sin, second * cos + first * sin])


@fault("precision", BF16, rotary, normal(260, 8))
def rotary_positions_are_cast_to_bfloat16(bug, x):
    return rotary(x, BF16 if bug else None)


def stretch_rows(x, coordinate_dtype=None):
    """Linear interpolation to 100 samples, with aligned corners."""
    last = x.shape[1] - 1
    source = m.through(np.linspace(0, last, 100), coordinate_dtype or np.float64)
    left = np.minimum(source.astype(int), last - 1)
    weight = (source - left).astype(x.dtype)
    return x[:, left] * (1 - weight) + x[:, left + 1] * weight


@fault("precision", F16, stretch_rows, uniform(6, 24))
def resize_computes_source_coordinates_in_half(bug, x):
    return stretch_rows(x, F16 if bug else None)


def rms_norm_grad(dy, x, saved_dtype):
    inverse = m.through(1 / np.sqrt(m.row_mean(x * x) + m.EPS), saved_dtype)
    y = x * inverse
    return (dy - y * m.row_mean(dy * y)) * inverse


@fault("precision", F16, m.rms_norm, normal(16, 96))
def rms_norm_grad_reads_a_scale_saved_in_bfloat16(bug, dy, x):
    return rms_norm_grad(dy, x, BF16 if bug else F32)


def _phases(times):
    return times[:, None] * (1e-4 ** (np.arange(16) / 16)).astype(times.dtype)


@fault("precision", F16, lambda t: np.sin(_phases(t)), uniform(24), domain=(0, 1000))
def diffusion_timestep_phase_held_in_float16(bug, times):
    return np.sin(m.through(_phases(times), F16) if bug else _phases(times))


@fault("precision", F32, lambda x: 10 ** (x / 20), normal(8, 32, std=6), domain=(-120, 120))
def decibel_gain_uses_a_five_digit_constant(bug, decibels):
    return np.exp(decibels * (0.11513 if bug else math.log(10) / 20))


@fault("precision", F16, lambda gate, x: m.gelu(gate) * x, normal(8, 48), normal(8, 48))
def geglu_grad_differentiates_the_tanh_approximation(bug, dy, gate, x):
    if bug:
        root = math.sqrt(2 / math.pi)
        tanh = np.tanh(root * (gate + 0.044715 * gate**3))
        cdf, pdf = (1 + tanh) / 2, (1 - tanh**2) * root * (1 + 0.134145 * gate**2) / 2
    else:
        cdf, pdf = m.normal_cdf(gate), np.exp(-gate * gate / 2) / math.sqrt(2 * math.pi)
    return dy * x * (cdf + gate * pdf), dy * m.gelu(gate)
