"""A mismatch, with a bounded sample of its wrong elements to try explanations on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optest.model.verdict import Mismatch
from optest_kernels.core.dtypes import FLOAT64, Array, DType

FEWEST_TO_FIT = 3  # distinct values; one parameter fits any one, and two often by luck
_SAMPLE = 4096  # wrong elements examined; more would not change a verdict
_CHUNK = 2**20  # elements searched at a time, which bounds the memory for their indices
_NEARLY_ALL = 0.95  # an explanation may miss a few elements, such as those at an edge


class Finding(NamedTuple):
    text: str  # what is seen
    cause: str | None = None  # what would produce it, where little else would


@dataclass(frozen=True)
class Evidence:
    dtype: DType
    wrong: Array  # these three are whole, and at least one-dimensional
    all_actual: Array
    all_expected: Array
    index: tuple[Array, ...]  # of the sample, which the float64 vectors below hold
    actual: Array
    expected: Array
    limit: Array
    unwritten: Array

    @classmethod
    def of(cls, mismatch: Mismatch) -> "Evidence":
        wrong, actual, expected = np.atleast_1d(mismatch.wrong, mismatch.actual, mismatch.expected)
        index = np.unravel_index(_sample(wrong), wrong.shape)
        unwritten = False if mismatch.unwritten is None else mismatch.unwritten
        sampled = (
            np.broadcast_to(values, wrong.shape)[index].astype(FLOAT64)
            for values in (actual, expected, mismatch.limit, unwritten)
        )
        return cls(mismatch.dtype, wrong, actual, expected, index, *sampled)

    @property
    def error(self) -> Array:
        return self.actual - self.expected


def nearly_all(holds: Array) -> bool:
    return bool(np.size(holds) and np.mean(holds) >= _NEARLY_ALL)


def distinct(values: Array) -> int:
    return len(np.unique(values))


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _sample(wrong: Array) -> Array:
    """Flat positions of wrong elements, evenly spread."""
    flat = wrong.reshape(-1)
    step = -(-np.count_nonzero(flat) // _SAMPLE)
    starts = range(0, flat.size, _CHUNK)
    return np.concatenate([at + np.flatnonzero(flat[at : at + _CHUNK])[::step] for at in starts])
