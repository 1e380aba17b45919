"""Wrong formulas and conventions."""

import numpy as np

from .declare import BF16, F16, F32, I8, I32, fault, gains, integers, normal, qkv, uniform
from .maths import (
    ADAM_EPS,
    BETA1,
    BETA2,
    DECAY,
    EPS,
    LR,
    STEP,
    adam_moments,
    adamw,
    attention,
    capped_attention,
    clip_by_norm,
    gelu,
    gelu_tanh,
    huber,
    layer_norm,
    log_softmax,
    normal_cdf,
    pick,
    quantise,
    rms_norm,
    rotate,
    rotate_pairs,
    scores,
    smoothed_cross_entropy,
    softcap,
)
from .parts import (
    ADAM_DOMAIN,
    ADAM_DRAWS,
    centre,
    lane_sum,
    online_attention,
    pad_to,
    tiles,
    tree_sum,
    wide,
)


@fault("convention", F32, layer_norm, normal(16, 768), gains(768), normal(768))
def layer_norm_with_sample_variance(bug, x, gain, bias):
    centred = centre(x)
    variance = lane_sum(centred * centred) / (767 if bug else 768)
    return centred / np.sqrt(variance + EPS) * gain + bias


@fault("convention", BF16, rms_norm, normal(16, 256), gains(256))
def epsilon_outside_the_root(bug, x, gain):
    square = tree_sum(x * x) / 256
    return x / (np.sqrt(square) + EPS if bug else np.sqrt(square + EPS)) * gain


@fault("convention", F32, gelu, normal(32, 128))
def exact_gelu_by_the_tanh_form(bug, x):
    return gelu_tanh(x) if bug else x * normal_cdf(x)


@fault("convention", BF16, rotate_pairs, normal(4, 24, 32), *(uniform(24, 16, low=-1),) * 2)
def rotary_pairs_taken_as_halves(bug, x, cos, sin):
    if bug:
        return rotate(x, cos, sin)
    partner = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    return x * cos.repeat(2, -1) + partner * sin.repeat(2, -1)


@fault("attribute", F16, attention, *qkv(2, 32, 60))
def attention_scaled_by_the_padded_width(bug, q, k, v):
    logits = pad_to(q, 64) @ pad_to(k, 64).mT * (64 if bug else 60) ** -0.5
    return online_attention(logits, v, 16, F16)


@fault("attribute", BF16, capped_attention, *qkv(2, 32, 32))
def attention_ignores_the_soft_cap(bug, q, k, v):
    logits = scores(q, k)
    return online_attention(logits if bug else softcap(logits), v, 16, BF16)


@fault("convention", F32, smoothed_cross_entropy, normal(24, 500), integers(24, below=500))
def smoothing_spread_over_the_other_classes(bug, x, labels):
    logs = log_softmax(x)
    chosen, total = pick(logs, labels), lane_sum(logs)[:, 0]
    return -0.9 * chosen - 0.1 * ((total - chosen) / 499 if bug else total / 500)


@fault("attribute", F16, huber, uniform(40, 50), uniform(40, 50))
def huber_linear_part_lacks_delta(bug, x, y):
    gap = abs(x - y)
    return np.where(gap <= 2, gap * gap / 2, (1 if bug else 2) * (gap - 1))


@fault("convention", F32, adamw, *ADAM_DRAWS, domain=ADAM_DOMAIN)
def adam_epsilon_before_bias_correction(bug, param, grad, mean, square):
    mean, square = adam_moments(grad, mean, square)
    root = (1 - BETA2**STEP) ** 0.5
    divisor = (np.sqrt(square) + ADAM_EPS) / root if bug else np.sqrt(square) / root + ADAM_EPS
    return param - LR * DECAY * param - LR / (1 - BETA1**STEP) * (mean / divisor), mean, square


@fault("special", F32, clip_by_norm, normal(40, 60))
def clipping_also_scales_small_gradients_up(bug, grad):
    norm = np.sqrt(tree_sum(grad.ravel() ** 2))
    return grad / np.maximum(norm, 1e-6 if bug else 1)


@fault("rounding", F32, quantise, normal(32, 128), out_dtype=I8, nan="unspecified")
def quantise_rounds_ties_away(bug, x):
    scaled = np.clip(x, -8, 127 / 16) * 16
    return (np.trunc(scaled + np.copysign(0.5, scaled)) if bug else np.rint(scaled)).astype(I8)


@fault("range", F16, quantise, normal(32, 128), out_dtype=I8, nan="unspecified")
def quantise_wraps_instead_of_saturating(bug, x):
    codes = np.rint(wide(x) * 16).astype(I32)
    return (codes if bug else np.clip(codes, -128, 127)).astype(I8)


@fault(
    "rounding", I32, lambda x: np.floor(x / 12).astype(I32), integers(40, 50, below=5000, dtype=I32)
)
def floor_division_truncates(bug, x):
    remainder = np.fmod(x, 12)
    quotient = (x - remainder) // 12
    return quotient if bug else quotient - (remainder < 0)


@fault("convention", F32, lambda x: x.argmax(-1), normal(24, 128))
def argmax_ties_go_to_the_lowest_lane(bug, x):
    if not bug:
        block = tiles(x, 32).max(-1).argmax(-1)
        return block * 32 + pick(tiles(x, 32).argmax(-1), block)
    lane = tiles(x, 32).max(-2).argmax(-1)
    return pick(tiles(x, 32).argmax(-2), lane) * 32 + lane
