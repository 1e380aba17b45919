"""The two types that kernels add to Numba, and the way to define an operation on them.

A primitive emits its LLVM instructions in place, so Numba compiles no function for it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox
from numba.np.numpy_support import as_dtype, from_dtype

from ...core.dtypes import BOOL, FLOAT32, DType
from . import formats
from .formats import I8, I32, I64, Builder, Value

LANES = 8  # one AVX register of float32; LLVM splits or joins registers on other hardware
_ARRAY_DATA_OFFSET = object.__basicsize__  # an ndarray's data pointer follows the object header


class BufferType(types.Type):  # type: ignore[misc]
    """The address of a dense array: no shape, reference count or write flag to specialise on."""

    def __init__(self, stored: DType, streamed: bool = False) -> None:
        self.stored, self.streamed = stored, streamed
        self.loaded = FLOAT32 if stored in formats.HALVES else stored
        self.element = I8 if stored == BOOL else formats.llvm_type(stored)
        super().__init__(f"{'Stream' if streamed else 'Buffer'}_{stored.name}")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lane: DType) -> None:
        self.lane = lane
        super().__init__(f"Vector_{lane.name}")


@register_model(BufferType)
class _BufferModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: BufferType) -> None:
        super().__init__(manager, kind, kind.element.as_pointer())


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(formats.llvm_type(kind.lane), LANES))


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
        blank = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
        first = builder.insert_element(blank, value, I32(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, LANES), None))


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
    return VectorType(dtype) if isinstance(kind, VectorType) else from_dtype(dtype)


def common(*kinds: Any) -> Any:
    """The type of the first vector, which scalars adopt; with no vector, of the first scalar."""
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    if len(vectors) > 1:
        raise TypeError(f"convert {' and '.join(sorted(map(str, vectors)))} to one type first")
    return vectors.pop() if vectors else types.unliteral(kinds[0])


def primitive(returns: Callable[..., Any]) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(builder, result type, *operands)` callable from kernels, without those two.

    `returns` maps the arguments' types to the result's.
    """

    def define(emit: Callable[..., Value]) -> Callable[..., Any]:
        implement(emit, [(types.VarArg(types.Any),)], returns, emit)
        return emit

    return define


def implement(
    function: Any,
    patterns: Sequence[tuple[Any, ...]],
    returns: Callable[..., Any],
    emit: Callable[..., Value],
) -> None:
    """Give a function or an operator a meaning in kernels, where `returns` gives a type."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            result = None if keywords else returns(*kinds)
            return None if result is None else result(*kinds)

    def lower(context: Any, builder: Builder, signature: Any, values: Sequence[Value]) -> Value:
        result = emit(builder, signature.return_type, *map(Operand, signature.args, values))
        return context.get_dummy_value() if result is None else result

    infer_global(function, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)
