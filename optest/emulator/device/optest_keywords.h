// CUDA's keywords, in terms that the host compiler knows. They follow every system header.
#pragma once

// Code guarded by this macro is the code a GPU runs, so it is the code to test.
#define __CUDA_ARCH__ 800
#define __OPTEST_EMULATED__ 1

// thread_local is the one storage class that is also valid after `extern` or `static`, and it
// gathers all shared variables in one segment. No variable is as large as its alignment, so
// each is followed by a gap in which an overrun can be recognised.
#undef __shared__
#define __shared__ __attribute__((aligned(65536))) thread_local

// Constant memory changes only from the host, which the emulator does not offer.
#undef __constant__
#define __constant__

// The compiler does not instrument the aggregates that a call passes, so nothing stays a call.
#define __noinline__

// CUDA allows alignas after __shared__, where standard C++ allows only a GNU attribute.
#define alignas(...) __attribute__((aligned(optest::alignment<__VA_ARGS__>())))

// A function's alignment is the one number that can be attached to it and read back.
#define __launch_bounds__(threads, ...) __attribute__((aligned(optest::thread_bound(threads))))

namespace optest {

template <class T> constexpr unsigned alignment() { return alignof(T); }
template <unsigned Bytes> constexpr unsigned alignment() { return Bytes; }

constexpr unsigned thread_bound(unsigned threads, unsigned bound = WARP_SIZE) {
  return bound >= threads ? bound : thread_bound(threads, 2 * bound);
}

}  // namespace optest

// NVRTC has no <stdint.h>, so sources define these two themselves, as long long.
#define int64_t optest_int64_t
#define uint64_t optest_uint64_t
typedef long long int64_t;
typedef unsigned long long uint64_t;

// Short copies become plain loads and stores, which are instrumented; others are not.
#define memcpy optest_memcpy
#define memset optest_memset

inline void* memcpy(void* target, const void* source, size_t size) {
  struct Wide {
    char bytes[16];
  };
  if (__builtin_constant_p(size) && size == sizeof(Wide))
    return &(*static_cast<Wide*>(target) = *static_cast<const Wide*>(source));
  if (!(__builtin_constant_p(size) && size <= 8 && (size & (size - 1)) == 0)) {
    optest_access(source, size, optest::Kind::READ);
    optest_access(target, size, optest::Kind::WRITE);
  }
  return __builtin_memcpy(target, source, size);
}

inline void* memset(void* target, int byte, size_t size) {
  optest_access(target, size, optest::Kind::WRITE);
  return __builtin_memset(target, byte, size);
}

namespace std {
using ::int64_t, ::uint64_t, ::memcpy, ::memset;
}
