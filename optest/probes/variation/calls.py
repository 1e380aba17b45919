"""Asks the reference, or an operator's own rules, whether a call is valid."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optest.judging.oracle import Arrays, Oracle
from optest.model.case import Case, Depth
from optest_kernels.core.dtypes import Shape, is_floating


@dataclass(frozen=True, eq=False)
class Variation:
    case: Case
    situation: str  # how it differs from the given call
    binding: bool  # it was declared valid, so a kernel that raises on it is wrong


def varied(case: Case, *, positive_grad_out: bool = False) -> Case:
    """The case as one that optest chose, with a grad_out of its own."""
    gradient = case.gradient and dataclasses.replace(
        case.gradient, grad_out=None, positive=positive_grad_out
    )
    return dataclasses.replace(case, depth=Depth.VARIED, gradient=gradient)


def answers(case: Case) -> Arrays | None:
    """The reference's outputs, or None if the call is not valid."""
    if case.is_valid and not case.is_valid(case.inputs, case.scalar_values, True):
        return None
    with warnings.catch_warnings(action="ignore"):
        return Oracle(case).on(case.inputs)


def accepts(case: Case, shapes: Sequence[Shape]) -> bool:
    """Whether inputs of these shapes are valid: an operator's rules say, or else the reference."""
    stand_ins = [
        np.broadcast_to(x.dtype.type(is_floating(x.dtype)), shape)  # 1.0, or the index 0
        for x, shape in zip(case.inputs, shapes, strict=True)
    ]
    if case.is_valid:
        return case.is_valid(stand_ins, case.scalar_values, False)
    with warnings.catch_warnings(action="ignore"):
        return Oracle(case).on(stand_ins) is not None


def shapes_of(case: Case) -> list[Shape]:
    return [x.shape for x in case.inputs]


def elements(shapes: Sequence[Shape]) -> int:
    return sum(map(math.prod, shapes))
