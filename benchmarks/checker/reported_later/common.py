"""Argument checks, draws and memory models that several operators share."""

import numpy as np

GITHUB = "https://github.com/"


def need(condition, message):
    if not condition:
        raise ValueError(message)


def whole(least, *numbers):
    need(
        all(isinstance(n, int | np.integer) and n >= least for n in numbers),
        f"expected integers of at least {least}",
    )


def double(*arrays):
    return tuple(np.asarray(x, np.float64) for x in arrays)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def values(data, dtype=None):
    return lambda _, default: np.array(data, dtype or default)


def planted(draw, index, value):
    def make(rng, dtype):
        x = draw(rng, dtype)
        x[index] = value
        return x

    return make


def flat_read(x, offsets):
    """Unchecked loads from the buffer of `x`. Memory outside it holds zeros."""
    inside = (offsets >= 0) & (offsets < x.size)
    return np.where(inside, x.ravel()[np.where(inside, offsets, 0)], 0)


def as_if_dense(x):
    """What a kernel that ignores strides loads. The gaps of a view hold zeros."""
    if x.flags.c_contiguous:
        return x
    offsets = sum(
        i * (step // x.itemsize)
        for i, step in zip(np.indices(x.shape, sparse=True), x.strides, strict=True)
    )
    inside = (offsets >= 0) & (offsets < x.size)
    memory = np.zeros(x.size, x.dtype)
    memory[offsets[inside]] = x[inside]
    return memory.reshape(x.shape)
