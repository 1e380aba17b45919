"""A filter with the forms that kernels have made of it."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from ...core.dtypes import Array
from ...core.kernel import Packed

T = TypeVar("T")


class Weights(NamedTuple):
    array: Array
    layouts: dict[Any, Any]

    @classmethod
    def of(cls, filter: Array) -> "Weights":
        """Only a Packed filter is frozen, so the forms of any other last for one call."""
        return cls(filter.array, filter.layouts) if type(filter) is Packed else cls(filter, {})

    def form(self, key: Hashable, make: Callable[[Array], T]) -> T:
        form: T | None = self.layouts.get(key)
        if form is None:
            form = self.layouts[key] = make(self.array)
        return form
