"""Turns a torch or JAX function into the `backward` that check_grad takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from optest_kernels.core.dtypes import Array

from .library import Library, place_of


@dataclass(frozen=True)
class Autograd:
    function: Callable[..., Any]
    wrt: Sequence[int] | None = None  # check_grad fills it in; None means the floating inputs
    written: Sequence[int] = ()  # inputs that the function changes, which a leaf must not be

    def __call__(self, grad_out: Any, /, *inputs: Any, **keywords: Any) -> Any:
        library = differentiating_library(inputs)
        floating = [i for i, x in enumerate(inputs) if library.owns(x) and library.is_floating(x)]
        wrt = floating if self.wrt is None else self.wrt
        given = grad_out if isinstance(grad_out, tuple | list) else (grad_out,)
        seeds = [seed for seed in given if seed is not None and library.is_floating(seed)]

        def floating_outputs(*primals: Array) -> tuple[Array, ...]:
            arguments = dict(enumerate(inputs)) | dict(zip(wrt, primals, strict=True))
            arguments |= {i: arguments[i].clone() for i in self.written if i in wrt}
            returned = self.function(*arguments.values(), **keywords)
            outputs = returned if isinstance(returned, tuple | list) else (returned,)
            outputs = tuple(y for y in outputs if library.is_floating(y))
            shapes, expected = ([tuple(y.shape) for y in each] for each in (outputs, seeds))
            if shapes != expected:
                raise ValueError(
                    f"optest.autograd: the function's floating outputs have shapes {shapes},"
                    f" but grad_out, which follows the reference, has {expected}"
                )
            return outputs

        gradients = library.pull_back(floating_outputs, [inputs[i] for i in wrt], seeds)
        return gradients[0] if len(gradients) == 1 else gradients


def autograd(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The `backward(grad_out, *inputs)` that torch's or JAX's differentiation of `fn` gives."""
    if not callable(fn):
        raise TypeError(f"optest.autograd takes a function, not {type(fn).__name__}")
    return Autograd(fn)


def differentiating_library(inputs: Sequence[Any]) -> Library:
    for place in map(place_of, inputs):
        if isinstance(place, Library):
            return place
    kinds = ", ".join(f"{type(x).__module__}.{type(x).__name__}" for x in inputs)
    raise TypeError(f"optest.autograd needs torch, JAX or Paddle inputs, but got {kinds or 'none'}")
