"""The two types that kernels add to Numba, and the way to define an operation on them.

A primitive emits its LLVM instructions in place, so Numba compiles no function for it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox
from numba.np.numpy_support import as_dtype, from_dtype

from ...core.dtypes import BOOL, FLOAT32, DType
from . import formats
from .formats import I8, I32, I64, Builder, Value

LANES = 8  # one AVX register of float32; LLVM splits or joins registers on other hardware
NATIVE = 16 if formats.has_features("avx512f") else LANES  # the widest register of float32
WIDE = 32  # several registers in step, which hide latency and share the cost of a short loop
CACHE_LINE = 64  # bytes
_ARRAY_DATA_OFFSET = object.__basicsize__  # an ndarray's data pointer follows the object header


class BufferType(types.Type):  # type: ignore[misc]
    """The address of a dense array: no shape, reference count or write flag to specialise on."""

    def __init__(self, stored: DType, streamed: bool = False) -> None:
        self.stored, self.streamed = stored, streamed
        self.loaded = FLOAT32 if stored in formats.HALVES else stored
        self.element = I8 if stored == BOOL else formats.llvm_type(stored)
        super().__init__(f"{'Stream' if streamed else 'Buffer'}_{stored.name}")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lane: DType, lanes: int = LANES) -> None:
        self.lane, self.lanes = lane, lanes
        super().__init__(f"Vector{lanes}_{lane.name}")


@register_model(BufferType)
class _BufferModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: BufferType) -> None:
        super().__init__(manager, kind, kind.element.as_pointer())


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        # A wide vector is kept in parts, since LLVM packs and unpacks the masks of a long one.
        part = ir.VectorType(formats.llvm_type(kind.lane), NATIVE if _is_wide(kind) else kind.lanes)
        whole = ir.ArrayType(part, WIDE // NATIVE) if _is_wide(kind) else part
        super().__init__(manager, kind, whole)


def _unbox_buffer(kind: BufferType, array: Value, unboxer: Any) -> Any:
    builder = unboxer.builder
    field = builder.gep(builder.bitcast(array, I8.as_pointer()), [I64(_ARRAY_DATA_OFFSET)])
    return NativeValue(builder.load(builder.bitcast(field, kind.element.as_pointer().as_pointer())))


unbox(BufferType)(_unbox_buffer)


class Operand(NamedTuple):
    """An argument of a primitive: its Numba type and its LLVM value."""

    kind: Any
    value: Value

    @property
    def dtype(self) -> DType:
        return dtype_of(self.kind)

    def to(self, builder: Builder, kind: Any) -> Value:
        """The value converted to `kind`; a scalar fills every lane of a vector."""
        value = formats.convert(builder, self.value, self.dtype, dtype_of(kind))
        if isinstance(self.kind, VectorType) or not isinstance(kind, VectorType):
            return value
        blank = ir.Constant(ir.VectorType(value.type, kind.lanes), ir.Undefined)
        first = builder.insert_element(blank, value, I32(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(I32, kind.lanes)(None))


def dtype_of(kind: Any) -> DType:
    """The dtype of a number, of a vector's lanes, of a buffer's loads, or named by `np.int32`."""
    if isinstance(kind, BufferType):
        return kind.loaded
    if isinstance(kind, VectorType):
        return kind.lane
    number = kind.instance_type if isinstance(kind, types.NumberClass) else types.unliteral(kind)
    dtype: DType = np.dtype(as_dtype(number))
    return dtype


def with_dtype(kind: Any, dtype: DType) -> Any:
    """A vector of `dtype` if `kind` is a vector, else a scalar."""
    return VectorType(dtype, kind.lanes) if isinstance(kind, VectorType) else from_dtype(dtype)


def common(*kinds: Any) -> Any:
    """The type of the first vector, which scalars adopt; with no vector, of the first scalar."""
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    if len(vectors) > 1:
        raise TypeError(f"convert {' and '.join(sorted(map(str, vectors)))} to one type first")
    return vectors.pop() if vectors else types.unliteral(kinds[0])


def primitive(
    returns: Callable[..., Any], *, lane_by_lane: bool = True
) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(builder, result type, *operands)` callable from kernels, without those two.

    `returns` maps the arguments' types to the result's. For wide vectors, `emit` is called on each
    part if it works `lane_by_lane`, and otherwise once, on the parts joined.
    """

    def define(emit: Callable[..., Value]) -> Callable[..., Any]:
        implement(emit, [(types.VarArg(types.Any),)], returns, emit, lane_by_lane=lane_by_lane)
        return emit

    return define


def implement(
    function: Any,
    patterns: Sequence[tuple[Any, ...]],
    returns: Callable[..., Any],
    emit: Callable[..., Value],
    *,
    lane_by_lane: bool = True,
) -> None:
    """Give a function or an operator a meaning in kernels, where `returns` gives a type."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            result = None if keywords else returns(*kinds)
            return None if result is None else result(*kinds)

    def lower(context: Any, builder: Builder, signature: Any, values: Sequence[Value]) -> Value:
        operands = list(map(Operand, signature.args, values))
        by_parts = lane_by_lane and _is_wide(signature.return_type)
        result = (_emit_parts if by_parts else _emit_whole)(
            builder, emit, signature.return_type, operands
        )
        return context.get_dummy_value() if result is None else result

    infer_global(function, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def lane_indices(numbers: Iterable[int]) -> Value:
    lanes = list(numbers)
    return ir.VectorType(I32, len(lanes))(lanes)


def split(builder: Builder, vector: Value) -> list[Value]:
    """An LLVM vector in parts of at most NATIVE lanes."""
    lanes = range(vector.type.count)
    parts = (lane_indices(lanes[i : i + NATIVE]) for i in lanes[::NATIVE])
    return [builder.shuffle_vector(vector, vector, part) for part in parts]


def join(builder: Builder, parts: Sequence[Value]) -> Value:
    while len(parts) > 1:
        both = lane_indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return parts[0]


def _is_wide(kind: Any) -> bool:
    return isinstance(kind, VectorType) and kind.lanes == WIDE


def _emit_parts(
    builder: Builder, emit: Callable[..., Value], result: Any, operands: Sequence[Operand]
) -> Value:
    def part(x: Operand, i: int) -> Operand:
        is_split = _is_wide(x.kind)
        return (
            Operand(VectorType(x.dtype, NATIVE), builder.extract_value(x.value, i))
            if is_split
            else x
        )

    narrow = VectorType(result.lane, NATIVE)
    parts = [emit(builder, narrow, *(part(x, i) for x in operands)) for i in range(WIDE // NATIVE)]
    return cgutils.pack_array(builder, parts)


def _emit_whole(
    builder: Builder, emit: Callable[..., Value], result: Any, operands: Sequence[Operand]
) -> Value:
    def whole(x: Operand) -> Operand:
        if not _is_wide(x.kind):
            return x
        return Operand(x.kind, join(builder, cgutils.unpack_tuple(builder, x.value)))

    value = emit(builder, result, *map(whole, operands))
    return cgutils.pack_array(builder, split(builder, value)) if _is_wide(result) else value
