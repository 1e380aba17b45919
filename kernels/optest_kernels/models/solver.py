"""Caffe's stochastic gradient descent, in one pass over each parameter."""

from ..backends import cpu
from ..backends.cpu import NATIVE, Buffer, fma, load_native, store
from ..core.dtypes import Array


def descend(
    value: Array, velocity: Array, gradient: Array, rate: float, momentum: float, decay: float
) -> None:
    """Update a dense parameter and its velocity in place."""
    rates = float(rate), float(momentum), float(decay)
    _descend.run(value.size, value.size, *rates, gradient, velocity, value)


@cpu.kernel
def _descend(
    start: int,
    stop: int,
    rate: float,
    momentum: float,
    decay: float,
    gradient: Buffer,
    velocity: Buffer,
    value: Buffer,
) -> None:
    for i in range(start, stop, NATIVE):
        old = load_native(value, i, stop - i)
        step = fma(old, decay, load_native(gradient, i, stop - i)) * rate
        step = fma(load_native(velocity, i, stop - i), momentum, step)
        store(velocity, i, step, stop - i)
        store(value, i, old - step, stop - i)
