"""The kernels of registered operators, as functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optest.model.case import Function
from optest.model.trees import as_tuple
from optest_kernels.core import dispatch, registry
from optest_kernels.core.kernel import Kernel, Variant
from optest_kernels.core.op import Op
from optest_kernels.core.place import Place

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

    def __reduce__(self) -> tuple[Any, ...]:
        """A fresh process has what we ship. A user's operator, kernel and place go with this."""
        kernel = registry.find_kernel(self.op, self.variant, backward=self.backward)
        own_op = None if self.op.package else self.op
        own_kernel = None if kernel is None or kernel.planned else kernel
        names = self.op.name, len(self.op.inputs), self.variant, self.backward
        return _registered, (*names, own_op, own_kernel, registry.place(self.variant.place))


def _registered(
    name: str,
    inputs: int,
    variant: Variant,
    backward: bool,
    op: Op | None,
    kernel: Kernel | None,
    place: Place,
) -> Dispatched:
    """To import the module of a function may already have registered some of these."""
    if place.name not in registry.place_names():
        registry.add_place(place)
    if op is not None and name not in (each.name for each in registry.ops()):
        registry.add_op(op)
    op = registry.op(name).with_input_count(inputs)
    if kernel is not None and registry.find_kernel(op, variant, backward=backward) is None:
        registry.add_kernel(name, [variant], kernel, backward=backward)
    return Dispatched(op, variant, backward)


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
