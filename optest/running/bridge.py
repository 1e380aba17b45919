"""Shows the checker a torch, JAX, CuPy or Paddle function as a function of NumPy arrays."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from optest_kernels.core.place import Place

from .autograd import Autograd, differentiating_library
from .crossing import Crossing, each_array, fetch
from .library import Library, place_of

Function: TypeAlias = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class _NumpyReference:
    function: Function

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)


def numpy_reference(fn: Function) -> Function:
    """Mark a reference that takes NumPy arrays, whichever library the kernel's inputs are from."""
    if not callable(fn):
        raise TypeError(f"optest.numpy_reference takes a function, not {type(fn).__name__}")
    return _NumpyReference(fn)


def numpy_dtype(value: Any) -> Any:
    """The name of a torch or Paddle dtype, or of each in a sequence. Anything else is kept."""
    if isinstance(value, tuple | list):
        return tuple(map(numpy_dtype, value))
    if type(value).__module__.partition(".")[0] in ("torch", "paddle"):
        return str(value).rpartition(".")[2]
    return value


class Bridge:
    """The inputs of one check. Each reaches the kernel in its own library, on its own device."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._given = tuple(inputs)
        self._places = tuple(map(place_of, inputs))
        self.inputs = tuple(
            fetch(place, x) if place else x for place, x in zip(self._places, inputs, strict=True)
        )
        # Results, `out` and grad_out live on the device, though lengths or indices may not.
        pairs = [(place, x) for place, x in zip(self._places, inputs, strict=True) if place]
        self._anchor: Any
        home, self._anchor = min(
            pairs, key=lambda pair: pair[0].name == "cpu", default=(None, None)
        )
        self._home = _detached(home)

    @property
    def place(self) -> str:
        """The name of the place on which the kernel runs."""
        return self._home.name if self._home else "cpu"

    def forward(self, kernel: Function) -> Function:
        return self._kernel(kernel, self._places)

    def backward(self, backward: Function, wrt: Sequence[int]) -> Function:
        if isinstance(backward, Autograd):
            differentiating_library(self._given)  # misuse, to be told apart from a wrong kernel
            backward = dataclasses.replace(backward, wrt=tuple(wrt))
        return self._kernel(backward, (self._home, *self._places))

    def reference(self, reference: Function) -> Function:
        home = self._home
        if home is None or isinstance(reference, _NumpyReference):
            return reference
        mode = home.float64_mode if isinstance(home, Library) else contextlib.nullcontext
        copying = self._on_device(_copying(reference, home, [*map(_detached, self._places)]))

        def in_float64(*inputs: Any) -> Any:
            with mode():
                return copying(*inputs)

        return in_float64

    def _kernel(self, kernel: Function, places: Sequence[Place | None]) -> Function:
        home = self._home
        if home is None:
            return kernel
        if isinstance(home, Library) and not home.mutable:
            return _copying(kernel, home, places)
        return self._on_device(Crossing(kernel, home, places))

    def _on_device(self, function: Function) -> Function:
        """CuPy allocates and launches on the current device, which need not hold the inputs."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            assert self._home is not None
            with self._home.activate([self._anchor]):
                return function(*arguments, **keywords)

        return call


def _detached(place: Place | None) -> Place | None:
    return place.detached() if isinstance(place, Library) else place


def _copying(function: Function, home: Place, places: Sequence[Place | None]) -> Function:
    """`function` on copies, for when nothing but its result matters."""

    def send(place: Place | None, value: Any) -> Any:
        is_array = isinstance(value, np.ndarray | np.generic)
        return place.to_device(np.array(value, order="C")) if place and is_array else value

    def call(*arguments: Any, out: Any = None) -> Any:
        if out is not None:
            raise TypeError("JAX arrays are immutable, so a kernel of them cannot take `out`")
        pairs = zip(places, arguments, strict=True)
        returned = function(*(each_array(partial(send, place), x) for place, x in pairs))
        return each_array(partial(fetch, home), returned)

    return call
