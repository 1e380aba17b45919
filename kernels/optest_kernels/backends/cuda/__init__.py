"""Compiles and launches CUDA source: on a GPU through CuPy, or wherever else a place can."""
