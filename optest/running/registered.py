"""The kernels of registered operators, as functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optest.model.case import Function
from optest.model.trees import as_tuple
from optest_kernels.core import dispatch
from optest_kernels.core.kernel import Variant
from optest_kernels.core.op import Op

from .calling import Template


@dataclass(frozen=True)
class Dispatched:
    """One variant, called as a user's kernel is, but through the path that a real call takes."""

    op: Op
    variant: Variant
    backward: bool

    def __call__(self, /, *inputs: Any, out: Any = None, **attrs: Any) -> Any:
        grad_out, inputs = (inputs[0], inputs[1:]) if self.backward else (dispatch.FORWARD, inputs)
        place, library, _ = self.variant
        return dispatch.run(self.op, inputs, attrs, grad_out, out=out, place=place, library=library)


@dataclass(frozen=True)
class ChosenGradients:
    """A backward kernel, as a function of flat arrays that returns only some of its gradients."""

    function: Function
    template: Template
    names: Sequence[str]  # of the inputs for which the kernel returns one
    chosen: Sequence[int]  # among those

    def __call__(self, grad_out: Any, /, *arrays: Any, **scalars: Any) -> tuple[Any, ...]:
        inputs, attrs = self.template.filled(arrays, scalars)
        gradients = as_tuple(self.function(grad_out, *inputs, **attrs))
        if len(gradients) != len(self.names):
            raise ValueError(
                f"the backward kernel returned {len(gradients)} gradient(s) for"
                f" {', '.join(self.names)}"
            )
        return tuple(gradients[i] for i in self.chosen)
