// The element types, what they are computed in, and conversions that round once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__

using i64 = long long;
using u64 = unsigned long long;

// NVRTC has no <type_traits>.
template <typename A, typename B> constexpr bool is_same = false;
template <typename A> constexpr bool is_same<A, A> = true;

template <bool Condition, typename Then, typename Else> struct Choice {
  using type = Then;
};
template <typename Then, typename Else> struct Choice<false, Then, Else> {
  using type = Else;
};
template <bool Condition, typename Then, typename Else>
using Choose = typename Choice<Condition, Then, Else>::type;

template <typename T> constexpr bool is_half = is_same<T, __half> || is_same<T, __nv_bfloat16>;
template <typename T>
constexpr bool is_floating = is_half<T> || is_same<T, float> || is_same<T, double>;

// What T is computed in: float for the 16-bit floats, else T itself.
template <typename T> using Wide = Choose<is_half<T>, float, T>;

template <typename T> DEVICE Wide<T> widen(T x) {
  if constexpr (is_same<T, __half>) return __half2float(x);
  else if constexpr (is_same<T, __nv_bfloat16>) return __bfloat162float(x);
  else return x;
}

// One rounding, to nearest even.
template <typename T> DEVICE T narrow(float x) {
  if constexpr (is_same<T, __half>) return __float2half_rn(x);
  else if constexpr (is_same<T, __nv_bfloat16>) return __float2bfloat16_rn(x);
  else return T(x);
}

template <typename T> DEVICE T narrow(double x) {
  if constexpr (is_same<T, __half>) return __double2half(x);
  else if constexpr (is_same<T, __nv_bfloat16>) return __double2bfloat16(x);
  else return T(x);
}

template <typename Float> DEVICE Float infinity() { return Float(__uint_as_float(0x7f800000u)); }

template <typename Float> DEVICE bool is_nan(Float x) { return x != x; }

template <typename T> DEVICE T smaller(T a, T b) { return b < a ? b : a; }
template <typename T> DEVICE T larger(T a, T b) { return b > a ? b : a; }

// Unlike fmax, which drops a NaN.
template <typename Float> DEVICE Float max_or_nan(Float a, Float b) {
  return (b > a || is_nan(b)) ? b : a;
}

template <typename Int> struct Limits {
  static constexpr bool is_signed = Int(-1) < Int(1);
  static constexpr Int highest = Int(~0ull >> (64 - 8 * sizeof(Int) + is_signed));
  static constexpr Int lowest = Int(~highest);
};

// A whole number, an infinity or NaN as an integer: clamped, and 0 for NaN. C++ leaves an
// out-of-range conversion undefined, so it never gets one.
template <typename Int, typename Float> DEVICE Int clamp_to(Float whole) {
  constexpr Int lowest = Limits<Int>::lowest, highest = Limits<Int>::highest;
  constexpr Float past_highest = 2 * Float(highest / 2 + 1);  // a power of two, so it is exact
  if (whole >= past_highest) return highest;
  if (whole > Float(lowest)) return Int(whole);
  return is_nan(whole) ? Int(0) : lowest;
}

// Signed overflow is undefined too, so integer arithmetic that may wrap is done in this type.
template <typename Int> using Wrapping = Choose<sizeof(Int) == 8, u64, unsigned>;

// Calls body(T()) for the T at `index`. The branch is the same for every thread and so nearly
// free, where a template parameter would multiply the instances to compile.
template <typename... Types, typename Body> DEVICE void with_type(int index, Body body) {
  int position = 0;
  ((position++ == index ? body(Types()) : void()), ...);
}
