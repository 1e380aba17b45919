"""torch's CPU tensors as NumPy arrays over the same memory. torch itself is never imported."""

import sys
from typing import Any

import ml_dtypes
import numpy as np


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(tensor: Any) -> np.ndarray[Any, Any]:
    tensor, name = tensor.detach(), str(tensor.dtype).removeprefix("torch.")
    if hasattr(ml_dtypes, name):  # a type that NumPy lacks travels as integers of its size
        integers = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
        return np.asarray(tensor.view(integers).numpy().view(getattr(ml_dtypes, name)))
    return np.asarray(tensor.numpy())


def span(tensor: Any) -> np.ndarray[Any, Any]:
    """All the memory from a tensor's first element to its last, which a kernel is free to use."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return as_array(tensor.detach().as_strided((extent,), (1,)))
