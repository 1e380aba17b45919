"""Real CPU kernels of torch, ONNX Runtime and Paddle, as functions of NumPy arrays."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
import torch

from optest_kernels import peers
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, is_floating

from ..trial import Trial, draw_inputs
from .operations import OPERATIONS, Node, Operation

# The dtypes that each library has CPU kernels for.
_DTYPES = {"torch": (FLOAT32, FLOAT16, BFLOAT16), "onnx": (FLOAT32, FLOAT16), "paddle": (FLOAT32,)}


def trials(seed: int) -> Iterator[Trial]:
    """Named library/operation/dtype/direction."""
    for operation in OPERATIONS:
        reference = _torch_forward(operation.torch)
        exact_backward = _torch_backward(operation.torch)
        for library, backward, kernel in _kernels(operation):
            for dtype in _DTYPES[library]:
                direction = "backward" if backward else "forward"
                name = f"{library}/{operation.name}/{dtype}/{direction}"
                inputs = draw_inputs(name, operation.draws, dtype, seed)
                yield Trial(
                    name, kernel, reference, inputs, backward, operation.contract, exact_backward
                )


def _kernels(operation: Operation) -> Iterator[tuple[str, bool, Callable[..., Any]]]:
    yield "torch", False, _torch_forward(operation.torch)
    yield "torch", True, _torch_backward(operation.torch)
    if operation.paddle:
        yield "paddle", False, _paddle_forward(operation.paddle)
        yield "paddle", True, _paddle_backward(operation.paddle)
    if operation.onnx:
        yield "onnx", False, _onnx_forward(operation.onnx)


def _tensor(x: Array) -> Any:
    """Keeps the layout wherever torch can express it."""
    x = np.asarray(x)
    if not x.flags.aligned or any(stride < 0 for stride in x.strides):
        x = x.copy()
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors
        return peers.to_torch(x)


def _torch_forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: peers.to_numpy(function(*map(_tensor, inputs)))


def _torch_backward(function: Callable[..., Any]) -> Callable[..., Any]:
    @torch.enable_grad()  # gradcheck calls this from inside another backward pass
    def backward(grad_out: Array, *inputs: Array) -> tuple[Array, ...]:
        tensors = [_tensor(x).requires_grad_(is_floating(x.dtype)) for x in inputs]
        leaves = [x for x in tensors if x.requires_grad]
        gradients = torch.autograd.grad(function(*tensors), leaves, _tensor(grad_out))
        return tuple(map(peers.to_numpy, gradients))

    return backward


def _paddle_forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: function(*(paddle.to_tensor(np.array(x)) for x in inputs)).numpy()


def _paddle_backward(function: Callable[..., Any]) -> Callable[..., Any]:
    def backward(grad_out: Array, *inputs: Array) -> tuple[Array, ...]:
        tensors = [
            paddle.to_tensor(np.array(x), stop_gradient=not is_floating(x.dtype)) for x in inputs
        ]
        leaves = [x for x in tensors if not x.stop_gradient]
        gradients = paddle.grad(function(*tensors), leaves, paddle.to_tensor(np.array(grad_out)))
        return tuple(gradient.numpy() for gradient in gradients)

    return backward


def _onnx_forward(node: Node) -> Callable[..., Any]:
    @functools.cache
    def session(*specs: Any) -> tuple[list[Array], Callable[[], Array]]:
        feed = [np.zeros(*spec) for spec in specs]
        constants = [np.array(values, np.int64) for values in node.constants]
        return feed, peers.onnx_call(node.op_type, feed, constants=constants, attrs=node.attrs)

    def forward(*inputs: Array) -> Array:
        feed, run = session(*((x.shape, x.dtype) for x in inputs))
        for buffer, x in zip(feed, inputs, strict=True):
            buffer[...] = x
        return run()

    return forward
