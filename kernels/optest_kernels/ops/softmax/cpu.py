"""softmax and softmax_with_cross_entropy on the CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends import cpu
from ...backends.cpu import NATIVE, Buffer, Vector, convert, fma, load_native, splat_native, where
from ...core import registry
from ...core.dtypes import FLOATS, INT64, Array, accumulator
from ...core.kernel import Staged
from .exponential import EXPONENTIALS, Exponential
from .op import CrossEntropyPlan, SoftmaxPlan
from .strips import (
    KEPT_VECTORS,
    Normalizer,
    Strip,
    count_strips,
    measure,
    power,
    read,
    strip_at,
    summed,
    write,
    write_probabilities,
)

_COST = 4  # of a logit, in elements copied: decides when threads repay waking

Sizes = tuple[int, int]  # (length, inner)


@cpu.helper
def _wide(x: Buffer, strip: Strip, k: int) -> Vector:
    return convert(read(x, strip, k, 0.0), np.float64)


@cpu.helper
def _log_total(norm: Normalizer, member: int) -> Any:
    """The logarithm of one row's or column's sum of exp(logit - peak)."""
    return math.log(norm.total[member] / norm.constants.lift)


@cpu.helper
def _grad_of_loss(grad: Buffer, strip: Strip) -> Vector:
    if strip.is_row:
        return splat_native(grad[strip.first], grad)
    return load_native(grad, strip.first, strip.members)


@cpu.kernel
def _softmax(
    start: int, stop: int, sizes: Sizes, powers: Buffer, exp: Exponential, x: Buffer, out: Buffer
) -> None:
    for number in range(start, stop):
        strip = strip_at(number, sizes[0], sizes[1])
        write_probabilities(x, strip, measure(x, out, strip, powers, exp), splat_native(1, x), out)


@cpu.kernel
def _softmax_grad(
    start: int,
    stop: int,
    sizes: Sizes,
    powers: Buffer,
    exp: Exponential,
    x: Buffer,
    grad: Buffer,
    dx: Buffer,
) -> None:
    """dx = p * (grad - sum(p * grad))."""
    for number in range(start, stop):
        strip = strip_at(number, sizes[0], sizes[1])
        norm = measure(x, dx, strip, powers, exp)
        reciprocal = convert(1 / norm.total, x)
        mass = moment = splat_native(0, np.float64)
        for k in range(strip.vectors):
            p = convert(power(x, strip, k, norm) * reciprocal, np.float64)
            mass, moment = mass + p, fma(p, _wide(grad, strip, k), moment)
        # Dividing by the rounded probabilities' own sum cancels an offset common to all of grad.
        # Halves cannot overflow when they are subtracted.
        half_mean = convert(0.5 * summed(strip, moment) / summed(strip, mass), x)
        for k in range(strip.vectors):
            half_excess = fma(read(grad, strip, k, 0.0), 0.5, -half_mean)
            write(dx, strip, k, power(x, strip, k, norm) * (2 * reciprocal) * half_excess)


@cpu.kernel
def _hard_loss(
    start: int,
    stop: int,
    sizes: Sizes,
    powers: Buffer,
    exp: Exponential,
    x: Buffer,
    label: Buffer,
    ignored: int,
    out: Buffer,
    loss: Buffer,
) -> None:
    for number in range(start, stop):
        strip = strip_at(number, sizes[0], sizes[1])
        norm = measure(x, out, strip, powers, exp)
        write_probabilities(x, strip, norm, splat_native(1, x), out)
        for member in range(strip.members):
            chosen, surprise = label[strip.first + member], 0.0
            if chosen != ignored:
                logit = np.float64(x[strip.start + chosen * sizes[1] + member])
                surprise = norm.peak[member] - logit + _log_total(norm, member)
            loss[strip.first + member] = surprise


@cpu.kernel
def _hard_loss_grad(
    start: int,
    stop: int,
    sizes: Sizes,
    powers: Buffer,
    exp: Exponential,
    x: Buffer,
    label: Buffer,
    ignored: int,
    grad: Buffer,
    dx: Buffer,
) -> None:
    """dx = grad * p, then mended: grad * (p - 1) at the label, and 0 where that is ignored."""
    length, inner = sizes
    for number in range(start, stop):
        strip = strip_at(number, length, inner)
        norm = measure(x, dx, strip, powers, exp)
        write_probabilities(x, strip, norm, _grad_of_loss(grad, strip), dx)
        for member in range(strip.members):
            chosen, origin = label[strip.first + member], strip.start + member
            if chosen == ignored:
                for other in range(length):
                    dx[origin + other * inner] = 0
            else:
                at = origin + chosen * inner
                log_p = np.float64(x[at]) - norm.peak[member] - _log_total(norm, member)
                dx[at] = grad[strip.first + member] * math.expm1(log_p)


@cpu.kernel
def _soft_loss(
    start: int,
    stop: int,
    sizes: Sizes,
    powers: Buffer,
    exp: Exponential,
    x: Buffer,
    label: Buffer,
    out: Buffer,
    loss: Buffer,
) -> None:
    """loss = sum(label * (peak - x)) + sum(label) * log(total), leaving out labels of 0."""
    for number in range(start, stop):
        strip = strip_at(number, sizes[0], sizes[1])
        norm = measure(x, out, strip, powers, exp)
        write_probabilities(x, strip, norm, splat_native(1, x), out)
        half_peak = convert(norm.peak, np.float64) * 0.5  # halves cannot differ by too much
        half_gaps = mass = splat_native(0, np.float64)
        for k in range(strip.vectors):
            weight = _wide(label, strip, k)
            half_gaps += where(weight == 0, 0, weight * (half_peak - _wide(x, strip, k) * 0.5))
            mass += weight
        half_gaps, mass = summed(strip, half_gaps), summed(strip, mass)
        for member in range(strip.members):
            spread = mass[member] * _log_total(norm, member) if mass[member] else 0.0
            loss[strip.first + member] = 2 * half_gaps[member] + spread


@cpu.kernel
def _soft_loss_grad(
    start: int,
    stop: int,
    sizes: Sizes,
    powers: Buffer,
    exp: Exponential,
    x: Buffer,
    label: Buffer,
    grad: Buffer,
    dx: Buffer,
) -> None:
    """dx = grad * (p * sum(label) - label)."""
    for number in range(start, stop):
        strip = strip_at(number, sizes[0], sizes[1])
        norm = measure(x, dx, strip, powers, exp)
        mass = splat_native(0, np.float64)
        for k in range(strip.vectors):
            mass += _wide(label, strip, k)
        share, seed = (
            summed(strip, mass) / norm.total,
            convert(_grad_of_loss(grad, strip), np.float64),
        )
        for k in range(strip.vectors):
            excess = convert(power(x, strip, k, norm), np.float64) * share - _wide(label, strip, k)
            write(dx, strip, k, convert(seed * excess, x))


def _settings(plan: SoftmaxPlan) -> tuple[int, int, Sizes, cpu.Scratch, Exponential]:
    """What every kernel here is run with, ahead of its operands."""
    out = plan.outputs[0]
    dtype = accumulator(out.dtype)
    powers = cpu.Scratch(min(plan.length, KEPT_VECTORS) * NATIVE, dtype)
    strips, sizes = count_strips(plan.outer, plan.inner), (plan.length, plan.inner)
    return strips, _COST * out.size, sizes, powers, EXPONENTIALS[dtype]


def _run_loss(
    hard: cpu.kernel[...],
    soft: cpu.kernel[...],
    plan: CrossEntropyPlan,
    x: Array,
    label: Array,
    *rest: Array,
) -> None:
    if plan.soft_label:
        soft.run(*_settings(plan), x, label, *rest)
    else:
        hard.run(*_settings(plan), x, label.astype(INT64, copy=False), plan.ignore_index, *rest)


@registry.kernel("softmax", dtypes=FLOATS)
@Staged
def forward(plan: SoftmaxPlan) -> Callable[..., None]:
    return _softmax.bind(*_settings(plan), *[cpu.Slot(plan.outputs[0].dtype)] * 2)


@registry.kernel("softmax", dtypes=FLOATS, backward=True)
def backward(plan: SoftmaxPlan, grad: Array, x: Array, dx: Array) -> None:
    _softmax_grad.run(*_settings(plan), x, grad, dx)


@registry.kernel("softmax_with_cross_entropy", dtypes=FLOATS)
def loss_forward(plan: CrossEntropyPlan, x: Array, label: Array, out: Array, loss: Array) -> None:
    _run_loss(_hard_loss, _soft_loss, plan, x, label, out, loss)


@registry.kernel("softmax_with_cross_entropy", dtypes=FLOATS, backward=True)
def loss_backward(plan: CrossEntropyPlan, grad: Array, x: Array, label: Array, dx: Array) -> None:
    _run_loss(_hard_loss_grad, _soft_loss_grad, plan, x, label, grad, dx)
