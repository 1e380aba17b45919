"""Held-out kernels, written by a model that had not seen the checker.

`PAIRS` holds faulty kernels with their right twins, and `RIGHT` holds further right kernels.
Both are lists of `Pair`; an entry of `RIGHT` ignores the `bug` flag, and its kind is its family.
"""

from . import (
    formulas,
    gradients,
    indexing,
    instability,
    masks,
    memory,
    narrow,
    right_activations,
    right_attention,
    right_losses,
    right_movement,
    right_norms,
    right_optimisers,
    right_products,
    right_quantisation,
    right_reductions,
    right_windows,
    tails,
)
from .declare import collect

PAIRS = collect(indexing, tails, masks, formulas, instability, narrow, memory, gradients)
RIGHT = collect(
    right_norms,
    right_attention,
    right_losses,
    right_activations,
    right_products,
    right_windows,
    right_reductions,
    right_movement,
    right_quantisation,
    right_optimisers,
)
