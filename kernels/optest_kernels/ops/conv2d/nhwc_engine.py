"""The engine on our own NHWC kernels. NCHW tiles are transposed on their way in and out.

It has gradients for depthwise filters only.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType

import numpy as np

from ...backends.cpu.transposes import transpose
from ...core.dtypes import Array
from . import depthwise, direct
from .epilogue import Epilogue
from .op import CACHED_PLANS, ConvPlan
from .weights import Weights


def scratch_per_pixel(plan: ConvPlan, backward: bool) -> int:
    return 0 if plan.channels_last else plan.inputs_per_pixel + plan.out_channels


def kernel_for(plan: ConvPlan) -> ModuleType | None:
    return next((kernel for kernel in (direct, depthwise) if kernel.suits(plan)), None)


def convolve(plan: ConvPlan, x: Array, weights: Weights, out: Array) -> None:
    kernel = kernel_for(plan)
    assert kernel is not None
    _map(plan, lambda nhwc, a, b: kernel.prepare(nhwc, a.dtype)(a, weights, Epilogue(), b), x, out)


def input_gradient(plan: ConvPlan, dy: Array, weights: Weights, dx: Array) -> None:
    _map(plan, lambda nhwc, a, b: depthwise.input_gradient(nhwc, a, weights, b), dy, dx)


def filter_gradient(plan: ConvPlan, dy: Array, x: Array, dw: Array) -> None:
    depthwise.filter_gradient(_nhwc_plan(plan), _pixels(plan, dy), _pixels(plan, x), dw)


def _map(
    plan: ConvPlan, step: Callable[[ConvPlan, Array, Array], None], source: Array, target: Array
) -> None:
    if plan.channels_last:
        step(plan, source, target)
    else:
        result = _empty_pixels(target)
        step(_nhwc_plan(plan), _pixels(plan, source), result)
        transpose(result, target.reshape(result.mT.shape))


@functools.lru_cache(CACHED_PLANS)
def _nhwc_plan(plan: ConvPlan) -> ConvPlan:
    return dataclasses.replace(plan, channels_last=True)


def _pixels(plan: ConvPlan, images: Array) -> Array:
    if plan.channels_last:
        return images
    pixels = _empty_pixels(images)
    transpose(images.reshape(pixels.mT.shape), pixels)
    return pixels


def _empty_pixels(planes: Array) -> Array:
    batch, channels, height, width = planes.shape
    return np.empty((batch, height * width, channels), planes.dtype)
