"""Runs CUDA source on the CPU, and reports the memory and synchronisation errors in it."""
