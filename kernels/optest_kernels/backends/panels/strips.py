"""The innermost loop: one strip of rows times one panel, written out in LLVM instructions."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from ...core.dtypes import BFLOAT16
from .. import cpu
from ..batches import address_of
from ..cpu import NATIVE, Buffer, formats
from ..cpu.formats import F32, I8, I32, I64, Builder, Value
from ..cpu.primitives import Operand, primitive
from .formats import PAIRS, PANEL, STRIP, WORD

_FLOATS, _WORDS = ir.VectorType(F32, NATIVE), ir.VectorType(I32, NATIVE)


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


class Strip(NamedTuple):
    """Rows that each lie in several runs of memory, as the taps of a window do."""

    addresses: Buffer  # of each row's first run
    pitch: int  # from there to the addresses of the next run
    rows: int
    runs: int
    skip: int  # words to leave out at the start of each run
    words: int  # to take from each run


@cpu.helper
def multiply_strip(
    strip: Strip, panel: Buffer, columns: int, sums: Buffer, adds: bool, ahead: Buffer, pace: int
) -> Buffer:
    """sums[rows, PANEL] = strip @ panel, or += if it `adds`. Those from `columns` on may be stale.

    For each word of a row it prefetches `pace` more bytes of `ahead`, which then arrive while the
    multipliers are busy. It returns where that stopped.
    """
    keep_out_of_line()
    addresses, pitch, rows, runs, skip, words = strip
    _multiply(rows, columns, addresses, pitch, runs, skip, words, panel, sums, adds, ahead, pace)
    return word_at(ahead, runs * words * pace // WORD)


@cpu.helper
def list_rows(first: Buffer, stride: int, count: int, addresses: Buffer) -> None:
    """The addresses for strips of a matrix, whose rows are one run each."""
    for row in range(count):
        addresses[row] = address_of(first + row * stride)


@primitive(lambda *_: types.none)
def _multiply(
    builder: Builder, result: Any, rows: Operand, columns: Operand, *rest: Operand
) -> None:
    """One loop for each height of strip, for a whole panel and for half of one."""
    is_half = builder.icmp_signed("<=", columns.value, I64(PANEL // 2))
    done = builder.append_basic_block()
    switch = builder.switch(builder.select(is_half, builder.neg(rows.value), rows.value), done)
    for height in range(1, STRIP + 1):
        for case, width in (height, PANEL), (-height, PANEL // 2):
            switch.add_case(I64(case), block := builder.append_basic_block())
            builder.position_at_end(block)
            _emit_tile(builder, height, width // NATIVE, *rest)
            builder.branch(done)
    builder.position_at_end(done)


def _emit_tile(builder: Builder, height: int, registers: int, *operands: Operand) -> None:
    addresses, pitch, runs, skip, words, panel, sums, adds, ahead, pace = operands
    add = _add_pairs if panel.kind.stored == PAIRS else _add_floats
    tile = [
        [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(registers)]
        for _ in range(height)
    ]
    with cgutils.for_range(builder, runs.value) as run:
        listed = builder.gep(addresses.value, [builder.mul(run.index, pitch.value)])
        starts = (builder.load(builder.gep(listed, [I64(i)])) for i in range(height))
        rows = [builder.gep(builder.inttoptr(at, I32.as_pointer()), [skip.value]) for at in starts]
        with cgutils.for_range(builder, words.value) as word:
            step = builder.add(builder.mul(run.index, words.value), word.index)
            line = _word(builder, panel.value, builder.mul(step, I64(PANEL)), _WORDS)
            weights = [builder.load(builder.gep(line, [I64(j)]), align=1) for j in range(registers)]
            _prefetch(builder, ahead.value, builder.mul(step, pace.value))
            for row, totals in zip(rows, tile, strict=True):
                value = builder.load(builder.gep(row, [word.index]), align=1)
                first = builder.insert_element(_WORDS(ir.Undefined), value, I32(0))
                spread = builder.shuffle_vector(first, first, _WORDS(None))
                for total, weight in zip(totals, weights, strict=True):
                    builder.store(add(builder, builder.load(total), weight, spread), total)
    places = {
        total: _word(builder, sums.value, I64(i * PANEL + j * NATIVE), _FLOATS)
        for i, totals in enumerate(tile)
        for j, total in enumerate(totals)
    }
    with builder.if_then(adds.value):
        for total, place in places.items():
            builder.store(builder.fadd(builder.load(total), builder.load(place, align=1)), total)
    for total, place in places.items():
        builder.store(builder.load(total), place, align=1)


def _word(builder: Builder, start: Value, index: Value, kind: Any) -> Value:
    word = builder.gep(builder.bitcast(start, I32.as_pointer()), [index])
    return builder.bitcast(word, kind.as_pointer())


def _prefetch(builder: Builder, start: Value, offset: Value) -> None:
    address = builder.gep(builder.bitcast(start, I8.as_pointer()), [offset])
    to_read, keep_in_l2, is_data = I32(0), I32(2), I32(1)
    formats.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, to_read, keep_in_l2, is_data)


def _add_floats(builder: Builder, sums: Value, a: Value, b: Value) -> Value:
    return formats.apply(builder, "fmuladd", *(builder.bitcast(x, _FLOATS) for x in (a, b)), sums)


def _add_pairs(builder: Builder, sums: Value, a: Value, b: Value) -> Value:
    if _has_pair_instructions():
        pairs = (builder.bitcast(x, ir.VectorType(_BFloat(), 2 * NATIVE)) for x in (a, b))
        return formats.call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, sums, *pairs)
    # The same in ordinary arithmetic, with which any CPU can test the kernels on pairs.
    high, low = formats.constant(a, -(2**16)), formats.constant(a, 16)
    sums = _add_floats(builder, sums, builder.and_(a, high), builder.and_(b, high))
    return _add_floats(builder, sums, builder.shl(a, low), builder.shl(b, low))


@primitive(lambda *_: types.none)
def store_sums(builder: Builder, result: Any, out: Operand, sums: Operand, panel: Operand) -> None:
    """store_sums(out, sums, panel): a whole vector of the sums that came from such a panel.

    A CPU that multiplies PAIRS also rounds to bfloat16 in one instruction, flushing subnormals.
    """
    if panel.kind.stored == PAIRS and out.kind.stored == BFLOAT16 and _has_pair_instructions():
        name, kind = "llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(_BFloat(), NATIVE)
        rounded = formats.call(builder, name, kind, sums.value)
        builder.store(rounded, builder.bitcast(out.value, kind.as_pointer()), align=1)
    else:
        cpu.store(builder, result, out, Operand(types.int64, I64(0)), sums)


def _has_pair_instructions() -> bool:
    return NATIVE == 16 and formats.has_features("avx512bf16")


@primitive(lambda: types.none)
def keep_out_of_line(builder: Builder, result: Any) -> None:
    """keep_out_of_line(): inlined, a hot loop shares registers with its caller, and spills."""
    builder.function.attributes.discard("alwaysinline")
    builder.function.attributes.add("noinline")


@primitive(lambda buffer, index: buffer)
def word_at(builder: Builder, result: Any, buffer: Operand, index: Operand) -> Value:
    """word_at(buffer, i): the buffer that starts i words further on, whatever its dtype."""
    return _word(builder, buffer.value, index.to(builder, types.int64), buffer.kind.element)


@primitive(lambda buffer, like: like)
def retyped(builder: Builder, result: Any, buffer: Operand, like: Operand) -> Value:
    """retyped(buffer, like): the same address, as a buffer of the other's dtype."""
    return builder.bitcast(buffer.value, like.value.type)
