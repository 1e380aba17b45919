"""Guesses at what an array means, from its values alone.

They choose inputs and words, and never a bound. A wrapper such as Indices overrides them.
"""

from collections.abc import Callable

import numpy as np

from optest_kernels.core.dtypes import is_floating

from .rounding import NDArray, widen

_FEWEST_ELEMENTS = 4  # in fewer, any pattern may be chance


def is_rising(array: NDArray) -> bool:
    """Integers in order may be offsets, or indices that the kernel needs sorted."""
    return array.ndim == 1 and bool((array[1:] >= array[:-1]).all())


def is_sorted_by_design(array: NDArray) -> bool:
    """Whether new values should be in order too. Equal ones say nothing of order."""
    return is_rising(array) and array.size > 1 and bool(array[0] < array[-1])


def repeats_within_rows(indices: NDArray) -> bool:
    """If no row holds an index twice, the kernel may rely on that. Sentinels do not count."""
    rows = np.sort(np.atleast_1d(indices), -1)
    return bool(((rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] >= 0)).any())


def may_be_positions(array: NDArray) -> bool:
    """Narrow integers, and those with many different negative values, are data."""
    return array.itemsize > 2 and np.unique(array[array < 0]).size <= 1


def may_collide(indices: NDArray) -> bool:
    """Indices that are in order, or all different along some axis, may have to be."""
    axes = [axis for axis, length in enumerate(indices.shape) if length > 1]
    repeats = all((np.diff(np.sort(indices, axis), axis=axis) == 0).any() for axis in axes)
    return repeats and not is_rising(indices.ravel())


def is_integer_data(array: NDArray, *, beside_floats: bool) -> bool:
    """Other integers may be indices, labels or lengths, whose range only the caller knows."""
    return not beside_floats and (bool(array.min() < 0) or array.itemsize <= 2)


def is_mask(array: NDArray) -> bool:
    """A matrix that only switches positions on and off."""
    return array.ndim > 1 and bool(np.isin(widen(array), (0, 1, -np.inf)).all())


def structure_of(array: NDArray) -> str | None:
    """A pattern in floating values that a kernel might rightly rely on, in words."""
    if not is_floating(array.dtype) or array.size < _FEWEST_ELEMENTS:
        return None
    values, width = widen(array), array.shape[-1]
    if values.min() == values.max():
        return None  # a placeholder such as ones, not a structure
    square = values.ndim > 1 and values.shape[-2] == width
    half = width // 2 if width % 2 == 0 else 0
    patterns: dict[str, Callable[[], object]] = {
        "is a mask": lambda: is_mask(array),
        "is symmetric": lambda: square and (values == values.mT).all(),
        "is triangular": lambda: (
            square and not (np.tril(values, -1).any() and np.triu(values, 1).any())
        ),
        "has equal halves": lambda: half and (values[..., :half] == values[..., half:]).all(),
        "has equal pairs": lambda: half and (values[..., ::2] == values[..., 1::2]).all(),
        "is sorted": lambda: width >= _FEWEST_ELEMENTS and (np.diff(values) >= 0).all(),
        "sums to 1": lambda: values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=0.01),
    }
    return next((name for name, holds in patterns.items() if holds()), None)
