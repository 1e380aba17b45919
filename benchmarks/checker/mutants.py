"""Small mechanical faults, applied to a real kernel's first result."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from optest_kernels.core.dtypes import FLOAT32, FLOAT64, Array

from .trial import Trial, arguments, as_tuple


def _scaled(y: Array, excess: float | None = None) -> Array:
    four_roundoffs = 2 * float(ml_dtypes.finfo(y.dtype).eps)
    return (y.astype(FLOAT64) * (1 + (excess or four_roundoffs))).astype(y.dtype)


def _last_zeroed(y: Array) -> Array:
    y = y.copy()
    y.flat[-1] = 0
    return y


def _bits_lost(y: Array, bits: int = 4) -> Array:
    return (y.view(f"u{y.itemsize}") >> bits << bits).view(y.dtype)


MUTATIONS = {"times 1+4u": _scaled, "last zeroed": _last_zeroed, "4 bits lost": _bits_lost}
# Correct float32 kernels differ from one another by more than 4u, so float32 also gets errors of
# the size that a hidden 16-bit or TF32 step leaves.
COARSE_MUTATIONS = {
    "times 1+1e-4": partial(_scaled, excess=1e-4),
    "13 bits lost": partial(_bits_lost, bits=13),
}


def mutants(trial: Trial, seed: int) -> Iterator[tuple[str, Trial]]:
    """Each mutation that changes the result on the trial's own inputs, with its name."""
    first = np.asarray(as_tuple(trial.kernel(*arguments(trial, seed)))[0])
    mutations = MUTATIONS | (COARSE_MUTATIONS if first.dtype == FLOAT32 else {})
    for name, mutate in mutations.items():
        if not np.array_equal(mutate(first), first):
            kernel = _mutated(trial.kernel, mutate)
            yield name, dataclasses.replace(trial, name=f"{trial.name} {name}", kernel=kernel)


def _mutated(kernel: Callable[..., Any], mutate: Callable[[Array], Array]) -> Callable[..., Any]:
    def mutant(*inputs: Array) -> Any:
        first, *rest = as_tuple(kernel(*inputs))
        with np.errstate(all="ignore"):
            changed = np.asarray(mutate(np.asarray(first)))
        return (changed, *rest) if rest else changed

    return mutant
