"""sum: signature and shape rules."""

from typing import Unpack

from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Spec
from ...core.op import Plan

__all__ = ["sum", "sum_grad"]


def _plan(first: Spec, *others: Spec) -> Plan:
    for position, other in enumerate(others, 1):
        if other != first:
            kind = ValueError if other.dtype == first.dtype else TypeError
            raise kind(
                f"X0 is {first.dtype} of shape {first.shape}, and X{position} is {other.dtype} of"
                f" shape {other.shape}; all inputs must have one dtype and one shape"
            )
    return Plan((first,))


# The first addition reads X0 and X1, and the later inputs are read after `out` is first written.
@operator(inputs=("X0",), outputs=("Out",), plan=_plan, in_place=("X0", "X1"))
def sum(*x: Array, **options: Unpack[Options]) -> Array:
    """x[0] + x[1] + ..., for one or more arrays of one shape and dtype.

    16-bit data is rounded once, at the end. Integers are exact, and wrap on overflow.
    """


sum_grad = gradient_of(sum)
