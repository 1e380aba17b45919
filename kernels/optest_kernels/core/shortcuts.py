"""Repeats a CPU call that has already been validated, in a few microseconds.

Between large kernels the interpreter's caches are cold, and the full path costs 0.1 ms a call.
"""

import marshal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import registry
from .call import CACHED_CALLS, Call
from .dtypes import Array, Spec
from .execution import may_overwrite
from .kernel import Kernel, Packed
from .memory import WORTH_CHECKING
from .op import Plan

_MARSHAL_VERSION = 2  # later ones encode reference counts, so equal values could differ
_PLAIN_TYPES = (bool, int, float, str, type(None))


class Shortcut(NamedTuple):
    function: Callable[..., Any]
    plan: Plan
    specs: Sequence[Spec]
    overwritable: tuple[bool, ...]  # by operand

    def take(self, operands: Sequence[Array], out: Array | None) -> tuple[Array, ...] | None:
        """The results; None if `out` needs the care of the full path."""
        if out is None:
            results = tuple([np.empty(shape, dtype) for shape, dtype in self.specs])
        else:
            if not out.flags.writeable:
                return None
            for x, overwritable in zip(operands, self.overwritable, strict=True):
                aliased = type(x) is np.ndarray and np.may_share_memory(x, out)
                if aliased and not (overwritable and x is out):
                    return None
            results = (out,)
        self.function(self.plan, *operands, *results)
        return results


known: dict[Any, Shortcut] = registry.memo()


def key_of(choice: Any, operands: Sequence[Array], out: Any, attrs: Any) -> Any:
    """All that validation and dispatch depend on; None unless every array is dense NumPy."""
    try:
        # Exact and quick: it tells True from 1 from 1.0, and 0.0 from -0.0, and takes lists.
        parts: list[Any] = [marshal.dumps((choice, attrs), _MARSHAL_VERSION)]
    except ValueError:
        return None
    for x in (*operands, out):
        if type(x) is np.ndarray:
            flags = x.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            parts += x.shape, x.dtype
        elif x is None:
            parts.append(None)
        elif type(x) is Packed and type(x.array) is np.ndarray:
            parts += Packed, x.shape, x.dtype
        else:
            return None
    return tuple(parts)


def remember(
    key: Any,
    attrs: Mapping[str, Any],
    call: Call,
    kernel: Kernel,
    operands: Sequence[Array],
    results: Sequence[Array],
) -> None:
    """Note how a call ran, if it needed no more than `Shortcut.take` does."""
    if (
        call.plan is not None
        and kernel.planned
        and call.op.check_values is None
        and (kernel.takes_packed or not any(type(x) is Packed for x in operands))
        and all(0 < result.nbytes < WORTH_CHECKING for result in results)
        and all(map(_is_plain, attrs.values()))
    ):
        if len(known) >= CACHED_CALLS:
            known.clear()
        specs = [Spec(result.shape, result.dtype) for result in results]
        overwritable = tuple(may_overwrite(call.op, operands, i) for i in range(len(operands)))
        known[key] = Shortcut(kernel.function, call.plan, specs, overwritable)


def _is_plain(value: Any) -> bool:
    """marshal writes NumPy values as bare bytes, which could stand for another dtype's."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN_TYPES
