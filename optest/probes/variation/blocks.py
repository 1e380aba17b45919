"""The scales of a Quantized argument, when its codes change shape."""

from collections.abc import Sequence

import numpy as np

from optest.model.case import Case
from optest.model.quantized import unpacked_shape
from optest.model.rounding import NDArray
from optest_kernels.core.dtypes import Shape

_FEWEST_BLOCKS = 3  # a first, a middle and a last one


def shortest_blocked_axes(case: Case) -> dict[int, int]:
    """By the length of an axis of codes: the least to which it may be cut, for a probe of the
    scales to have several blocks to tell apart."""
    shortest: dict[int, int] = {}
    for codes in case.arguments:
        if scheme := codes.scheme:
            stored = codes.values.shape
            unpacked = unpacked_shape(stored, codes.dtype, scheme.axis, scheme.packed)
            for span, length, count in zip(scheme.spans, stored, unpacked, strict=True):
                least = _FEWEST_BLOCKS * (span or 0) * length // max(count, 1)
                shortest[length] = max(least, shortest.get(length, 0))
    return shortest


def fitted_scales(case: Case, shapes: Sequence[Shape]) -> dict[int, NDArray] | None:
    """By argument: scales and zero points for codes of these shapes, made of the given ones.

    None if the codes would end in a short block where the given ones do not: few kernels take one.
    """
    fitted = {}
    for at, codes in enumerate(case.arguments):
        if (scheme := codes.scheme) is None:
            continue
        old, new = (
            unpacked_shape(shape, codes.dtype, scheme.axis, scheme.packed)
            for shape in (codes.values.shape, shapes[at])
        )
        try:
            before, grid = scheme.grid(old), scheme.grid(new)
        except ValueError:
            return None
        if np.greater(scheme.has_tail(new), scheme.has_tail(old)).any():
            return None
        for position in range(at + 1, at + len(scheme.parts)):
            given = case.inputs[position]
            is_by_block = position == at + 1 or given.shape == case.inputs[at + 1].shape
            if grid == before or not is_by_block or scheme.parts[position - at] == "global_scale":
                continue
            # One scale for all blocks so far may be the kernel's only one, or the first of many.
            if given.ndim != len(grid) and given.ndim + 1 != len(grid):
                return None
            is_flat = given.ndim < len(grid)
            if is_flat and grid[scheme.axis] != 1:
                return None
            shape = grid[: scheme.axis] + grid[scheme.axis + 1 :] if is_flat else grid
            fitted[position] = np.resize(given, shape)
    return fitted
