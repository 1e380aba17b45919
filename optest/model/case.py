"""What a check is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optest.running.buffers import Layout, layout_of
from optest_kernels.core.contract import Contract

from .rounding import NDArray


@dataclass(frozen=True)
class HandSet:
    """A ported test's own tolerance. It replaces the derived bound."""

    atol: float = 0.0
    rtol: float = 0.0
    max_relative_error: float | None = None

    @property
    def relative(self) -> float:
        return max(self.rtol, self.max_relative_error or 0.0)


@dataclass(frozen=True, eq=False)
class Case:
    """A kernel, its reference and the inputs to start from, all on NumPy arrays."""

    kernel: Callable[..., Any]  # (*inputs), (*inputs, out=...) or, backward, (grad_out, *inputs)
    reference: Callable[..., Any] | None  # the forward function; it gets floats as float64
    inputs: tuple[NDArray, ...]
    contract: Contract = field(default_factory=Contract)
    takes_out: bool = False
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    exact: bool = False  # outputs are bit-equal to the reference rounded once
    unchecked_outputs: frozenset[int] = frozenset()
    tolerance: HandSet | None = None
    probed: bool = True  # False: the given inputs only, in as few calls as is sound
    as_probe: bool = False  # judge the given inputs as leniently as a probe's
    positive_grad_out: bool = False  # so that the sums of a backward kernel have one sign
    require_finite: bool = False  # a reference that is not finite on finite inputs is misuse
    layouts: tuple[Layout, ...] = ()  # in which the inputs were given, and the kernel gets them

    def __post_init__(self) -> None:
        # The checker indexes its own copies flatly, so those are in C order.
        object.__setattr__(self, "layouts", self.layouts or tuple(map(layout_of, self.inputs)))
        object.__setattr__(self, "inputs", tuple(np.asarray(x, order="C") for x in self.inputs))

    def input_name(self, position: int) -> str:
        return self.input_names[position] if self.input_names else f"input {position}"

    def output_name(self, position: int, count: int) -> str:
        if self.output_names:
            return self.output_names[position]
        return "output" if count == 1 else f"output {position}"
