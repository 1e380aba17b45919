"""Defects of real CPU kernels. Each check must fail; `pytest --runxfail` shows how."""

import numpy as np
import pytest

import optest

pytestmark = pytest.mark.xfail(raises=AssertionError, strict=True, reason="a real defect")


def library(name, version):
    module = pytest.importorskip(name)
    if not module.__version__.startswith(version):
        pytest.skip(f"the defect was seen in {name} {version}")
    return module


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_torch_layer_norm_bias_gradient():
    torch = library("torch", "2.13")

    def layer_norm(x, weight, bias):
        return torch.nn.functional.layer_norm(x, (8,), weight, bias)

    inputs = [torch.tensor(normal(*shape)).bfloat16() for shape in [(4096, 8), (8,), (8,)]]
    optest.check_grad(optest.autograd(layer_norm), layer_norm, *inputs, wrt=[2])


def test_torch_half_mse_loss():
    torch = library("torch", "2.13")
    x, y = torch.tensor(normal(2, 1000)).half()
    optest.check(torch.nn.functional.mse_loss, torch.nn.functional.mse_loss, x, y)


def test_paddle_log_softmax():
    paddle = library("paddle", "3.3")

    @optest.numpy_reference
    def reference(x):
        return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)

    optest.check(paddle.nn.functional.log_softmax, reference, paddle.to_tensor(normal(4, 9)))


def test_paddle_softmax():
    paddle = library("paddle", "3.3")

    @optest.numpy_reference
    def reference(x):
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    optest.check(paddle.nn.functional.softmax, reference, paddle.to_tensor(normal(4, 37)))


def test_paddle_max_pool():
    paddle = library("paddle", "3.3")

    @optest.numpy_reference
    def reference(x):
        return x.reshape(1, 1, 3, 2, 3, 2).max(axis=(3, 5))

    x = paddle.to_tensor(normal(1, 1, 6, 6))
    optest.check(lambda x: paddle.nn.functional.max_pool2d(x, 2), reference, x)
