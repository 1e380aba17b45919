"""Registers our own CUDA kernels."""

from collections.abc import Callable, Iterable

from ...core import registry
from ...core.contract import Contract
from ...core.dtypes import FLOATS, DType

# None of them uses atomics, so repeats on one kind of device are equal bit for bit. None
# uses tensor cores either.
_CONTRACT = Contract.of(deterministic=True, accumulator="nearest")


def cuda_kernel(
    *ops: str, dtypes: Iterable[DType] = FLOATS, backward: bool = False
) -> Callable[[registry.F], registry.F]:
    def register(function: registry.F) -> registry.F:
        for op in ops:
            registry.kernel(
                op,
                place="cuda",
                dtypes=dtypes,
                backward=backward,
                contract=_CONTRACT,
                replayable=True,
            )(function)
        return function

    return register
