"""A variant, and the kernel that implements an operator for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .contract import Contract
from .dtypes import Array, DType

_CACHED_PLANS = 1024  # for each staged kernel: many networks' worth of layers


class Variant(NamedTuple):
    """Place x library x dtype."""

    place: str
    library: str
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.place}_{self.library}_{self.dtype.name}"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Kernel:
    """One direction of one operator.

    A planned kernel is called as `function(plan, *inputs, *outputs)`, or backward as
    `function(plan, grad_out, *inputs, *gradients)`. Its arrays are dense, aligned and on its
    place, and no output overlaps an input unless the operator is `in_place`. It is not called
    when every output is empty. To refuse a case it raises UnsupportedError before writing.

    Any other is called as `function(*inputs, **attributes)` with the arrays as the caller laid
    them out, and returns its results, or takes `out` if it requires that parameter.
    """

    function: Callable[..., Any]
    contract: Contract = field(default_factory=Contract)
    missing: Callable[[], str | None] | None = None  # why its library cannot be used here
    planned: bool = True
    replayable: bool = False  # a GPU kernel that queues all its work through cuda_recording
    takes_out: bool = True
    takes_strided: bool = False  # a planned kernel that copes with any strides in its inputs
    takes_packed: bool = False  # gets a Packed input itself, not its array
    skips_gradients: bool = False  # a planned kernel that takes None for a gradient not asked for


class Staged:
    """Makes a planned kernel of `prepare(plan)`, which returns a function of the arrays alone.

    A repeated call goes straight to that function, so work that depends only on the plan is free.
    """

    def __init__(self, prepare: Callable[[Any], Callable[..., None]]) -> None:
        self.prepare = functools.lru_cache(_CACHED_PLANS)(prepare)

    def __call__(self, plan: Any, *arrays: Array) -> None:
        self.prepare(plan)(*arrays)


class Packed:
    """A constant input, frozen so that each library can keep its own layout of it."""

    def __init__(self, array: Array) -> None:
        self.array = array.copy(order="C")
        if isinstance(self.array, np.ndarray):
            self.array.flags.writeable = False
        self.shape, self.dtype = array.shape, array.dtype
        self.layouts: dict[Any, Any] = {}
