"""A JAX custom_vjp, checked in both directions with 64-bit mode off. Run it with pytest."""

import numpy as np
import pytest

import optest

jax = pytest.importorskip("jax")
jnp = jax.numpy


def reference(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)


@jax.custom_vjp
def rms_norm(x):
    return _forward(x)[0]


def _forward(x):
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + 1e-5)
    return (wide * scale).astype(x.dtype), (wide * scale, scale)


def _backward(saved, grad_out):
    y, scale = saved
    along_y = jnp.mean(grad_out * y, axis=-1, keepdims=True)
    return ((scale * (grad_out - y * along_y)).astype(grad_out.dtype),)


rms_norm.defvjp(_forward, _backward)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rms_norm(dtype):
    x = jnp.asarray(np.random.default_rng(0).standard_normal((8, 50)), dtype)
    optest.check(jax.jit(rms_norm), jax.jit(reference), x)
    optest.check_grad(optest.autograd(jax.jit(rms_norm)), jax.jit(reference), x)
