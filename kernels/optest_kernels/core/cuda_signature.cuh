// Describes a kernel's parameters as template arguments, so that they can be read from a mangled
// name with no GPU and no parsing of source text. cuda_signature.py decodes them.
#pragma once

struct __half;
struct __nv_bfloat16;

namespace optest_signature {

enum Kind : unsigned { OTHER, BOOL, SIGNED, UNSIGNED, FLOAT, HALF, BFLOAT16, CHAR };
constexpr unsigned POINTER = 1 << 4, CONST = 1 << 5, SIZE_SHIFT = 8;

template <class T> struct KindOf { static constexpr unsigned value = OTHER; };
#define OPTEST_KIND(T, KIND) \
  template <> struct KindOf<T> { static constexpr unsigned value = KIND; };
OPTEST_KIND(bool, BOOL)
OPTEST_KIND(char, CHAR)
OPTEST_KIND(signed char, SIGNED)
OPTEST_KIND(short, SIGNED)
OPTEST_KIND(int, SIGNED)
OPTEST_KIND(long, SIGNED)
OPTEST_KIND(long long, SIGNED)
OPTEST_KIND(unsigned char, UNSIGNED)
OPTEST_KIND(unsigned short, UNSIGNED)
OPTEST_KIND(unsigned, UNSIGNED)
OPTEST_KIND(unsigned long, UNSIGNED)
OPTEST_KIND(unsigned long long, UNSIGNED)
OPTEST_KIND(float, FLOAT)
OPTEST_KIND(double, FLOAT)
OPTEST_KIND(__half, HALF)
OPTEST_KIND(__nv_bfloat16, BFLOAT16)
#undef OPTEST_KIND

// A pointer's target may be void or incomplete, so only numbers are measured.
template <class T, unsigned K = KindOf<T>::value> struct Target {
  static constexpr unsigned value = K | sizeof(T) << SIZE_SHIFT;
};
template <class T> struct Target<T, OTHER> { static constexpr unsigned value = OTHER; };

template <class T> struct Code {
  static constexpr unsigned value =
      (__is_enum(T) ? SIGNED : KindOf<T>::value) | sizeof(T) << SIZE_SHIFT;
};
template <class T> struct Code<T*> {
  static constexpr unsigned value = Target<T>::value | POINTER;
};
template <class T> struct Code<const T*> {
  static constexpr unsigned value = Code<T*>::value | CONST;
};
template <class T> struct Code<volatile T*> : Code<T*> {};
template <class T> struct Code<const volatile T*> : Code<const T*> {};

template <unsigned... Code> struct Codes {};

template <class... Parameter>
__host__ __device__ Codes<Code<Parameter>::value...> of(void (*)(Parameter...));

}  // namespace optest_signature
