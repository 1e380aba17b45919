"""A varied call, and whether the reference, or an operator's own rules, hold it valid."""

import dataclasses
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from optest.judging.oracle import Arrays, Oracle, is_wide
from optest.model.case import Case, Depth
from optest.model.rounding import NDArray, value_range
from optest.running.runner import Runner
from optest_kernels.core.dtypes import MINIFLOATS, DType, Shape, is_floating

MOST_ELEMENTS = 2**19  # of all inputs of a varied call, and of all its outputs
_HEADROOM = 16  # a floating answer must stay this far below the largest value of its dtype


@dataclass(frozen=True, eq=False)
class Variation:
    case: Case
    situation: str  # how it differs from the given call
    is_declared: bool  # it was declared valid, so a kernel that raises on it is wrong
    answer: Arrays | None = None  # the reference's, which then need not be asked again
    probes: tuple[str, ...] = ()  # to run on it, once it has passed
    name: str | None = None  # the probe to which a fault is put down, if not the one that made it
    # A quick look at a large call. If that finds nothing amiss, the call is not judged.
    # It raises UnsupportedError if the kernel refuses the call.
    screen: Callable[[Runner], bool] | None = None
    # The same call with one change fewer, for each change. They show which ones a fault needs.
    simpler: Callable[[], Iterable["Variation"]] = tuple


Drawn: TypeAlias = tuple[Case, Arrays]  # a valid call, and the reference's answer to it
# It is sent, for each Variation that it yields, whether the kernel took the call.
Variations: TypeAlias = Generator[Variation, bool, None]


def varied(case: Case, depth: Depth = Depth.VARIED, *, positive_grad_out: bool = False) -> Case:
    """The case as one that optest chose, with a grad_out of its own."""
    gradient = case.gradient and dataclasses.replace(
        case.gradient, grad_out=None, positive=positive_grad_out
    )
    return dataclasses.replace(case, depth=depth, gradient=gradient)


def answers(case: Case) -> Arrays | None:
    """The reference's outputs, or None if the call is not valid."""
    if case.is_valid and not case.is_valid(case.inputs, case.scalar_values, True):
        return None
    return Oracle(case).on(case.inputs)


def same(first: Sequence[NDArray] | None, second: Sequence[NDArray] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    return all(
        a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all()  # NaN equals NaN here
        for a, b in zip(first, second, strict=True)
    )


@dataclass(frozen=True)
class OutputRange:
    """What a kernel's results can hold, going by those of the given call."""

    dtypes: tuple[DType, ...]  # by output of the reference
    infinite: tuple[bool, ...]  # whether the given answer has infinities, such as a mask's

    def holds(self, outputs: Arrays | None) -> bool:
        if outputs is None or len(outputs) != len(self.dtypes):
            return False
        for answer, dtype, infinite in zip(outputs, self.dtypes, self.infinite, strict=True):
            low, high = value_range(dtype)
            if is_floating(dtype):
                headroom = 1 if dtype in MINIFLOATS else _HEADROOM  # their whole range is in use
                low, high = low / headroom, high / headroom
            if not answer.size or low <= answer.min() <= answer.max() <= high:
                continue
            fits = (low <= answer) & (answer <= high)
            if not (fits | np.isinf(answer) if infinite and is_wide(answer) else fits).all():
                return False
        return True

    def admits(self, outputs: Arrays | None) -> bool:
        """Whether a call with this answer is worth making: it fits, and is not empty or vast."""
        count = sum(y.size for y in outputs or ())
        return 0 < count <= MOST_ELEMENTS and self.holds(outputs)


def shapes_of(case: Case) -> list[Shape]:
    return [x.shape for x in case.inputs]


def elements(shapes: Sequence[Shape]) -> int:
    return sum(map(math.prod, shapes))
