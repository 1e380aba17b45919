"""cast to and from the 8-bit floats on the CPU, by integer arithmetic on their bits."""

import numpy as np

from ...backends import cpu
from ...backends.cpu import (
    WIDE,
    Buffer,
    Const,
    Vector,
    bitcast,
    convert,
    fabs,
    load_wide,
    read_ahead,
    store,
    where,
)
from ...core.dtypes import FLOAT64, Array
from .float8 import FRACTION_BITS, SIGN, SIZE, format_of

_INFINITY, _NAN = 0x7F80_0000, 0x7FC0_0000  # in float32


def encode(x: Array, out: Array, saturate: bool) -> None:
    """From any of the four usual floats."""
    dropped, rebias, largest, _, nan = format_of(out.dtype)
    numbers = dropped, rebias, largest + (not saturate), nan
    codes = cpu.streamed(out.view(np.uint8), x)
    _encode.run(x.size, x.size, x, codes, numbers, Const(x.dtype == FLOAT64))


def decode(x: Array, out: Array) -> None:
    """To any of the four usual floats."""
    _decode.run(x.size, x.size, x.view(np.uint8), cpu.streamed(out, x), tuple(format_of(x.dtype)))


@cpu.helper
def _magic(dropped: int, rebias: int) -> Vector:
    """The float32 whose neighbours are as far apart as the format's subnormals. Adding a small
    value to it rounds that value, and leaves its code in the low bits."""
    bits = cpu.splat_wide(rebias + ((dropped + 1) << FRACTION_BITS), np.int32)
    return bitcast(bits, np.float32)


@cpu.helper
def _odd_float32(wide: Vector) -> Vector:
    """Truncated, with the last bit set if that lost something, so that no false tie arises."""
    nearest = convert(wide, np.float32)
    kept, exact, bits = fabs(convert(nearest, wide)), fabs(wide), bitcast(nearest, np.int32)
    bits = where(kept > exact, bits - 1, bits)
    return bitcast(where(kept != exact, bits | 1, bits), np.float32)


@cpu.kernel
def _encode(
    start: int, stop: int, x: Buffer, out: Buffer, numbers: tuple[int, ...], is_float64: int
) -> None:
    dropped, rebias, ceiling, nan = numbers
    magic = _magic(dropped, rebias)
    for i in range(start, stop, WIDE):
        read_ahead(x, i)
        loaded = load_wide(x, i, stop - i)
        value = _odd_float32(loaded) if is_float64 else convert(loaded, np.float32)
        size = bitcast(fabs(value), np.int32)
        below_half = (1 << dropped - 1) - 1  # an odd code adds the last unit, so ties go to even
        normal = (size + (below_half - rebias) + (size >> dropped & 1)) >> dropped
        subnormal = bitcast(fabs(value) + magic, np.int32) - bitcast(magic, np.int32)
        code = where(size < rebias + (1 << FRACTION_BITS), subnormal, normal)
        code = where(size > _INFINITY, nan, where(code < ceiling, code, ceiling))
        signed = code | bitcast(value, np.int32) >> 24 & SIGN
        store(out, i, where(code == (0 if nan == SIGN else -1), 0, signed), stop - i)


@cpu.kernel
def _decode(start: int, stop: int, x: Buffer, out: Buffer, numbers: tuple[int, ...]) -> None:
    dropped, rebias, largest, infinity, nan = numbers
    magic = _magic(dropped, rebias)
    for i in range(start, stop, WIDE):
        read_ahead(x, i)
        code = convert(load_wide(x, i, stop - i), np.int32)
        size = code & SIZE
        subnormal = bitcast(bitcast(bitcast(magic, np.int32) + size, magic) - magic, np.int32)
        bits = where(size < 1 << FRACTION_BITS - dropped, subnormal, (size << dropped) + rebias)
        bits = where((size > largest) | (code == nan), _NAN, bits)
        bits = where(size == infinity, _INFINITY, bits) | (code & SIGN) << 24
        store(out, i, bitcast(bits, np.float32), stop - i)
