"""Low-precision codes with scales: how a user describes them, and what they stand for."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optest_kernels.core.dtypes import (
    E8M0,
    FLOAT4,
    FLOAT6S,
    FLOAT8S,
    FLOAT64,
    INT4S,
    DType,
    Shape,
    is_floating,
)
from optest_kernels.core.errors import unknown_name

from .rounding import NDArray, every_value, format_of, round_to, value_range

BYTE: DType = np.dtype(np.uint8)
_E4M3 = FLOAT8S[0]
_ELEMENTS = (*FLOAT8S, *FLOAT6S, FLOAT4, np.dtype(np.int8), BYTE, *INT4S)
# By name: the dtype of a code, the length of a block, and the dtype of a scale.
_FORMATS: dict[str, tuple[DType, int | None, DType | None]] = {
    "mxfp8": (_E4M3, 32, E8M0),
    "mxfp4": (FLOAT4, 32, E8M0),
    "nvfp4": (FLOAT4, 16, _E4M3),
    **{dtype.name: (dtype, None, None) for dtype in _ELEMENTS},
}
_NIBBLE_BITS, _NIBBLE_MASK = 4, 0xF
_WHOLE_AXIS = 0  # as the span of a scale
PARTS = ("codes", "scales", "zero_points", "global_scale")


@dataclass(frozen=True, eq=False)
class Quantized:
    """Data that stands for `(codes - zero_points) * scales * global_scale`.

    The kernel gets the tuple `(codes, scales)`, followed by whichever of the zero points and the
    global scale were given. The reference gets the decoded float64 array.

    Args:
        format: "mxfp8", "mxfp4", "nvfp4", or the name of the codes' dtype, such as "int4".
        block: the codes that share a scale: so many along `axis`, or (rows, columns) of the last
            two axes. Without it, a named format has its own, and other scales broadcast.
        packed: each byte holds two 4-bit codes along `axis`, the first in its low bits.
    """

    codes: Any
    scales: Any
    format: str
    block: int | Sequence[int] | None = None
    axis: int = -1
    zero_points: Any = None
    global_scale: Any = None
    packed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.format, str):
            raise TypeError(f"optest.Quantized: format is a name, not {self.format!r:.80}")
        if self.format not in _FORMATS:
            raise ValueError(f"optest.Quantized: {unknown_name('format', self.format, _FORMATS)}")
        is_pair = isinstance(self.block, tuple | list) and len(self.block) == 2
        lengths: Any = self.block if is_pair else [] if self.block is None else [self.block]
        if not all(_is_integer(length) and length > 0 for length in lengths):
            raise ValueError(
                f"optest.Quantized: block is a positive integer or a pair, not {self.block!r:.80}"
            )
        if not _is_integer(self.axis):
            raise TypeError(f"optest.Quantized: axis is an integer, not {self.axis!r:.80}")
        if self.packed and _FORMATS[self.format][0] not in (FLOAT4, *INT4S):
            raise ValueError(f"optest.Quantized: only 4-bit codes are packed, not {self.format}")

    @staticmethod
    def of(values: Any, scales: Any, format: str, **layout: Any) -> "Quantized":
        """What the reference of a quantiser returns: the values before they are quantised, and
        the scales that its rule gives them. The keywords are those of Quantized."""
        return Unrounded(values, scales, format, **layout)

    def parts(self) -> dict[str, Any]:
        """The arrays, in the order that the kernel has them."""
        given = {name: getattr(self, name) for name in PARTS}
        return {name: x for name, x in given.items() if x is not None or name in PARTS[:2]}

    def holding(self, arrays: Sequence[Any]) -> "Quantized":
        return replace(self, **dict(zip(self.parts(), arrays, strict=True)))


class Unrounded(Quantized):
    """In place of codes, it has the real values that they should stand for."""


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


@dataclass(frozen=True)
class Scheme:
    """How the arrays of one Quantized fit together. Errors are ValueErrors without its name."""

    element: DType  # of one code
    scale_dtype: DType | None  # that the format prescribes
    # By axis: how many codes share a scale. None where there was one code and one scale, which
    # does not show whether further codes would share it.
    spans: tuple[int | None, ...]
    axis: int
    packed: bool
    parts: tuple[str, ...]

    @classmethod
    def of(cls, given: Quantized, shape: Shape, scales: Shape) -> "Scheme":
        """`shape` is that of the codes once they are unpacked."""
        element, usual_block, scale_dtype = _FORMATS[given.format]
        block, rank = given.block or usual_block, len(shape)
        if not -rank <= given.axis < rank or (isinstance(block, Sequence) and rank < 2):
            raise ValueError(f"codes of shape {shape} lack an axis for {given.axis=}, {block=}")
        axis, spans = given.axis % rank, list[int | None]([1] * rank)
        if isinstance(block, Sequence):
            spans[-2:] = block
        elif block:
            spans[axis] = block
        else:
            if len(scales) != rank:  # one for all, or one for each run along the axis
                is_single = math.prod(scales) == 1
                scales = (1,) * rank if is_single else (*scales[:axis], 1, *scales[axis:])
            for at, (count, length) in enumerate(zip(scales, shape, strict=False)):
                spans[at] = 1 if count != 1 else None if length == 1 else _WHOLE_AXIS
        return cls(element, scale_dtype, tuple(spans), axis, given.packed, tuple(given.parts()))

    def grid(self, shape: Shape) -> Shape:
        """How many scales lie along each axis of unpacked codes."""
        pairs = list(zip(self.spans, shape, strict=False))
        if len(shape) != len(self.spans) or any(span is None and n != 1 for span, n in pairs):
            raise ValueError(f"the scales do not show how they would serve codes of shape {shape}")
        return tuple(-(-length // span) if span else 1 for span, length in pairs)

    def has_tail(self, shape: Shape) -> list[bool]:
        """By axis: whether the last block is short."""
        return [bool(span and n % span) for span, n in zip(self.spans, shape, strict=True)]

    def spread(self, by_block: NDArray, shape: Shape, name: str = "scales") -> NDArray:
        """An entry for each block, as an array that broadcasts to the unpacked codes."""
        grid = self.grid(shape)
        if name != "scales" and by_block.size == 1:
            return by_block.reshape(())
        if [n for n in by_block.shape if n != 1] != [n for n in grid if n != 1] or (
            by_block.ndim == len(grid) and by_block.shape != grid
        ):
            raise ValueError(
                f"its {name} have shape {by_block.shape}, but {shape} codes in these blocks need"
                f" {grid}"
            )
        spread = by_block.reshape(grid)
        for axis, span in enumerate(self.spans):
            if span and span > 1:
                spread = spread.repeat(np.diff([*range(0, shape[axis], span), shape[axis]]), axis)
        return spread

    def affine(self, others: Sequence[NDArray], shape: Shape) -> tuple[NDArray, NDArray]:
        """Each code's whole scale and its zero point, from the arrays that follow the codes."""
        named = dict(zip(self.parts[1:], others, strict=True))
        if (overall := named.get("global_scale", np.ones(()))).size != 1:
            raise ValueError(f"its global_scale has shape {overall.shape}, but must be one number")
        scales = self.scales(named["scales"]).astype(FLOAT64) * overall.astype(FLOAT64).item()
        zeros = named.get("zero_points", np.zeros(())).astype(FLOAT64)
        return self.spread(np.asarray(scales), shape), self.spread(zeros, shape, "zero_points")

    def require_fit(self, shape: Shape, others: Sequence[Shape]) -> None:
        """Of the shapes of unpacked codes, and of the arrays that follow them."""
        self.affine([np.ones(each) for each in others], shape)
        if self.packed and shape[self.axis] % 2:
            raise ValueError(f"{shape[self.axis]} codes cannot be packed in pairs")

    def decoded(self, arrays: Sequence[NDArray]) -> NDArray:
        codes = self.codes(arrays[0])
        scales, zero_points = self.affine(arrays[1:], codes.shape)
        values = codes.astype(FLOAT64)
        if "zero_points" in self.parts:
            values -= zero_points
        return np.asarray(np.multiply(values, scales, out=values))

    def encoded(self, values: NDArray, like: Sequence[NDArray]) -> list[NDArray]:
        """Arrays like the given ones that stand for about these values, which are not negative.

        The scales are powers of two, the zero points 0 and the global scale 1.
        """
        peaks, dtype = values, self.scales(like[1]).dtype
        for axis, span in enumerate(self.spans):
            starts = range(0, values.shape[axis], span or values.shape[axis])
            peaks = np.maximum.reduceat(peaks, starts, axis)
        wanted = np.exp2(np.ceil(np.log2(peaks / value_range(self.element)[1])))
        scales = np.clip(wanted, format_of(dtype).smallest, format_of(dtype).largest)
        codes = round_to(values / self.spread(scales, values.shape), self.element)
        rest = zip(self.parts[2:], like[2:], strict=True)
        return [
            self.stored(codes, like[0].dtype),
            round_to(scales, dtype).reshape(like[1].shape).view(like[1].dtype),
            *(np.full_like(x, part == "global_scale") for part, x in rest),
        ]

    def scales(self, stored: NDArray) -> NDArray:
        """As floats. A byte holds the bits of one."""
        if stored.dtype == BYTE:
            return stored.view(self.scale_dtype or E8M0)
        if not is_floating(stored.dtype):
            raise ValueError(f"scales are floats, or their bits in uint8, not {stored.dtype}")
        return stored

    def codes(self, stored: NDArray) -> NDArray:
        """One to an element. Floats that were widened for the reference stay so."""
        if self.packed:
            return self._unpacked(stored)
        if stored.dtype in (self.element, FLOAT64):
            return stored
        if stored.dtype.kind not in "iu" or (is_floating(self.element) and stored.itemsize > 1):
            raise ValueError(f"codes are {self.element}, or held in bytes, not {stored.dtype}")
        if is_floating(self.element):
            stored, (low, high) = stored.view(BYTE), (0, every_value(self.element).size - 1)
        else:
            low, high = map(int, value_range(self.element))
        if stored.size and not low <= stored.min() <= stored.max() <= high:
            raise ValueError(
                f"its codes run from {stored.min()} to {stored.max()}, but those of"
                f" {self.element} from {low} to {high}" + ". Are they packed?" * (high < 2**4)
            )
        return (stored.view if is_floating(self.element) else stored.astype)(self.element)

    def stored(self, codes: NDArray, dtype: DType) -> NDArray:
        """The inverse of `codes`."""
        if not self.packed:
            return np.asarray((codes.view if is_floating(self.element) else codes.astype)(dtype))
        nibbles = np.moveaxis(codes.view(BYTE) & _NIBBLE_MASK, self.axis, -1)
        pairs = np.ascontiguousarray(nibbles[..., ::2] | nibbles[..., 1::2] << _NIBBLE_BITS)
        return np.ascontiguousarray(np.moveaxis(pairs.view(dtype), -1, self.axis))

    def unsigned(self, stored: NDArray) -> NDArray:
        """Stored codes, with their signs dropped."""
        sizes = np.abs(self.codes(stored).astype(FLOAT64))
        return self.stored(round_to(sizes, self.element), stored.dtype)

    def _unpacked(self, stored: NDArray) -> NDArray:
        if stored.dtype.kind not in "iu":
            raise ValueError(f"packed codes are held in integers, not in {stored.dtype}")
        pairs = np.ascontiguousarray(np.moveaxis(stored, self.axis, -1)).view(BYTE)
        nibbles = np.stack([pairs & _NIBBLE_MASK, pairs >> _NIBBLE_BITS], -1)
        nibbles = nibbles.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
        return np.ascontiguousarray(np.moveaxis(nibbles, -1, self.axis)).view(self.element)


def unpacked_shape(shape: Shape, dtype: DType, axis: int, packed: bool) -> Shape:
    per_element = 2 * dtype.itemsize if packed else 1
    return tuple(
        n * per_element if axis in (at, at - len(shape)) else n for at, n in enumerate(shape)
    )
