"""Shows the checker a torch, JAX, CuPy or Paddle function as a function of NumPy arrays."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from optest.model.case import Function
from optest_kernels.core.place import Place

from .crossing import Crossing, each_array, fetch
from .library import Library, address_of, place_of


@dataclasses.dataclass(frozen=True)
class NumpyReference:
    function: Function

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)


def numpy_reference(fn: Function) -> Function:
    """Mark a reference that takes NumPy arrays, whichever library the kernel's inputs are from."""
    if not callable(fn):
        raise TypeError(f"optest.numpy_reference takes a function, not {type(fn).__name__}")
    return NumpyReference(fn)


def numpy_dtype(value: Any) -> Any:
    """The name of a torch or Paddle dtype, or of each in a sequence. Anything else is kept."""
    if isinstance(value, tuple | list):
        return tuple(map(numpy_dtype, value))
    if type(value).__module__.partition(".")[0] in ("torch", "paddle"):
        return str(value).rpartition(".")[2]
    return value


class Bridge:
    """The arrays of one check. Each reaches the kernel in its own library, on its own device."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.places = tuple(map(place_of, arrays))
        # Results, `out` and grad_out live on the device, though lengths or indices may not.
        pairs = [(place, x) for place, x in zip(self.places, arrays, strict=True) if place]
        self._anchor: Any
        home, self._anchor = min(
            pairs, key=lambda pair: pair[0].name == "cpu", default=(None, None)
        )
        self.home = _detached(home)
        # Beside a float64 input, a reference's cast to float32 is meant to round.
        self._widens = not any(str(getattr(x, "dtype", "")).endswith("float64") for _, x in pairs)

    @property
    def place(self) -> str:
        """The name of the place on which the kernel runs."""
        return self.home.name if self.home else "cpu"

    @property
    def device(self) -> str:
        return address_of(self.home) if self.home else "cpu"

    @property
    def mutable(self) -> bool:
        return not isinstance(self.home, Library) or self.home.mutable

    def forward(self, kernel: Function, written: Collection[int]) -> Function:
        return self._kernel(kernel, self._places_for(written))

    def backward(self, backward: Function, written: Collection[int]) -> Function:
        return self._kernel(backward, (self.home, *self._places_for(written)))

    def _places_for(self, written: Collection[int]) -> list[Place | None]:
        """Our copies are leaves, and torch lets nobody write to a leaf that needs a gradient."""
        return [_detached(x) if at in written else x for at, x in enumerate(self.places)]

    def reference(self, reference: Function) -> Function:
        home = self.home
        if home is None:
            return reference
        if isinstance(home, Library):
            reference = home.as_reference(reference, self._widens)
        mode = home.float64_mode if isinstance(home, Library) else contextlib.nullcontext
        copying = self._on_device(_copying(reference, home, [*map(_detached, self.places)]))

        def in_float64(*inputs: Any, **scalars: Any) -> Any:
            with mode():
                return copying(*inputs, **scalars)

        return in_float64

    def _kernel(self, kernel: Function, places: Sequence[Place | None]) -> Function:
        if self.home is None:
            return kernel
        if not self.mutable:
            return _copying(kernel, self.home, places)
        return self._on_device(Crossing(kernel, self.home, places))

    def _on_device(self, function: Function) -> Function:
        """CuPy allocates and launches on the current device, which need not hold the inputs."""
        home, anchor = self.home, self._anchor
        if home is None or isinstance(home, Library):
            return function

        def call(*arguments: Any, **keywords: Any) -> Any:
            with home.activate([anchor]):
                return function(*arguments, **keywords)

        return call


def _detached(place: Place | None) -> Place | None:
    return place.detached() if isinstance(place, Library) else place


def _copying(function: Function, home: Place, places: Sequence[Place | None]) -> Function:
    """`function` on copies, for when nothing but its result matters."""

    def send(place: Place | None, value: Any) -> Any:
        return place.to_device(np.array(value, order="C")) if place else value

    def call(*arguments: Any, **scalars: Any) -> Any:
        pairs = zip(places, arguments, strict=True)
        sent = (each_array(partial(send, place), x) for place, x in pairs)
        return each_array(partial(fetch, home), function(*sent, **scalars))

    return call
