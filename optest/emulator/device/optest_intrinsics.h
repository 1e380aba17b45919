// Integer intrinsics, reinterpretation, conversions with a stated rounding, and cached loads.
#pragma once

typedef unsigned int uint;

namespace optest {

template <class T> Bits to_bits(T value) {
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T> T from_bits(Bits bits) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

enum Rounding { rn, rz, ru, rd };  // to nearest even, towards zero, up, down

// What PTX's cvt does: clamp. NaN gives 0 from float to 32 bits, and otherwise the sign bit.
template <class Integer, class Real>
OPTEST_OUTLINE __attribute__((no_sanitize("float-cast-overflow"))) Integer
to_integer(Real x, Rounding mode) {
  using Limits = std::numeric_limits<Integer>;
  if (x != x) return sizeof(Real) + sizeof(Integer) == 8 ? 0 : Bits(1) << (8 * sizeof(Integer) - 1);
  x = mode == rn ? rint(x) : mode == rz ? trunc(x) : mode == ru ? ceil(x) : floor(x);
  return x <= Limits::min() ? Limits::min() : x >= Limits::max() ? Limits::max() : Integer(x);
}

// A long double holds every integer and double exactly, so the error's sign is known.
template <class Real> OPTEST_OUTLINE Real to_real(long double exact, Rounding mode) {
  const Real nearest = exact;
  const bool down = mode == rd || (mode == rz && exact > 0);
  if (mode == rn || (down ? nearest <= exact : nearest >= exact)) return nearest;
  return nextafter(nearest, Real(down ? -INFINITY : INFINITY));
}

}  // namespace optest

#define OPTEST_EACH_ROUNDING(name, From, To, convert)                        \
  inline To name##_rn(From x) { return optest::convert<To>(x, optest::rn); } \
  inline To name##_rz(From x) { return optest::convert<To>(x, optest::rz); } \
  inline To name##_ru(From x) { return optest::convert<To>(x, optest::ru); } \
  inline To name##_rd(From x) { return optest::convert<To>(x, optest::rd); }
#define OPTEST_CONVERSIONS(Real, name, Integer)                      \
  OPTEST_EACH_ROUNDING(__##Real##2##name, Real, Integer, to_integer) \
  OPTEST_EACH_ROUNDING(__##name##2##Real, Integer, Real, to_real)
OPTEST_CONVERSIONS(float, int, int)
OPTEST_CONVERSIONS(float, uint, unsigned)
OPTEST_CONVERSIONS(float, ll, long long)
OPTEST_CONVERSIONS(float, ull, unsigned long long)
OPTEST_CONVERSIONS(double, int, int)
OPTEST_CONVERSIONS(double, uint, unsigned)
OPTEST_CONVERSIONS(double, ll, long long)
OPTEST_CONVERSIONS(double, ull, unsigned long long)
OPTEST_EACH_ROUNDING(__double2float, double, float, to_real)
#undef OPTEST_CONVERSIONS
#undef OPTEST_EACH_ROUNDING

inline int __float_as_int(float x) { return optest::to_bits(x); }
inline unsigned __float_as_uint(float x) { return optest::to_bits(x); }
inline float __int_as_float(int x) { return optest::from_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return optest::from_bits<float>(x); }
inline long long __double_as_longlong(double x) { return optest::to_bits(x); }
inline double __longlong_as_double(long long x) { return optest::from_bits<double>(x); }
inline int __double2hiint(double x) { return optest::to_bits(x) >> 32; }
inline int __double2loint(double x) { return optest::to_bits(x); }
inline double __hiloint2double(int high, int low) {
  return optest::from_bits<double>(optest::Bits(high) << 32 | unsigned(low));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed |= (x >> bit & 1) << (63 - bit);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return optest::Bits(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (a > b ? a - b : b - a); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) {
  return sum + (a > b ? a - b : b - a);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (optest::Bits(high) << 32 | low) >> (shift & 31);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (optest::Bits(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const optest::Bits bytes = optest::Bits(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}
inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
  return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int i = 0; i < 32; i += 8) sum += (a >> i & 0xff) * (b >> i & 0xff);
  return sum;
}

// Cache hints change no value.
#define OPTEST_LOAD(name) \
  template <class T> T name(const T* address) { return *address; }
#define OPTEST_STORE(name) \
  template <class T> void name(T* address, std::remove_cv_t<T> value) { *address = value; }
OPTEST_LOAD(__ldg)
OPTEST_LOAD(__ldca)
OPTEST_LOAD(__ldcg)
OPTEST_LOAD(__ldcs)
OPTEST_LOAD(__ldlu)
OPTEST_LOAD(__ldcv)
OPTEST_STORE(__stwb)
OPTEST_STORE(__stcg)
OPTEST_STORE(__stcs)
OPTEST_STORE(__stwt)
#undef OPTEST_LOAD
#undef OPTEST_STORE

inline void __builtin_assume(bool) {}
