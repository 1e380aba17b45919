"""Takes a Quantized argument apart for the kernel, and puts it together for the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optest.model import trees
from optest.model.arguments import Argument, Role, decoded_inputs
from optest.model.case import Function
from optest.model.quantized import Quantized, Scheme, Unrounded, unpacked_shape
from optest.model.rounding import NDArray
from optest.running.calling import results_in
from optest_kernels.core.dtypes import FLOAT64


def as_parts(name: str, given: Quantized, arrays: Sequence[Argument]) -> list[Argument]:
    """The arrays of an argument in their roles, once they are known to fit together."""
    if isinstance(given, Unrounded):
        raise TypeError(f"{name}: Quantized.of is for what a reference returns, not for an input")
    codes, scales, *_ = values = [argument.values for argument in arrays]
    try:
        shape = unpacked_shape(codes.shape, codes.dtype, given.axis, given.packed)
        scheme = Scheme.of(given, shape, scales.shape)
        if codes.dtype == FLOAT64:
            raise ValueError(f"codes are {scheme.element}, not float64")
        with np.errstate(all="ignore"):
            scheme.decoded(values)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    others = (replace(argument, role=Role.SCALES) for argument in arrays[1:])
    return [replace(arrays[0], role=Role.CODES, scheme=scheme), *others]


@dataclass(frozen=True)
class Decoding:
    """A reference that takes each Quantized as its parts, or as one array that is decoded already.

    The checker measures the reference by nudging the decoded array, so that neither the coarseness
    of the codes nor the number of parts widens a bound.
    """

    function: Function  # takes the decoded array in place of the codes, and None for the others
    arguments: Sequence[Argument]

    def __call__(self, /, *arrays: NDArray, **scalars: Any) -> Any:
        is_apart = len(arrays) == len(self.arguments)
        decoded = iter(decoded_inputs(self.arguments, arrays) if is_apart else arrays)
        padded = (None if each.role is Role.SCALES else next(decoded) for each in self.arguments)
        return self.function(*padded, **scalars)


@dataclass(frozen=True)
class InParts:
    """A quantiser's reference, with each Quantized result as a tuple like the kernel's."""

    function: Function

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        return in_parts(self.function(*inputs, **keywords))


def in_parts(returned: Any) -> Any:
    def convert(_: trees.Path, leaf: Any) -> Any:
        return tuple(leaf.parts().values()) if isinstance(leaf, Quantized) else leaf

    is_quantized = any(isinstance(x, Quantized) for _, x in results_in(returned))
    return trees.mapped(convert, returned, "a result") if is_quantized else returned


def output_schemes(returned: Any) -> dict[int, Scheme]:
    """Of a reference's results, by the position of the codes among the kernel's."""
    schemes, position = {}, 0
    for _, result in results_in(returned):
        if isinstance(result, Quantized):
            schemes[position] = _output_scheme(result)
        position += len(result.parts()) if isinstance(result, Quantized) else 1
    return schemes


def _output_scheme(result: Quantized) -> Scheme:
    if not isinstance(result, Unrounded):
        raise TypeError(
            "a reference returns Quantized.of(values, scales, format), with the values unrounded:"
            " its own codes would fail a right kernel near every midpoint"
        )
    shape, *others = (tuple(np.shape(part)) for part in result.parts().values())
    try:
        scheme = Scheme.of(result, shape, others[0])
        scheme.require_fit(shape, others)
    except ValueError as error:
        raise ValueError(f"the reference's Quantized.of: {error}") from None
    return scheme


def with_part_names(names: Sequence[str], schemes: Mapping[int, Scheme]) -> tuple[str, ...]:
    parts = {k + n: part for k, scheme in schemes.items() for n, part in enumerate(scheme.parts)}
    return tuple(f"{name} ({parts[k]})" if k in parts else name for k, name in enumerate(names))
