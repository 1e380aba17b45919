#include "float8.cuh"
#include "packs.cuh"

// A double that rounds to 16 bits as `x` itself does. Where `x` has more than a double's 53 bits,
// the 11 at the bottom are replaced by one that says whether any was set, so no false tie arises.
template <typename Int> DEVICE double unrounded(Int x) {
  if constexpr (sizeof(Int) == 8) {
    constexpr Int kSticky = 1 << 11, kDropped = kSticky - 1;
    if (fabs(double(x)) >= 0x1p53 && (x & kDropped)) x = (x & ~kDropped) | kSticky;
  }
  return x;
}

template <typename To, typename From> DEVICE To integer_to_float(From x) {
  if constexpr (!is_half<To>) return To(x);
  else if constexpr (sizeof(From) <= 2) return narrow<To>(float(x));
  else return narrow<To>(unrounded(x));
}

template <typename To, typename From> DEVICE To clamped_integer(From x) {
  constexpr To lowest = Limits<To>::lowest, highest = Limits<To>::highest;
  if constexpr (Limits<From>::is_signed) {
    if (x < 0) return i64(x) < i64(lowest) ? lowest : To(x);
  }
  return u64(x) > u64(highest) ? highest : To(x);
}

template <typename Float> DEVICE Float whole(Float x, bool nearest) {
  return nearest ? rint(x) : trunc(x);
}

// A bool as it lies in memory. NumPy takes any nonzero byte as true, where C++ allows only 1.
enum class Truth : unsigned char {};

template <typename To, typename From> DEVICE To convert(From x, bool saturate) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, Truth>) return convert<To>(int(x != Truth()), false);
  else if constexpr (is_same<To, bool>) return widen(x) != 0;
  else if constexpr (is_floating<From> && is_floating<To>) return narrow<To>(widen(x));
  else if constexpr (is_floating<From>) return clamp_to<To>(whole(widen(x), saturate));
  else if constexpr (is_floating<To>) return integer_to_float<To>(x);
  else return saturate ? clamped_integer<To>(x) : To(x);
}

template <typename To, typename From>
DEVICE To convert(From x, bool saturate, const Float8Format& from, const Float8Format& to) {
  if constexpr (is_same<From, Float8>) return convert<To>(from.decode(x), saturate, from, to);
  else if constexpr (!is_same<To, Float8>) return convert<To>(x, saturate);
  else if constexpr (is_same<From, double>) return to.encode(x, saturate);
  // An integer that a float cannot hold exactly overflows 8 bits anyway.
  else return to.encode(convert<float>(x, false), saturate);
}

// `out_type` counts along _TYPES in cuda.py. The wider of the two types moves in full packs.
// Asking for four blocks at a time stops ptxas from aiming at eight, for which it would spill.
template <typename From>
__global__ void __launch_bounds__(kBlock, 4)
    cast(const From* x, void* out, int out_type, bool saturate, Float8Format x_format,
         Float8Format out_format, Flat flat) {
  with_type<double, float, __half, __nv_bfloat16, signed char, short, int, i64, unsigned char,
            unsigned short, unsigned, u64, bool, Float8>(out_type, [&](auto to) {
    using To = decltype(to);
    constexpr int kWidth = kFullWidth<Choose<(sizeof(To) > sizeof(From)), To, From>>;
    using Stored = Choose<is_same<From, bool>, Truth, From>;
    const auto each = [=](Stored value) {
      return convert<To>(value, saturate, x_format, out_format);
    };
    map<kWidth>(flat, each, static_cast<To*>(out), reinterpret_cast<const Stored*>(x));
  });
}
