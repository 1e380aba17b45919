// The functions on __half and __nv_bfloat16 that CUDA's headers give only to the device.
#pragma once

namespace optest {

template <class T> struct Sixteen;  // specialised for the two types, and for their pairs
template <> struct Sixteen<__half> {
  using Scalar = __half;
};
template <> struct Sixteen<__nv_bfloat16> {
  using Scalar = __nv_bfloat16;
};
template <> struct Sixteen<__half2> {
  using Pair = __half2;
};
template <> struct Sixteen<__nv_bfloat162> {
  using Pair = __nv_bfloat162;
};

// Rounding the exact sum to odd first makes the final rounding the only one that counts.
OPTEST_OUTLINE double fused_to_odd(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;  // the product is exact
  const double error = (product - (sum - part)) + (c - part);
  if (!isfinite(sum) || error == 0 || to_bits(sum) & 1) return sum;
  return nextafter(sum, error * INFINITY);
}

}  // namespace optest

#define OPTEST_SCALAR template <class T> typename optest::Sixteen<T>::Scalar
#define OPTEST_PAIR template <class T> typename optest::Sixteen<T>::Pair

OPTEST_SCALAR __hfma(T a, T b, T c) { return optest::fused_to_odd(float(a), float(b), float(c)); }
OPTEST_SCALAR __hfma_relu(T a, T b, T c) { return __hmax_nan(__hfma(a, b, c), T(0.0f)); }
OPTEST_SCALAR __hfma_sat(T a, T b, T c) { return __saturatef(__hfma(a, b, c)); }

#define OPTEST_FUSED_PAIR(suffix)                                          \
  OPTEST_PAIR __hfma2##suffix(T a, T b, T c) {                             \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; \
  }
OPTEST_FUSED_PAIR()
OPTEST_FUSED_PAIR(_relu)
OPTEST_FUSED_PAIR(_sat)

#define OPTEST_MATHS(name, in_float) \
  OPTEST_SCALAR h##name(T value) {   \
    const float x = value;           \
    return in_float;                 \
  }                                  \
  OPTEST_PAIR h2##name(T pair) { return {h##name(pair.x), h##name(pair.y)}; }
OPTEST_MATHS(ceil, ceilf(x))
OPTEST_MATHS(floor, floorf(x))
OPTEST_MATHS(trunc, truncf(x))
OPTEST_MATHS(rint, rintf(x))
OPTEST_MATHS(sqrt, sqrtf(x))
OPTEST_MATHS(rsqrt, rsqrtf(x))
OPTEST_MATHS(rcp, 1 / x)
OPTEST_MATHS(exp, expf(x))
OPTEST_MATHS(exp2, exp2f(x))
OPTEST_MATHS(exp10, exp10f(x))
OPTEST_MATHS(log, logf(x))
OPTEST_MATHS(log2, log2f(x))
OPTEST_MATHS(log10, log10f(x))
OPTEST_MATHS(sin, sinf(x))
OPTEST_MATHS(cos, cosf(x))
OPTEST_MATHS(tanh, tanhf(x))
OPTEST_MATHS(tanh_approx, tanhf(x))

// Truncation is on the host already, and saturates; the other roundings only come before it.
#define OPTEST_TO_INTEGER(prefix, T)                             \
  inline auto prefix##_rn(T x) { return prefix##_rz(hrint(x)); } \
  inline auto prefix##_ru(T x) { return prefix##_rz(hceil(x)); } \
  inline auto prefix##_rd(T x) { return prefix##_rz(hfloor(x)); }
#define OPTEST_INTEGER(name)               \
  OPTEST_TO_INTEGER(__half2##name, __half) \
  OPTEST_TO_INTEGER(__bfloat162##name, __nv_bfloat16)
OPTEST_INTEGER(short)
OPTEST_INTEGER(int)
OPTEST_INTEGER(ll)
OPTEST_INTEGER(ushort)
OPTEST_INTEGER(uint)
OPTEST_INTEGER(ull)

#undef OPTEST_INTEGER
#undef OPTEST_TO_INTEGER
#undef OPTEST_MATHS
#undef OPTEST_FUSED_PAIR
#undef OPTEST_PAIR
#undef OPTEST_SCALAR
