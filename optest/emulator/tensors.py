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
