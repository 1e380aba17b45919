"""Production kernels for the CPU, oneDNN, CUDA and cuDNN, behind one function per operator."""

from . import ops as _ops
from .core.errors import UnsupportedError

_operators = _ops.public_names()
globals().update(_operators)

__all__ = ["UnsupportedError"]
__all__ += sorted(_operators)
