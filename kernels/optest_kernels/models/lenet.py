"""LeNet as Caffe defines it, trained with our forward and backward kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import dispatch, registry
from ..core.dtypes import Array
from ..ops.pool2d.op import max_pool2d_backward, max_pool2d_with_index

_WEIGHT_SHAPES = ((20, 1, 5, 5), (50, 20, 5, 5), (500, 800), (10, 500))
_IMAGE = (1, 28, 28)
_ON_ONEDNN = ("conv2d", "matmul_v2")  # for the lighter operators, its call costs more than it saves

Gradients = dict[int, Array]  # by the identity of the array that each belongs to


class LeNet:
    """Two convolutions, each with a max pool, then two fully connected layers, in float32."""

    def __init__(
        self, rng: np.random.Generator | np.random.RandomState, *, use_mkldnn: bool = False
    ) -> None:
        """Weights are uniform with variance 1 / fan-in, drawn layer by layer; biases are zero."""
        self._use_mkldnn = use_mkldnn
        self._weights = []
        for shape in _WEIGHT_SHAPES:
            bound = math.sqrt(3 / math.prod(shape[1:]))
            self._weights.append(rng.uniform(-bound, bound, shape).astype(np.float32))
        # Activations are NHWC here, while Caffe flattens them channel by channel.
        by_position = self._weights[2].reshape(500, 50, 16).transpose(0, 2, 1)
        self._weights[2] = np.ascontiguousarray(by_position).reshape(500, 800)
        self._biases = [np.zeros(shape[0], np.float32) for shape in _WEIGHT_SHAPES]
        self._velocities = [np.zeros_like(each) for each in (*self._weights, *self._biases)]

    def __call__(self, images: Array) -> Array:
        """Logits for float32 images of shape (batch, 1, 28, 28)."""
        return self._forward(images, _Tape(self._use_mkldnn))

    def train_step(
        self,
        images: Array,
        labels: Array,
        *,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 0.0005,
    ) -> float:
        """One step of Caffe's SGD. Returns the mean loss before the update."""
        from .solver import descend  # here, so that importing the models loads no Numba

        tape = _Tape(self._use_mkldnn)
        logits = self._forward(images, tape)
        losses = tape.call("softmax_with_cross_entropy", logits, np.reshape(labels, (-1, 1)))
        loss = tape.call("mean", losses)
        gradients = tape.gradients()
        for value, velocity in zip((*self._weights, *self._biases), self._velocities, strict=True):
            descend(value, velocity, gradients[id(value)], learning_rate, momentum, weight_decay)
        return float(loss)

    def _forward(self, images: Array, tape: "_Tape") -> Array:
        if np.shape(images)[1:] != _IMAGE:
            raise ValueError(f"LeNet: images have shape {np.shape(images)}, not (batch, 1, 28, 28)")
        x = images.reshape(len(images), 28, 28, 1)
        for weight, bias in zip(self._weights[:2], self._biases[:2], strict=True):
            x = tape.call("conv2d", x, weight, data_format="NHWC")
            # The bias commutes with the maximum, and there is a quarter as much to add it to after.
            x = tape.call("elementwise_add", tape.max_pool(x), bias)
        x = tape.call("matmul_v2", tape.flatten(x), self._weights[2], trans_y=True)
        x = tape.call("relu", tape.call("elementwise_add", x, self._biases[2]))
        x = tape.call("matmul_v2", x, self._weights[3], trans_y=True)
        return tape.call("elementwise_add", x, self._biases[3])


class _Tape:
    """A chain of calls, each of which takes the last one's result as its first input."""

    def __init__(self, use_mkldnn: bool) -> None:
        self._use_mkldnn = use_mkldnn
        self._backward: list[Callable[[Array, Gradients], Array]] = []

    def call(self, name: str, *inputs: Array, **attrs: Any) -> Array:
        op = registry.op(name)
        preferred = ("onednn",) if self._use_mkldnn and name in _ON_ONEDNN else ()
        wrt = None if self._backward else op.inputs[1:]  # the images need no gradient

        def backward(grad_out: Array, gradients: Gradients) -> Array:
            found = dispatch.run(op, inputs, attrs, grad_out, preferred=preferred, wrt=wrt)
            first, *rest = (None, *found) if wrt else found
            gradients.update(zip(map(id, inputs[1:]), rest, strict=False))  # labels have none
            return first

        self._backward.append(backward)
        return dispatch.run(op, inputs, attrs, preferred=preferred)[-1]

    def max_pool(self, x: Array) -> Array:
        out, mask = max_pool2d_with_index(x, ksize=2, strides=2, data_format="NHWC")
        self._backward.append(
            lambda grad_out, _: max_pool2d_backward(
                grad_out, mask, input_size=x.shape[1:3], data_format="NHWC"
            )
        )
        return out

    def flatten(self, x: Array) -> Array:
        self._backward.append(lambda grad_out, _: grad_out.reshape(x.shape))
        return x.reshape(len(x), math.prod(x.shape[1:]))

    def gradients(self) -> Gradients:
        """Of the last result, a scalar, with respect to every parameter."""
        gradients: Gradients = {}
        grad_out = np.ones((), np.float32)
        for backward in reversed(self._backward):
            grad_out = backward(grad_out, gradients)
        return gradients
