"""Forty model-written pairs after public bug reports, made without sight of the checker.

The draws of a backward kernel are those of its forward function: they leave out `dy`.
"""

from . import indexing, norms, products, reductions, resampling, sequences, windows

PAIRS = [
    *products.PAIRS,
    *windows.PAIRS,
    *resampling.PAIRS,
    *norms.PAIRS,
    *sequences.PAIRS,
    *indexing.PAIRS,
    *reductions.PAIRS,
]
