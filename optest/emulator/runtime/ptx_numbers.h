// The arithmetic of PTX that C has no operator for: small formats, directed rounding, bit fields.
#pragma once

#include <fenv.h>
#include <math.h>
#include <string.h>

#include <algorithm>

#include "ptx_abi.h"

struct FloatFormat {
  int exponent_bits, fraction_bits;
  int unused_bits;  // below the fraction: TF32 is kept in a float32's place
  bool has_infinity;

  constexpr int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  constexpr u32 sign() const { return 1u << (exponent_bits + fraction_bits); }
  constexpr u32 nan() const { return sign() - 1; }  // the only NaN that a GPU's arithmetic makes
  constexpr u32 largest() const { return nan() - (has_infinity ? 1u << fraction_bits : 1); }
};

// In the order of Format. Nothing is encoded to F64, as doubles need no help.
constexpr FloatFormat FLOAT_FORMATS[] = {{5, 10, 0, true}, {8, 7, 0, true},   {8, 10, 13, true},
                                         {8, 23, 0, true}, {11, 52, 0, true}, {4, 3, 0, false},
                                         {5, 2, 0, true}};

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// For the exponents of normal doubles; ldexp is several times slower.
inline f64 power_of_two(int exponent) { return same_bits<f64>(u64(exponent + 1023) << 52); }

// The exponent that `format` stores for a value, which stops falling at its subnormals.
inline int exponent_in(int format, f64 value) {
  const int exponent = int(same_bits<u64>(value) >> 52 & 0x7ff) - 1023;
  return std::max(exponent, FLOAT_FORMATS[format].least_exponent());
}

// Rounds to a double, given the nearest one and the sign of what that leaves over. Rounding to odd
// keeps the fact that there was a remainder, so a later, coarser rounding is the only one to count.
inline f64 round_from_nearest(f64 nearest, long double remainder, int rounding) {
  const bool moves = rounding == TO_ODD ? !(same_bits<u64>(nearest) & 1)
                     : rounding == RZ   ? (remainder < 0) != (nearest < 0)
                                        : rounding == (remainder < 0 ? RM : RP);
  return remainder != 0 && moves ? nextafter(nearest, f64(remainder * INFINITY)) : nearest;
}

template <class Real>
Real finished(Real value, int finish) {
  if (finish & SAT) return value > 0 ? std::min<Real>(value, 1) : 0;
  return finish & RELU && value <= 0 ? 0 : value;
}

// Volatile, so that the compiler keeps the arithmetic between the two changes of mode.
template <class Real>
Real directed(int arithmetic, int rounding, volatile Real a, volatile Real b, volatile Real c) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(MODES[rounding]);
  const volatile Real result = arithmetic == ADD   ? a + b
                               : arithmetic == SUB ? a - b
                               : arithmetic == MUL ? a * b
                               : arithmetic == DIV ? a / b
                               : arithmetic == FMA ? fma(Real(a), Real(b), Real(c))
                                                   : sqrt(Real(a));
  fesetround(FE_TONEAREST);
  return result;
}

inline u64 low_bits(int count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

extern "C" {

f64 ptx_decode(u32 bits, int format) {
  const FloatFormat& f = FLOAT_FORMATS[format];
  bits >>= f.unused_bits;
  const u32 code = bits & f.nan(), binades = std::max(code >> f.fraction_bits, 1u) - 1;
  const f64 magnitude = code <= f.largest()
                            ? (code - (binades << f.fraction_bits)) *
                                  power_of_two(binades + f.least_exponent() - f.fraction_bits)
                        : f.has_infinity && code == f.largest() + 1 ? INFINITY
                                                                    : NAN;
  return bits & f.sign() ? -magnitude : magnitude;
}

f64 ptx_integral(f64 value, int rounding) {
  return rounding == RN   ? nearbyint(value)
         : rounding == RZ ? trunc(value)
         : rounding == RM ? floor(value)
         : rounding == RP ? ceil(value)
                          : round(value);
}

u32 ptx_encode(f64 value, int format, int rounding, int finish) {
  const FloatFormat& f = FLOAT_FORMATS[format];
  value = finished(value, finish);
  if (isnan(value)) return f.nan() << f.unused_bits;
  const bool negative = signbit(value);
  u64 code = f.largest() + 1;
  if (isfinite(value)) {
    // Codes count units in the last place, so a carry out of the fraction raises the exponent.
    const int exponent = exponent_in(format, value);
    const f64 units = ptx_integral(value * power_of_two(f.fraction_bits - exponent), rounding);
    const bool inwards = rounding == RZ || rounding == (negative ? RP : RM);
    code = std::min<u64>((u64(exponent - f.least_exponent()) << f.fraction_bits) + u64(fabs(units)),
                         f.largest() + !inwards);
  }
  if (finish & SATFINITE) code = std::min<u64>(code, f.largest());
  if (finish & FTZ && !(code >> f.fraction_bits)) code = 0;
  return (code | negative * f.sign()) << f.unused_bits;
}

f64 ptx_flush(f64 value, int format) {
  const f64 least_normal = power_of_two(FLOAT_FORMATS[format].least_exponent());
  return fabs(value) < least_normal ? copysign(0.0, value) : value;
}

f32 ptx_single(f32 value, int finish) {
  if (finish) value = finished(finish & FTZ ? f32(ptx_flush(value, F32)) : value, finish);
  return isnan(value) ? same_bits<f32>(FLOAT_FORMATS[F32].nan()) : value;
}

f64 ptx_double(f64 value, int finish) {
  return finished(finish & FTZ ? ptx_flush(value, F64) : value, finish);
}

f64 ptx_directed(int arithmetic, int format, int rounding, f64 a, f64 b, f64 c) {
  return format == F32 ? directed<f32>(arithmetic, rounding, a, b, c)
                       : directed<f64>(arithmetic, rounding, a, b, c);
}

// For 16-bit operands, whose product is exact. The remainder is that of Knuth's two-sum.
f64 ptx_fma_to_odd(f64 a, f64 b, f64 c) {
  const f64 product = a * b, sum = product + c, part = sum - product;
  if (!isfinite(sum)) return sum;
  return round_from_nearest(sum, (product - (sum - part)) + (c - part), TO_ODD);
}

f64 ptx_extreme(int reduction, int keeps_nan, f64 a, f64 b) {
  if (isnan(a) || isnan(b)) return keeps_nan ? NAN : isnan(a) ? b : a;
  const bool a_is_less = a == b ? signbit(a) : a < b;  // -0 counts as less than +0
  return a_is_less == (reduction == MIN) ? a : b;
}

// A long double holds any 64-bit integer exactly.
f64 ptx_from_integer(long double value, int rounding) {
  return round_from_nearest(value, value - f64(value), rounding);
}

// Clamps an integral value. NaN gives 0, or the top bit where either type has 64 bits.
u64 ptx_to_integer(f64 value, int format, int bits, int is_signed) {
  if (isnan(value)) return format == F64 || bits == 64 ? 1ull << (bits - 1) : 0;
  return ptx_saturate(std::clamp(value, -0x1p64, 0x1p64), bits, is_signed);
}

u64 ptx_saturate(s128 value, int bits, int is_signed) {
  const s128 largest = low_bits(bits - is_signed);
  return std::clamp(value, is_signed ? ~largest : 0, largest);
}

u64 ptx_reverse(u64 value, int bits) {
  u64 reversed = 0;
  for (int bit = 0; bit < bits; ++bit) reversed = reversed << 1 | (value >> bit & 1);
  return reversed;
}

u32 ptx_find_top(u64 value, int bits, int is_signed, int as_shift) {
  if (is_signed && s64(value) < 0) value = ~value;
  if (!value) return ~0u;
  const int top = 63 - __builtin_clzll(value);
  return as_shift ? bits - 1 - top : top;
}

u32 ptx_find_nth(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
  for (u32 bit = base, left = std::abs(s64(offset)); bit < 32; bit += offset > 0 ? 1 : -1)
    if (mask >> bit & 1 && --left == 0) return bit;
  return ~0u;
}

u64 ptx_extract(u64 value, u8 start, u8 length, int bits, int is_signed) {
  const int taken = std::clamp(bits - start, 0, int(length));
  const u64 field = taken ? value >> start & low_bits(taken) : 0;
  const bool negative = is_signed && length && value >> std::min(start + length - 1, bits - 1) & 1;
  return negative ? field | ~low_bits(taken) : field;
}

u64 ptx_insert(u64 field, u64 value, u8 start, u8 length, int bits) {
  if (start >= bits) return value;
  const u64 place = low_bits(length) << start;
  return (value & ~place) | (field << start & place);
}

u32 ptx_permute(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int byte = 0; byte < 4; ++byte, selectors >>= 4) {
    const s8 chosen = (u64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= u32(u8(selectors & 8 ? chosen >> 7 : chosen)) << 8 * byte;
  }
  return result;
}

u32 ptx_lookup(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

}  // extern "C"
