"""What kernels share: Numba helpers, library bindings and the CUDA launcher."""

from . import forks  # noqa: F401  must be imported before a fork to notice it
