"""relu: signature and shape rule."""

from typing import Unpack

from ...core.declare import gradient_of, operator
from ...core.dispatch import Options
from ...core.dtypes import Array, Spec
from ...core.op import Plan


def _plan(x: Spec) -> Plan:
    return Plan((x,))


@operator(inputs=("X",), outputs=("Out",), plan=_plan, in_place=True)
def relu(x: Array, **options: Unpack[Options]) -> Array:
    """0 where x <= 0, else x, so NaN stays. The gradient is 0 in the same places."""


relu_grad = gradient_of(relu)

__all__ = ["relu", "relu_grad"]
