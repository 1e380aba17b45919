// The maths functions that CUDA adds to <math.h>. The fast, approximate ones are accurate here.
#pragma once

#define OPTEST_MIN_MAX(Result, A, B)                    \
  inline Result min(A a, B b) { return b < a ? b : a; } \
  inline Result max(A a, B b) { return a < b ? b : a; }
#define OPTEST_MIN_MAX_OF(Integer)                                     \
  OPTEST_MIN_MAX(Integer, Integer, Integer)                            \
  OPTEST_MIN_MAX(unsigned Integer, unsigned Integer, unsigned Integer) \
  OPTEST_MIN_MAX(unsigned Integer, unsigned Integer, Integer)          \
  OPTEST_MIN_MAX(unsigned Integer, Integer, unsigned Integer)
OPTEST_MIN_MAX_OF(int)
OPTEST_MIN_MAX_OF(long)
OPTEST_MIN_MAX_OF(long long)
#undef OPTEST_MIN_MAX_OF
#undef OPTEST_MIN_MAX

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(optest::Bits a, optest::Bits b) { return min(a, b); }
inline unsigned long long ullmax(optest::Bits a, optest::Bits b) { return max(a, b); }

// On floats these are fmin and fmax, which drop a NaN.
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }

namespace optest {

// Reduced exactly, so that whole and half turns give exact zeros.
inline long double sin_pi(long double x) {
  x = remainderl(x, 2);
  return sinl(M_PIl * (x > 0.5 ? 1 - x : x < -0.5 ? -1 - x : x));
}
inline long double cos_pi(long double x) { return sin_pi(0.5 - fabsl(remainderl(x, 2))); }

// Bisects the bit patterns of the non-negative doubles, which are in numeric order.
OPTEST_OUTLINE double inverse_erf(double y) {
  const long double target = fabs(y);
  if (!(target < 1)) return target == 1 ? y * INFINITY : NAN;
  Bits low = 0, high = to_bits(double(INFINITY));
  while (low < high) {
    const Bits middle = low + (high - low) / 2;
    const double x = from_bits<double>(middle);
    const bool below = target < 0.5 ? erfl(x) < target : erfcl(x) > 1 - target;
    below ? low = middle + 1 : high = middle;
  }
  return copysign(from_bits<double>(low), y);
}

}  // namespace optest

// As templates they give way to the versions that newer C libraries declare.
#define OPTEST_UNARY(name, expression)                                       \
  template <class = void> double name(double x) { return expression; }       \
  template <class = void> float name##f(float x) { return name(double(x)); } \
  template <class T> std::enable_if_t<std::is_same_v<T, float>, T> name(T x) { return name##f(x); }
OPTEST_UNARY(rsqrt, 1 / sqrt(x))
OPTEST_UNARY(rcbrt, 1 / cbrt(x))
OPTEST_UNARY(sinpi, optest::sin_pi(x))
OPTEST_UNARY(cospi, optest::cos_pi(x))
OPTEST_UNARY(normcdf, erfcl(-x* M_SQRT1_2l) / 2)
OPTEST_UNARY(erfinv, optest::inverse_erf(x))
#undef OPTEST_UNARY

inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline void sincos(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sinpi(x), *cosine = cospi(x);
}
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }

// The C library declares these names too, but does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

#define OPTEST_ARITHMETIC(prefix, Real)                        \
  inline Real prefix##add_rn(Real a, Real b) { return a + b; } \
  inline Real prefix##sub_rn(Real a, Real b) { return a - b; } \
  inline Real prefix##mul_rn(Real a, Real b) { return a * b; } \
  inline Real prefix##div_rn(Real a, Real b) { return a / b; } \
  inline Real prefix##rcp_rn(Real x) { return 1 / x; }         \
  inline Real prefix##sqrt_rn(Real x) { return sqrt(x); }
OPTEST_ARITHMETIC(__f, float)
OPTEST_ARITHMETIC(__d, double)
#undef OPTEST_ARITHMETIC

inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
