"""What kernels share: Numba helpers, library bindings and the CUDA launcher."""
