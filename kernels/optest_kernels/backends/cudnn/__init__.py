"""cuDNN 9 through ctypes. Nothing is loaded until a kernel is asked for."""

from .calls import ONE, ZERO, cudnn_kernel, query_size, run
from .descriptors import Convolution, Filter, Pooling, Tensor, batch_norm_parameters

__all__ = [
    "ONE",
    "ZERO",
    "Convolution",
    "Filter",
    "Pooling",
    "Tensor",
    "batch_norm_parameters",
    "cudnn_kernel",
    "query_size",
    "run",
]
