"""Repeats a CPU call that has already been validated, in a few microseconds.

Between large kernels the interpreter's caches are cold, and the full path costs 0.1 ms a call.
"""

import functools
import marshal
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import empty, ndarray

from . import registry
from .call import CACHED_CALLS, Call
from .dtypes import Array, DType, Shape
from .execution import check_values, may_overwrite
from .kernel import Kernel, Packed, Staged
from .memory import WORTH_CHECKING

_MARSHAL_VERSION = 2  # later ones encode reference counts, so equal values could differ
_PLAIN_TYPES = (bool, int, float, str, type(None))


@dataclass(frozen=True, slots=True)
class Shortcut:
    function: Callable[..., Any]  # of the operands and the results
    specs: Sequence[tuple[Shape, DType]]
    overwritable: tuple[bool, ...]  # by operand
    checked: Call | None  # if the operands' values must be checked

    def take(self, operands: Sequence[Array], out: Array | None) -> tuple[Array, ...] | None:
        """The results; None if `out` needs the care of the full path."""
        if out is not None:
            if not self.may_write(operands, out):
                return None
            results: tuple[Array, ...] = (out,)
        elif len(self.specs) == 1:  # the comprehension would cost as much as the array
            results = (empty(*self.specs[0]),)
        else:
            results = tuple([empty(*spec) for spec in self.specs])
        if self.checked:
            check_values(self.checked, operands)
        self.function(*operands, *results)
        return results

    def may_write(self, operands: Sequence[Array], out: Array) -> bool:
        for x, overwritable in zip(operands, self.overwritable, strict=True):
            aliased = type(x) is ndarray and np.may_share_memory(x, out)
            if aliased and not (overwritable and x is out):
                return False
        return True


known: dict[Any, Shortcut] = registry.memo()


def key_of(choice: tuple[Hashable, ...], operands: Sequence[Array], out: Any, attrs: Any) -> Any:
    """All that validation and dispatch depend on; None unless every array is NumPy's."""
    try:
        # Exact and quick: it tells True from 1 from 1.0, and 0.0 from -0.0, and takes lists.
        key = (*choice, marshal.dumps(attrs, _MARSHAL_VERSION)) if attrs else choice
    except ValueError:
        return None
    for x in operands if out is None else (*operands, None, out):
        if type(x) is ndarray:
            key += x.shape, x.dtype, x.flags.num
        elif x is None:
            key += (None,)
        elif type(x) is Packed and type(x.array) is ndarray:
            key += x.shape, x.dtype, Packed
        else:
            return None
    return key


def remember(
    key: Any,
    attrs: Mapping[str, Any],
    call: Call,
    kernel: Kernel,
    operands: Sequence[Array],
    results: Sequence[Array],
) -> None:
    """Note how a call ran, if it needed no more than `Shortcut.take` does."""
    arrays = [x for x in (*operands, *results) if type(x) is ndarray]
    if (
        call.plan is not None
        and kernel.planned
        and (kernel.takes_packed or not any(type(x) is Packed for x in operands))
        and all(x.flags.c_contiguous and x.flags.aligned for x in arrays)
        and all(0 < result.nbytes < WORTH_CHECKING for result in results)
        and all(map(_is_plain, attrs.values()))
    ):
        if len(known) >= CACHED_CALLS:
            known.clear()
        function = kernel.function
        known[key] = Shortcut(
            function.prepare(call.plan)
            if isinstance(function, Staged)
            else functools.partial(function, call.plan),
            [(result.shape, result.dtype) for result in results],
            tuple(may_overwrite(call.op, operands, i) for i in range(len(operands))),
            call if call.op.check_values else None,
        )


def _is_plain(value: Any) -> bool:
    """marshal writes NumPy values as bare bytes, which could stand for another dtype's."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN_TYPES
