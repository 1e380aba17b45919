"""What an array library adds to a place, and how an array's library is recognised."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.dtypes import Array, Shape
from optest_kernels.core.place import Place

from .crossing import Crossing

# Module -> its array class. The adapter of each is the module NAME_arrays beside this one.
_ARRAY_CLASSES = {"torch": "Tensor", "jax": "Array", "paddle": "Tensor"}
REQUIRES_GRAD = "requires_grad"  # the last word of an address


class Library(Place):
    """One device as an array library reaches it. It is never registered, and has no kernels."""

    mutable = True
    flavour = ""  # the library's dtype for this place's arrays, where the host has none like it
    requires_grad = False  # as the user's input did

    def detached(self) -> "Library":
        """The same device, for arrays that need no gradient even if the user's input did."""
        return self

    def float64_mode(self) -> AbstractContextManager[Any]:
        """The setting in which the library really computes in float64."""
        return contextlib.nullcontext()

    def as_reference(self, function: Callable[..., Any], widen: bool) -> Callable[..., Any]:
        """`function` of this library's arrays, made safe to call on any values. With `widen` it
        stays in float64 where it casts to float32."""
        return function

    def pull_back(
        self, function: Callable[..., Any], primals: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[Array, ...]:
        """The gradient of each primal. `function` returns one array for each seed."""
        raise NotImplementedError

    def is_floating(self, array: Array) -> bool:
        raise NotImplementedError

    def steps(self, array: Array) -> Shape | None:
        """The array's strides in elements, if the library has strides."""
        return None


def place_of(array: object) -> Place | None:
    """Where an array lives; None for NumPy's, and for what is no array."""
    if isinstance(array, np.ndarray | np.generic | int | float | None):
        return None
    for name, array_class in _ARRAY_CLASSES.items():
        # A library that is not imported yet cannot have made the array.
        if isinstance(array, getattr(sys.modules.get(name), array_class, ())):
            adapter: Place = importlib.import_module(f"{__package__}.{name}_arrays").of(array)
            return adapter
    return registry.place_of(array)


def address_of(place: Place) -> str:
    """Text from which `sent_to` finds the place again, such as "torch cuda"."""
    if not isinstance(place, Library):
        return place.name
    library = type(place).__module__.rpartition(".")[2].removesuffix("_arrays")
    words = library, place.name, place.flavour, REQUIRES_GRAD * place.requires_grad
    return " ".join(filter(None, words))


def sent_to(address: str, array: np.ndarray[Any, Any]) -> Array:
    """`array` in a library and on a kind of device, with its strides where those can be kept."""
    library, _, device = address.partition(" ")
    if library in _ARRAY_CLASSES and device:
        place: Place = importlib.import_module(f"{__package__}.{library}_arrays").named(device)
    else:
        place = registry.place(address)
    received: list[Array] = []
    Crossing(received.append, place)(array)
    return received[0]
