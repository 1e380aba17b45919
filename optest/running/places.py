"""Lets the checker, which knows only NumPy arrays, call a kernel on any registered place."""

from collections.abc import Callable
from typing import Any

from optest_kernels.core.place import Place

from .crossing import Crossing, overrides


def on_place(place: Place, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of the place's own arrays, as one of NumPy arrays with an optional `out`.

    A place that claims no array type is handed NumPy arrays, which dispatch copies in and out.
    """
    return Crossing(function, place) if overrides(place, "owns") else function
