"""Image resampling (model-written)."""

import math

import numpy as np

from benchmarks.checker.reported.report import F32, normal, report

from .common import GITHUB, check_images, double, need, whole


def bilinear(x, height, width, align_corners):
    check_images(x)
    whole(height, width)
    x = double(x)
    for size in (height, width):
        side, lines = x.shape[2], []
        for i in range(size):
            if align_corners:
                at = (side - 1) / max(size - 1, 1) * i
            else:
                at = max(side / size * (i + 0.5) - 0.5, 0)
            low = int(at)
            lines.append(
                (1 - (at - low)) * x[:, :, low] + (at - low) * x[:, :, min(low + 1, side - 1)]
            )
        x = np.stack(lines, axis=3)
    return x


@report(
    GITHUB + "pytorch/pytorch/pull/61166",
    F32,
    bilinear,
    inputs=(normal(1, 2, 4, 4), 8, 8, False),
    trigger=(normal(1, 2, 2, 2), 1, 1, False),
    note="The output size is given, not a factor.",
)
def bilinear_single_output_has_no_scale(bug, x, height, width, align_corners):
    """A guard meant for aligned corners zeroes the scale of any output side of one."""
    check_images(x)
    whole(height, width)
    for size in (height, width):
        x = x.swapaxes(2, 3)
        side = x.shape[3]
        if size == 1 and (bug or align_corners):
            scale = 0.0
        else:
            scale = (side - 1) / (size - 1) if align_corners else side / size
        steps = np.arange(size)
        at = scale * steps if align_corners else np.maximum(scale * (steps + 0.5) - 0.5, 0)
        low = at.astype(int)
        x = (1 - (at - low)) * x[..., low] + (at - low) * x[..., np.minimum(low + 1, side - 1)]
    return x


def _scaled_side(side, factor):
    need(math.isfinite(factor) and 1 <= side * factor < 2**31, "an output side that can exist")
    return int(side * factor)


def _keys_weight(distance, a=-0.75):
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, far)


def bicubic(x, factor_h, factor_w):
    check_images(x)
    x = double(x)
    for factor in (factor_h, factor_w):
        side, lines = x.shape[2], []
        for i in range(_scaled_side(side, factor)):
            at = 1 / factor * (i + 0.5) - 0.5
            near = range(math.floor(at) - 1, math.floor(at) + 3)
            terms = [_keys_weight(abs(at - j)) * x[:, :, min(max(j, 0), side - 1)] for j in near]
            lines.append(sum(terms))
        x = np.stack(lines, axis=3)
    return x


@report(
    GITHUB + "flagos-ai/FlagGems/pull/5217",
    F32,
    bicubic,
    inputs=(normal(1, 2, 8, 8), 2.0, 2.0),
    trigger=(normal(1, 2, 3, 3), 1.5, 1.5),
    note="Corners are not aligned, the only affected mode; the factors are always given.",
)
def bicubic_ignores_given_factor(bug, x, factor_h, factor_w):
    """Sampling follows the ratio of the rounded sizes, not the factor that was asked for."""
    check_images(x)
    for factor in (factor_h, factor_w):
        x = x.swapaxes(2, 3)
        side = x.shape[3]
        size = _scaled_side(side, factor)
        at = (side / size if bug else 1 / factor) * (np.arange(size) + 0.5) - 0.5
        taps = np.floor(at).astype(int)[:, None] + np.arange(-1, 3)
        x = (x[..., taps.clip(0, side - 1)] * _keys_weight(abs(at[:, None] - taps))).sum(axis=-1)
    return x


PAIRS = [
    bilinear_single_output_has_no_scale,
    bicubic_ignores_given_factor,
]
