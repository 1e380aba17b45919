"""Results rounded the wrong way."""

import numpy as np

from ..trial import normal, uniform
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("rounding", BF16, lambda x: x * 1.3, normal(400))
def store_truncates(bug, x):
    return m.chop(x * 1.3, 16) if bug else x * 1.3


@fault("rounding", F32, lambda x: x, normal(500), raw=True, out_dtype=F16)
def cast_drops_bits(bug, x):
    return (m.chop(x, 13) if bug else x).astype(F16)


@fault("rounding", F64, lambda x: x, normal(500), raw=True, out_dtype=F16)
def cast_rounds_twice(bug, x):
    return (x.astype(F32) if bug else x).astype(F16)


@fault("rounding", F32, lambda x: np.clip(x * 20, -128, 127), normal(300), out_dtype=np.int8,
       nan="unspecified")  # fmt: skip
def quantize_rounds_toward_zero(bug, x):
    scaled = np.clip(x * 20, -128, 127)
    return (scaled if bug else np.rint(scaled)).astype(np.int8)


@fault("rounding", BF16, np.sin, normal(2000))
def gradient_store_truncates(bug, dy, x):
    return m.chop(dy * np.cos(x), 16 * bug)


@fault("rounding", F32, lambda x: x, normal(300), raw=True, out_dtype=BF16)
def bfloat16_cast_rounds_halves_up(bug, x):
    nudged = (np.ascontiguousarray(x).view(np.uint32) + 0x8000).view(F32)
    return (np.where(np.isnan(x), x, m.chop(nudged, 16)) if bug else x).astype(BF16)


@fault("rounding", BF16, np.multiply, normal(900), normal(900))
def product_is_truncated_to_bfloat16(bug, a, b):
    return m.chop(a * b, 16) if bug else a * b


@fault("rounding", BF16, np.add, normal(32, 128), normal(32, 128))
def residual_add_rounds_ties_away_from_zero(bug, x, residual):
    total = x + residual
    if bug:
        nudged = (total.view(np.uint32) + 0x8000).view(F32)
        return np.where(np.isfinite(total), m.chop(nudged, 16), total)
    return total


def int8_steps(x):
    return np.clip(x * 16, -127, 127)


@fault("rounding", F32, int8_steps, uniform(8, 64, high=6), out_dtype=np.int8, nan="unspecified")
def quantizer_adds_a_half_and_truncates(bug, x):
    steps = int8_steps(x)
    return (steps + 0.5 if bug else np.rint(steps)).astype(np.int8)


@fault("rounding", F32, lambda x: np.rint(x * 16) / 16, normal(8, 40))
def fake_quantizer_sends_ties_away_from_zero(bug, x):
    steps = x * 16
    nearest = np.rint(steps)
    if bug:
        nearest = np.where(np.abs(steps) % 1 == 0.5, steps + np.copysign(0.5, steps), nearest)
    return nearest / 16


def _polyak(target, online):
    return 0.75 * target + 0.25 * online


@fault("rounding", BF16, _polyak, normal(16, 48), normal(16, 48))
def polyak_average_is_truncated_on_store(bug, target, online):
    return m.chop(_polyak(target, online), 16) if bug else _polyak(target, online)


@fault("rounding", F16, lambda x: x / 128, normal(8, 64, std=30))
def loss_unscaling_flushes_float16_subnormals(bug, scaled):
    plain = scaled / 128
    return np.where(np.abs(plain) < 2.0**-14, 0, plain) if bug else plain
