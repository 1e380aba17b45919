"""Translates PTX, what NVIDIA's compiler and Triton make of a kernel, to code for the worker."""
