"""What all the experiments of one backward check share."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optest.judging.noise import Precision
from optest.judging.oracle import Arrays, Oracle
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of
from optest_kernels.core.dtypes import DType, Shape


@dataclass(frozen=True)
class Setting:
    case: Case
    oracle: Oracle
    outputs: Arrays  # the reference's, on the given inputs
    wrt: tuple[int, ...]
    live: tuple[bool, ...]  # by output: whether it is floating and checked, and so has a grad_out
    grad_out_dtypes: tuple[DType, ...]  # of the live outputs
    symmetric: frozenset[int] = frozenset()  # inputs that only ever move as symmetric matrices

    @cached_property
    def output_shapes(self) -> tuple[Shape, ...]:
        return tuple(output.shape for output in self.outputs)

    @cached_property
    def positions(self) -> list[int]:
        """Those of `wrt` that have any elements."""
        return [position for position in self.wrt if self.case.inputs[position].size]

    @cached_property
    def precision(self) -> Precision:
        """Any gradient may reuse an intermediate that was stored in the coarsest dtype."""
        inputs = self.case.input_dtypes + list(self.grad_out_dtypes)
        stored = [*(self.case.inputs[i].dtype for i in self.wrt), *self.grad_out_dtypes]
        coarsest = max(stored, key=lambda dtype: format_of(dtype).roundoff)
        return Precision.of(inputs, coarsest, self.case.contract)

    def flat(self, outputs: Arrays) -> NDArray:
        """The outputs joined into one float64 vector, with zeros for those that are not live."""
        if len(outputs) == 1:
            return outputs[0].ravel()
        pairs = zip(outputs, self.live, strict=True)
        return np.concatenate([r.ravel() if live else np.zeros(r.size) for r, live in pairs])

    def reference(self, inputs: Sequence[NDArray], spare: int | None = None) -> NDArray:
        """Flat, and NaN if the reference refuses these inputs. See `Oracle.on` for `spare`."""
        return self.flat(self.oracle.near(inputs, self.outputs, spare))

    def name(self, position: int) -> str:
        return f"gradient of {self.case.input_name(position)}"


def split(flat: NDArray, shapes: Sequence[Shape]) -> list[NDArray]:
    """The outputs that were joined into `flat`."""
    ends = itertools.accumulate(map(math.prod, shapes))
    pairs = zip(shapes, ends, strict=True)
    return [flat[end - math.prod(shape) : end].reshape(shape) for shape, end in pairs]
