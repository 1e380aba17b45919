"""Loads and stores. 16-bit floats load as float32, and a store rounds once to the buffer's dtype.

In a kernel, `x[i]` is an element and `x + i` the buffer that starts there. Nothing checks an
index, and a negative one counts backwards from the start.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types

from ...core.dtypes import BOOL
from . import formats
from .formats import BIT, I8, I32, I64, Builder, Value
from .primitives import LANES, BufferType, Operand, VectorType, implement, primitive, with_dtype


@primitive(lambda buffer, *_: VectorType(buffer.loaded))
def load(
    builder: Builder, result: Any, buffer: Operand, index: Operand, count: Operand | None = None
) -> Value:
    """load(x, i[, count]): LANES elements from x[i] on. Lanes from `count` on are 0, and unread."""
    kind = ir.VectorType(buffer.kind.element, LANES)
    address = builder.bitcast(_address(builder, None, buffer, index), kind.as_pointer())
    if count is None:
        return _decode(builder, buffer, builder.load(address, align=1))
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            every = builder.load(address, align=1), builder.block
        with partial:
            name = f"llvm.masked.load.{formats.suffix(kind)}.p0"
            mask = _first_lanes(builder, count)
            some = (
                formats.call(builder, name, kind, address, I32(1), mask, kind(None)),
                builder.block,
            )
    raw = builder.phi(kind)
    raw.add_incoming(*every)
    raw.add_incoming(*some)
    return _decode(builder, buffer, raw)


@primitive(lambda *_: types.none)
def store(
    builder: Builder,
    result: Any,
    buffer: Operand,
    index: Operand,
    vector: Operand,
    count: Operand | None = None,
) -> None:
    """store(out, i, vector[, count]): write LANES elements from out[i] on, or the first `count`."""
    raw = _encode(builder, buffer, vector)
    address = builder.bitcast(_address(builder, None, buffer, index), raw.type.as_pointer())
    if count is None:
        builder.store(raw, address, align=1)
        return
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            builder.store(raw, address, align=1)
        with partial:
            name = f"llvm.masked.store.{formats.suffix(raw.type)}.p0"
            mask = _first_lanes(builder, count)
            formats.call(builder, name, ir.VoidType(), raw, address, I32(1), mask)


@primitive(lambda *_: types.none)
def prefetch(builder: Builder, result: Any, buffer: Operand, index: Operand) -> None:
    """prefetch(x, i): start to fetch the cache line of x[i], which may lie outside the array."""
    address = builder.bitcast(_address(builder, None, buffer, index), I8.as_pointer())
    to_read, keep_in_every_level, is_data = I32(0), I32(3), I32(1)
    formats.call(
        builder, "llvm.prefetch.p0", ir.VoidType(), address, to_read, keep_in_every_level, is_data
    )


def _address(builder: Builder, result: Any, buffer: Operand, index: Operand) -> Value:
    return builder.gep(buffer.value, [index.to(builder, types.int64)])


def _get(builder: Builder, result: Any, buffer: Operand, index: Operand) -> Value:
    return _decode(builder, buffer, builder.load(_address(builder, None, buffer, index)))


def _set(builder: Builder, result: Any, buffer: Operand, index: Operand, number: Operand) -> None:
    builder.store(_encode(builder, buffer, number), _address(builder, None, buffer, index))


def _decode(builder: Builder, buffer: Operand, raw: Value) -> Value:
    if buffer.kind.stored == BOOL:
        return builder.icmp_unsigned("!=", raw, formats.constant(raw, 0))
    return formats.convert(builder, raw, buffer.kind.stored, buffer.kind.loaded)


def _encode(builder: Builder, buffer: Operand, number: Operand) -> Value:
    raw = formats.convert(builder, number.value, number.dtype, buffer.kind.stored)
    return builder.zext(raw, formats.shaped(I8, raw)) if buffer.kind.stored == BOOL else raw


def _is_whole(builder: Builder, count: Operand) -> Value:
    return builder.icmp_signed(">=", count.to(builder, types.int64), I64(LANES))


def _first_lanes(builder: Builder, count: Operand) -> Value:
    lanes = formats.apply(builder, "smax", count.to(builder, types.int64), I64(0))
    bits = builder.sub(builder.shl(I64(1), lanes), I64(1))
    return builder.bitcast(builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(BIT, LANES))


def _indexing(returns: Any) -> Any:
    def typed(buffer: Any, index: Any, *_: Any) -> Any:
        applies = isinstance(buffer, BufferType) and isinstance(index, types.Integer)
        return returns(buffer) if applies else None

    return typed


_INDEXED = (BufferType, types.Integer)
implement(operator.getitem, [_INDEXED], _indexing(lambda x: with_dtype(None, x.loaded)), _get)
implement(operator.setitem, [(*_INDEXED, types.Any)], _indexing(lambda x: types.none), _set)
implement(operator.add, [_INDEXED], _indexing(lambda x: x), _address)
implement(operator.iadd, [_INDEXED], _indexing(lambda x: x), _address)
