"""A network as a list of operator calls on NHWC activations, and the layers that make it."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from ..core.dtypes import Array, DType, Shape
from ..core.kernel import Packed
from .weights import Weights

INPUT = "input"
CHANNELS = 3
_NORM_EPSILON = 1e-5  # of timm and torchvision; a weights file does not record it
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Step:
    """One call. A string operand names the buffer that holds an activation."""

    op: str
    operands: tuple[str | Packed | Array | None, ...]
    target: str
    attrs: Callable[[Shape], Mapping[str, Any]]  # of the first operand's shape


@dataclass
class Program:
    """Layers are appended in order; each reads what the one before wrote, unless told otherwise."""

    weights: Weights
    dtype: DType
    biases_before_norms: bool  # whether a convolution that a batch norm follows may have a bias
    steps: list[Step] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=lambda: {INPUT: CHANNELS})  # by buffer

    @property
    def latest(self) -> str:
        return self.steps[-1].target if self.steps else INPUT

    def conv(
        self,
        name: str,
        size: int,
        target: str,
        *,
        norm: str | None = None,
        stride: int = 1,
        source: str | None = None,
        residual: str | None = None,
        relu: bool = True,
        dense: bool = False,
    ) -> None:
        """A convolution with its batch norm folded in. A `dense` one is a fully connected layer."""
        source = source or self.latest
        count = self.channels[residual] if residual else self.filter_count(name, norm)
        kernel, bias = self._folded(name, (count, self.channels[source], size, size), norm, dense)
        attrs = {
            "strides": stride,
            "paddings": 0 if dense else size // 2,
            "activation": "relu" if relu else "identity",
            "data_format": "NHWC",
        }
        operands = (source, Packed(kernel), bias, residual)
        self.steps.append(Step("fused_conv2d", operands, target, lambda _: attrs))
        self.channels[target] = count

    def pool(self, target: str, ksize: int | Callable[[Shape], Shape], **attrs: Any) -> None:
        def for_shape(shape: Shape) -> dict[str, Any]:
            return {
                "ksize": ksize(shape) if callable(ksize) else ksize,
                "data_format": "NHWC",
            } | attrs

        self.channels[target] = self.channels[self.latest]
        self.steps.append(Step("pool2d", (self.latest,), target, for_shape))

    def filter_count(self, name: str, norm: str | None) -> int:
        """The count that most of the layer's tensors agree on, so that errors name the odd one."""
        names = [f"{name}.weight", *(f"{norm}.{part}" for part in _NORM_TENSORS if norm)]
        return statistics.mode((*self.weights.shape(each), 1)[0] for each in names)

    def _folded(
        self, name: str, shape: Shape, norm: str | None, dense: bool
    ) -> tuple[Array, Array]:
        weights, count = self.weights, shape[0]
        is_matrix = dense and len(weights.shape(f"{name}.weight")) != len(shape)
        stored = (count, shape[1] * shape[2] * shape[3]) if is_matrix else shape
        kernel = weights.take(f"{name}.weight", stored).reshape(shape)
        context = f", to go with {name}.weight"
        bias = np.zeros(count, np.float32)
        if norm is None or (self.biases_before_norms and f"{name}.bias" in weights):
            bias = weights.take(f"{name}.bias", (count,), context)
        if norm is not None:
            gain, shift, mean, variance = (
                weights.take(f"{norm}.{part}", (count,), context).astype(np.float64)
                for part in _NORM_TENSORS
            )
            if variance.min() < 0:
                raise ValueError(f"{weights.source}: the tensor {norm}.running_var is negative")
            factor = gain / np.sqrt(variance + _NORM_EPSILON)
            kernel, bias = kernel * factor[:, None, None, None], (bias - mean) * factor + shift
        folded = (
            f" (with {', '.join(f'{norm}.{p}' for p in _NORM_TENSORS)} folded in)" if norm else ""
        )
        self._require_fit(f"{name}.weight{folded}", kernel)
        self._require_fit(f"{name}.bias{folded}", bias)
        return kernel.astype(self.dtype, copy=False), bias.astype(np.float32)

    def _require_fit(self, name: str, tensor: Array) -> None:
        peak, limit = max(tensor.max(), -tensor.min()), float(ml_dtypes.finfo(self.dtype).max)
        if peak > limit:
            raise ValueError(
                f"{self.weights.source}: {name} overflows {self.dtype}: it reaches {peak:.6g}, and"
                f" the limit is {limit:.6g}; load the model in a dtype with more range"
            )
