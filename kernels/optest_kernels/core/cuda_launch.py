"""CUDA's launch limits, and the interface of a place that can launch CUDA source."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from . import registry
from .cuda_program import Program
from .cuda_signature import Argument, Signature
from .dtypes import Array
from .place import Place

Dim3: TypeAlias = tuple[int, int, int]
Extent: TypeAlias = int | Sequence[int]

# From the CUDA programming guide's table of limits; the same on every supported generation.
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024  # static and dynamic together, unless the kernel opts in to more


class Launch(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int  # dynamic
    opted_shared_bytes: int = 0  # the kernel's max_dynamic_shared_size_bytes, where it is set

    @classmethod
    def of(cls, kernel: str, grid: Extent, block: Extent, shared: int, opted: int = 0) -> "Launch":
        """Validate a launch as the driver would."""
        launch = cls(
            _dim3(kernel, "grid", grid, MAX_GRID),
            _dim3(kernel, "block", block, MAX_BLOCK),
            operator.index(shared),
            opted,
        )
        if (threads := math.prod(launch.block)) > MAX_THREADS:
            raise ValueError(
                f"{kernel}: block={block!r} has {threads} threads; CUDA allows {MAX_THREADS}"
            )
        limit = opted or MAX_SHARED_BYTES
        if not 0 <= shared <= limit:
            raise ValueError(
                f"{kernel}: {shared} bytes of dynamic shared memory; CUDA allows 0 to {limit}"
                " unless max_dynamic_shared_size_bytes is raised"
            )
        return launch

    @property
    def shared_limit(self) -> int:
        """For static and dynamic shared memory together; opting in adds to the static part."""
        return MAX_SHARED_BYTES + self.opted_shared_bytes


class Function(Protocol):
    """A compiled kernel."""

    @property
    def signature(self) -> Signature: ...

    def __call__(self, launch: Launch, arguments: Sequence[Argument]) -> None: ...


class LaunchingPlace(Place):
    """A GPU, or the emulator."""

    def function(self, program: Program, kernel: str) -> Function:
        """One of `program.kernels`, compiled for the current device on first use."""
        raise NotImplementedError

    def is_array(self, value: object) -> bool:
        """Whether a kernel here can be given a pointer to `value`."""
        return self.owns(value)

    def multiprocessors(self) -> int:
        raise NotImplementedError

    def clear(self, array: Array) -> None:
        """Set every byte of a dense array to zero."""
        raise NotImplementedError


def launching_place(array: Array) -> LaunchingPlace:
    """Where CUDA source runs on `array`: NumPy's arrays in the emulator, CuPy's on the GPU."""
    place = registry.place("cuda_emulated" if isinstance(array, np.ndarray) else "cuda")
    assert isinstance(place, LaunchingPlace), place.missing()
    return place


def _dim3(kernel: str, name: str, extent: Any, limits: Dim3) -> Dim3:
    sizes = extent if isinstance(extent, tuple | list) else (extent,)
    try:
        given = [operator.index(size) for size in sizes]
    except TypeError:
        raise TypeError(f"{kernel}: {name} must hold integers, not {extent!r}") from None
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{kernel}: {name} must have 1 to 3 dimensions, not {extent!r}")
    x, y, z = [*given, 1, 1][:3]
    if not (0 < x <= limits[0] and 0 < y <= limits[1] and 0 < z <= limits[2]):
        raise ValueError(f"{kernel}: {name}={extent!r}; CUDA allows (1, 1, 1) to {limits}")
    return x, y, z
