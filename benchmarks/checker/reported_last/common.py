"""Argument checks, and stand-ins for memory that a kernel should not have read."""

import numpy as np

GITHUB = "https://github.com/"


def need(condition, what):
    if not condition:
        raise ValueError(f"expected {what}")


def whole(*values, least=1):
    for value in values:
        need(isinstance(value, int | np.integer) and value >= least, f"an integer from {least}")


def within(index, low, below):
    need(index.dtype.kind in "iu", "integer indices")
    need(((index >= low) & (index < below)).all(), f"indices in [{low}, {below})")


def double(x):
    return np.asarray(x).astype(np.float64)


def ceil_div(a, b):
    return -(-a // b)


def leftovers(size, dtype):
    """What an earlier owner left in an allocation; the same on every call."""
    return np.cos(np.arange(size) * 1.7).astype(dtype)


def storage(x):
    """The memory behind a view, with zeros in the gaps, and each element's offset in it."""
    offsets = np.zeros(x.shape, np.int64)
    for position, stride in zip(np.indices(x.shape, sparse=True), x.strides, strict=True):
        offsets += position * (abs(stride) // x.itemsize)
    memory = np.zeros(offsets.max(initial=0) + x.size + 1, x.dtype)
    memory[offsets] = x
    return memory, offsets


def as_if_dense(x):
    """What a kernel sees of a view when it takes row-major strides for granted."""
    return storage(x)[0][: x.size].reshape(x.shape)


def check_images(x, least=1):
    need(x.ndim == 4 and min(x.shape[2:]) >= least, f"NCHW images with sides from {least}")
