"""Small functions, in whatever dtype they are handed, for the checker's own tests."""

import numpy as np

from optest_kernels.core.dtypes import FLOAT32, FLOAT64, is_floating


def normal(*shape, dtype=FLOAT32, seed=0, mean=0.0, std=1.0):
    return np.asarray(np.random.default_rng(seed).normal(mean, std, shape)).astype(dtype)


def stored(function, dtype=None):
    """`function` as a kernel: computed in float32 (float64 for float64), and rounded once."""

    def kernel(*arrays):
        own = next(x.dtype for x in arrays if is_floating(x.dtype))
        wide = FLOAT64 if own == FLOAT64 else FLOAT32
        results = function(*(x.astype(wide) if is_floating(x.dtype) else x for x in arrays))
        if isinstance(results, tuple):
            return tuple(np.asarray(y).astype(dtype or own) for y in results)
        return np.asarray(results).astype(dtype or own)

    return kernel


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax_grad(dy, x):
    y = softmax(x)
    return y * (dy - (dy * y).sum(-1, keepdims=True))


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def layer_norm_grad(dy, x):
    y = layer_norm(x)
    dx = dy - dy.mean(-1, keepdims=True) - y * (dy * y).mean(-1, keepdims=True)
    return dx / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def tanh_grad(dy, x):
    return dy * (1 - np.tanh(x) ** 2)


def matmul_grad(dy, a, b):
    return dy @ b.T, a.T @ dy
