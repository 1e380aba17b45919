// The four 8-bit floats, converted by integer arithmetic on their bits. CUDA's own header has only
// two of them, and its instructions need sm_89 and always saturate.
#pragma once

#include "numbers.cuh"

enum class Float8 : unsigned char {};

// Format in float8.py, which explains the fields.
struct Float8Format {
  int dropped, rebias, largest, infinity, nan;

  static constexpr int kSign = 0x80, kSize = 0x7f, kFractionBits = 23;

  // The bits of the float whose neighbours are as far apart as our subnormals. Adding a small
  // value to it rounds that value, and leaves its code in the low bits.
  DEVICE int magic() const { return rebias + ((dropped + 1) << kFractionBits); }

  // One rounding, to nearest even.
  DEVICE Float8 encode(float x, bool saturate) const {
    const unsigned size = __float_as_uint(x) & 0x7fffffffu;
    const unsigned half = (1u << (dropped - 1)) - 1 + (size >> dropped & 1);
    const unsigned normal = (size - rebias + half) >> dropped;
    const unsigned subnormal = __float_as_uint(fabsf(x) + __int_as_float(magic())) - magic();
    const unsigned rounded = size < rebias + (1u << kFractionBits) ? subnormal : normal;
    const unsigned code = is_nan(x) ? nan : smaller<unsigned>(rounded, largest + !saturate);
    return Float8(nan == kSign && code == 0 ? 0 : code | (__float_as_uint(x) >> 24 & kSign));
  }

  // By way of the neighbouring float whose last bit is set, which is never a tie for us.
  DEVICE Float8 encode(double x, bool saturate) const {
    const float nearest = float(x);
    const unsigned truncated = __float_as_uint(nearest) - (fabs(double(nearest)) > fabs(x));
    return encode(__uint_as_float(truncated | (double(nearest) != x)), saturate);
  }

  DEVICE float decode(Float8 x) const {
    const int code = int(x), size = code & kSize, moved = size << dropped;
    const float subnormal = __int_as_float(magic() + size) - __int_as_float(magic());
    unsigned bits = moved >> kFractionBits ? moved + rebias : __float_as_int(subnormal);
    if (size > largest || code == nan) bits = 0x7fc00000u;
    if (size == infinity) bits = 0x7f800000u;
    return __uint_as_float(bits | unsigned(code & kSign) << 24);
  }
};
