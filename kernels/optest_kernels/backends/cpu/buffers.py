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

_STREAM_ALIGNMENT = 16  # bytes: what a store that bypasses the caches needs, and NumPy gives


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
        _store_whole(builder, buffer, raw, address)
        return
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            _store_whole(builder, buffer, raw, address)
        with partial:
            name = f"llvm.masked.store.{formats.suffix(raw.type)}.p0"
            mask = _first_lanes(builder, count)
            formats.call(builder, name, ir.VoidType(), raw, address, I32(1), mask)


@primitive(lambda buffer, _: VectorType(buffer.loaded))
def gather(builder: Builder, result: Any, buffer: Operand, indices: Operand) -> Value:
    """gather(x, indices): the element at each lane's index."""
    raw = ir.Constant(ir.VectorType(buffer.kind.element, LANES), ir.Undefined)
    for lane in map(I32, range(LANES)):
        address = builder.gep(buffer.value, [builder.extract_element(indices.value, lane)])
        raw = builder.insert_element(raw, builder.load(address), lane)
    return _decode(builder, buffer, raw)


@primitive(lambda *_: types.none)
def scatter(builder: Builder, result: Any, buffer: Operand, step: Operand, vector: Operand) -> None:
    """scatter(out, step, vector): write the lanes to out[0], out[step] and so on."""
    raw, stride = _encode(builder, buffer, vector), step.to(builder, types.int64)
    for lane in range(LANES):
        address = builder.gep(buffer.value, [builder.mul(stride, I64(lane))])
        builder.store(builder.extract_element(raw, I32(lane)), address)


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


def _store_whole(builder: Builder, buffer: Operand, raw: Value, address: Value) -> None:
    if not buffer.kind.streamed or LANES * buffer.kind.stored.itemsize < _STREAM_ALIGNMENT:
        builder.store(raw, address, align=1)
        return
    excess = builder.and_(builder.ptrtoint(address, I64), I64(_STREAM_ALIGNMENT - 1))
    with builder.if_else(builder.icmp_unsigned("==", excess, I64(0)), likely=True) as (yes, no):
        with yes:
            instruction = builder.store(raw, address, align=_STREAM_ALIGNMENT)
            instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        with no:
            builder.store(raw, address, align=1)
            # Emits nothing, but keeps LLVM from merging the two stores into a plain one.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)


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
