"""Loads and stores. 16-bit floats load as float32, and a store rounds once to the buffer's dtype.

In a kernel, `x[i]` is an element and `x + i` the buffer that starts there. Nothing checks an
index, and a negative one counts backwards from the start.
"""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ...core.dtypes import BOOL
from . import formats
from .formats import BIT, I8, I32, I64, Builder, Value
from .primitives import (
    CACHE_LINE,
    LANES,
    NATIVE,
    WIDE,
    BufferType,
    Operand,
    VectorType,
    implement,
    join,
    lane_indices,
    primitive,
    split,
    with_dtype,
)

_READ_AHEAD = 4096  # bytes: a page, at whose edge the CPU's own prefetcher stops
_STREAM_ALIGNMENT = 16  # bytes: what a store that bypasses the caches needs, and NumPy gives


def _load(
    builder: Builder, result: Any, buffer: Operand, index: Operand, count: Operand | None = None
) -> Value:
    kind = ir.VectorType(buffer.kind.element, result.lanes)
    if result.lanes == WIDE:
        _opaque_nothing(builder)  # wide loops are unrolled enough
    address = builder.bitcast(_address(builder, None, buffer, index), kind.as_pointer())
    if count is None:
        return _decode(builder, buffer, builder.load(address, align=1))
    wanted = count.to(builder, types.int64)
    with builder.if_else(_is_whole(builder, wanted, kind), likely=True) as (whole, partial):
        with whole:
            every = builder.load(address, align=1), builder.block
        with partial:
            some = _load_first(builder, address, wanted), builder.block
    return _decode(builder, buffer, _merge(builder, [every, some]))


@primitive(lambda buffer, *_: VectorType(buffer.loaded))
def load(builder: Builder, result: Any, *operands: Operand) -> Value:
    """load(x, i[, count]): LANES elements from x[i] on. Lanes from `count` on are 0, and unread."""
    return _load(builder, result, *operands)


@primitive(lambda buffer, *_: VectorType(buffer.loaded, NATIVE))
def load_native(builder: Builder, result: Any, *operands: Operand) -> Value:
    """The same for NATIVE elements."""
    return _load(builder, result, *operands)


@primitive(lambda buffer, *_: VectorType(buffer.loaded, WIDE), lane_by_lane=False)
def load_wide(builder: Builder, result: Any, *operands: Operand) -> Value:
    """The same for WIDE elements. Without AVX-512 a smaller `count` is slow, so keep it rare."""
    return _load(builder, result, *operands)


@primitive(lambda buffer, *_: VectorType(buffer.loaded, WIDE), lane_by_lane=False)
def load_every(builder: Builder, result: Any, buffer: Operand, *numbers: Operand) -> Value:
    """load_every(x, i, step, size): WIDE elements x[i], x[i + step]..., clamped into x[:size]."""
    start, step, size = (number.to(builder, types.int64) for number in numbers)
    at, after = (Operand(types.int64, builder.add(start, I64(i))) for i in (0, WIDE))
    is_inside = builder.and_(
        builder.icmp_signed(">=", start, I64(0)),
        builder.icmp_signed("<=", builder.add(start, I64(2 * WIDE)), size),
    )
    one, two, other, done = (builder.append_basic_block() for _ in range(4))
    switch = builder.switch(builder.select(is_inside, step, I64(0)), other)
    switch.add_case(I64(1), one)
    switch.add_case(I64(2), two)
    loaded = []

    def finish(vector: Value) -> None:
        loaded.append((vector, builder.block))
        builder.branch(done)

    with builder.goto_block(one):
        finish(_load(builder, result, buffer, at))
    with builder.goto_block(two):
        both = (_load(builder, result, buffer, index) for index in (at, after))
        finish(builder.shuffle_vector(*both, lane_indices(range(0, 2 * WIDE, 2))))
    with builder.goto_block(other):
        finish(_decode(builder, buffer, _load_clamped(builder, buffer, start, step, size)))
    builder.position_at_end(done)
    return _merge(builder, loaded)


def _load_clamped(
    builder: Builder, buffer: Operand, start: Value, step: Value, size: Value
) -> Value:
    staged = cgutils.alloca_once(builder, ir.VectorType(buffer.kind.element, WIDE))
    lanes, last = builder.bitcast(staged, buffer.value.type), builder.sub(size, I64(1))
    with _rolled_loop(builder, I64(WIDE)) as lane:
        index = builder.add(start, builder.mul(lane, step))
        index = formats.apply(builder, "smin", formats.apply(builder, "smax", index, I64(0)), last)
        element = builder.load(builder.gep(buffer.value, [index]))
        builder.store(element, builder.gep(lanes, [lane]))
    return builder.load(staged)


def _merge(builder: Builder, incoming: Sequence[tuple[Value, Any]]) -> Value:
    merged = builder.phi(incoming[0][0].type)
    for value, block in incoming:
        merged.add_incoming(value, block)
    return merged


@primitive(lambda *_: types.none)
def store(
    builder: Builder,
    result: Any,
    buffer: Operand,
    index: Operand,
    vector: Operand,
    count: Operand | None = None,
) -> None:
    """store(out, i, vector[, count]): write the lanes from out[i] on, or the first `count`."""
    raw = _encode(builder, buffer, vector)
    if raw.type.count == WIDE:
        _opaque_nothing(builder)  # wide loops are unrolled enough
    address = builder.bitcast(_address(builder, None, buffer, index), raw.type.as_pointer())
    if count is None:
        _store_whole(builder, buffer, raw, address)
        return
    wanted = count.to(builder, types.int64)
    with builder.if_else(_is_whole(builder, wanted, raw.type), likely=True) as (whole, partial):
        with whole:
            _store_whole(builder, buffer, raw, address)
        with partial:
            _store_first(builder, raw, address, wanted)


@primitive(lambda buffer, indices: with_dtype(indices, buffer.loaded))
def gather(builder: Builder, result: Any, buffer: Operand, indices: Operand) -> Value:
    """gather(x, indices): the element at each lane's index."""
    raw = ir.Constant(ir.VectorType(buffer.kind.element, result.lanes), ir.Undefined)
    for lane in map(I32, range(result.lanes)):
        address = builder.gep(buffer.value, [builder.extract_element(indices.value, lane)])
        raw = builder.insert_element(raw, builder.load(address), lane)
    return _decode(builder, buffer, raw)


@primitive(lambda *_: types.none)
def scatter(builder: Builder, result: Any, buffer: Operand, step: Operand, vector: Operand) -> None:
    """scatter(out, step, vector): write the lanes to out[0], out[step] and so on."""
    raw, stride = _encode(builder, buffer, vector), step.to(builder, types.int64)
    for lane in range(raw.type.count):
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


@primitive(lambda *_: types.none)
def read_ahead(builder: Builder, result: Any, buffer: Operand, index: Operand) -> None:
    """read_ahead(x, i): prefetch WIDE elements that a loop which is now at x[i] will soon reach."""
    size = buffer.kind.stored.itemsize
    for distance in range(_READ_AHEAD, _READ_AHEAD + WIDE * size, CACHE_LINE):
        later = builder.add(index.to(builder, types.int64), I64(distance // size))
        prefetch(builder, result, buffer, Operand(types.int64, later))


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
    parts = split(builder, number.value) if isinstance(number.kind, VectorType) else [number.value]
    raw = join(
        builder, [formats.convert(builder, x, number.dtype, buffer.kind.stored) for x in parts]
    )
    return builder.zext(raw, formats.shaped(I8, raw)) if buffer.kind.stored == BOOL else raw


def _store_whole(builder: Builder, buffer: Operand, raw: Value, address: Value) -> None:
    if not buffer.kind.streamed or raw.type.count * buffer.kind.stored.itemsize < _STREAM_ALIGNMENT:
        builder.store(raw, address, align=1)
        return
    excess = builder.and_(builder.ptrtoint(address, I64), I64(_STREAM_ALIGNMENT - 1))
    with builder.if_else(builder.icmp_unsigned("==", excess, I64(0)), likely=True) as (yes, no):
        with yes:
            instruction = builder.store(raw, address, align=_STREAM_ALIGNMENT)
            instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        with no:
            builder.store(raw, address, align=1)
            _opaque_nothing(builder)  # or LLVM merges the two stores into a plain one


def _opaque_nothing(builder: Builder) -> None:
    """Emits no instruction, but LLVM neither unrolls a loop that holds it nor merges across it."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)


@contextlib.contextmanager
def _rolled_loop(builder: Builder, count: Value) -> Iterator[Value]:
    """A loop for rare work, kept small. Its count is hidden, or LLVM would unroll it fully."""
    hidden = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [count], True)
    with cgutils.for_range(builder, hidden) as loop:
        _opaque_nothing(builder)
        yield loop.index


def _is_whole(builder: Builder, count: Value, kind: Any) -> Value:
    return builder.icmp_signed(">=", count, I64(kind.count))


def _load_first(builder: Builder, address: Value, count: Value) -> Value:
    kind = address.type.pointee
    if _has_masks(kind):
        name = f"llvm.masked.load.{formats.suffix(kind)}.p0"
        mask = _first_lanes(builder, count, kind.count)
        return formats.call(builder, name, kind, address, I32(1), mask, kind(None))
    staged = cgutils.alloca_once(builder, kind)
    builder.store(kind(None), staged)
    _copy(builder, staged, address, count)
    return builder.load(staged)


def _store_first(builder: Builder, raw: Value, address: Value, count: Value) -> None:
    if _has_masks(raw.type):
        name = f"llvm.masked.store.{formats.suffix(raw.type)}.p0"
        mask = _first_lanes(builder, count, raw.type.count)
        formats.call(builder, name, ir.VoidType(), raw, address, I32(1), mask)
    else:
        _copy(builder, address, cgutils.alloca_once_value(builder, raw), count)


def _has_masks(kind: Any) -> bool:
    """Where the CPU has no masks, LLVM emits a branch for each lane: too many for a wide vector."""
    return bool(kind.count <= LANES or NATIVE > LANES)


def _copy(builder: Builder, target: Value, source: Value, count: Value) -> None:
    element = target.type.pointee.element.as_pointer()
    target, source = builder.bitcast(target, element), builder.bitcast(source, element)
    with _rolled_loop(builder, count) as lane:
        builder.store(builder.load(builder.gep(source, [lane])), builder.gep(target, [lane]))


def _first_lanes(builder: Builder, count: Value, lanes: int) -> Value:
    bits = builder.sub(builder.shl(I64(1), formats.apply(builder, "smax", count, I64(0))), I64(1))
    return builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(BIT, lanes))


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
