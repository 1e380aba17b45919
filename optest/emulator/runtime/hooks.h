// The functions that compiled kernels call: our own, and those the compiler's sanitizers insert.
// No sanitizer library is linked; these take its place.
#pragma once

#include "scheduler.h"

inline void plain_access(const volatile void* pointer, size_t size, Kind kind, uintptr_t site) {
  memory.check(uintptr_t(pointer), size, kind, site);
}

inline void atomic_access(const volatile void* pointer, unsigned size, Kind kind, uintptr_t site) {
  scheduler.poll();
  ordering.acquire();
  if (uintptr_t(pointer) % size) memory.misaligned(uintptr_t(pointer), size, site);
  plain_access(pointer, size, kind, site);
}

// Volatile global memory is how blocks signal each other. In shared memory it stands for a warp
// in lockstep, which no GPU since Volta promises, so there it excuses nothing.
inline void volatile_access(const volatile void* pointer, unsigned size, Kind kind,
                            uintptr_t site) {
  if (memory.is_writable_global(uintptr_t(pointer)))
    return atomic_access(pointer, size, Kind::EXCHANGE, site);
  scheduler.poll();
  plain_access(pointer, size, kind, site);
}

// The start of what UndefinedBehaviorSanitizer passes.
struct SourceLocation {
  const char* file;
  uint32_t line, column;
};
struct TypeMismatch {
  SourceLocation location;
  const void* type;
  unsigned char log_alignment;
};

constexpr unsigned WIDEST_ACCESS = 16;  // bytes; a GPU splits anything wider

extern "C" {

#define SIZED_HOOKS(size)                                                                    \
  void __tsan_read##size(void* p) { plain_access(p, size, Kind::READ, CALLER); }             \
  void __tsan_write##size(void* p) { plain_access(p, size, Kind::WRITE, CALLER); }           \
  void __tsan_volatile_read##size(void* p) { volatile_access(p, size, Kind::READ, CALLER); } \
  void __tsan_volatile_write##size(void* p) { volatile_access(p, size, Kind::WRITE, CALLER); }
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)

void __tsan_init() {}
void __tsan_vptr_update(void* p, void*) { plain_access(p, sizeof p, Kind::WRITE, CALLER); }
void __tsan_read_range(void* p, size_t size) { plain_access(p, size, Kind::READ, CALLER); }
void __tsan_write_range(void* p, size_t size) { plain_access(p, size, Kind::WRITE, CALLER); }

void __ubsan_handle_type_mismatch_v1(const TypeMismatch* data, uintptr_t address) {
  const unsigned alignment = std::min(1u << data->log_alignment, WIDEST_ACCESS);
  if (address % alignment) memory.misaligned(address, alignment, CALLER);
}
void __ubsan_handle_out_of_bounds(const void*, intptr_t index) {
  report("bad_index", CALLER, {{"index", index}});
}
void __ubsan_handle_float_cast_overflow(const void*, uintptr_t) {
  report("bad_conversion", CALLER);
}
void __ubsan_handle_shift_out_of_bounds(const void*, uintptr_t, uintptr_t) {
  report("bad_shift", CALLER);
}
void __ubsan_handle_divrem_overflow(const void*, uintptr_t, uintptr_t) {
  report("bad_division", CALLER);
}

void __assert_fail(const char*, const char*, unsigned, const char*) noexcept {
  report("assertion", CALLER);
}
void optest_trap() { report("trap", CALLER); }

int optest_barrier(bool predicate, int label) {
  return scheduler.barrier(predicate, label, CALLER);
}
Bits optest_collective(Collective operation, unsigned mask, Bits value, int source) {
  return scheduler.collective(operation, mask, value, source, CALLER);
}
void optest_yield() { scheduler.yield(); }
void optest_fence(bool whole_device) { ordering.release(whole_device); }

void optest_access(const volatile void* p, unsigned long size, Kind kind) {
  plain_access(p, size, kind, CALLER);
}
Bits optest_atomic_begin(const volatile void* p, unsigned size, Kind kind) {
  atomic_access(p, size, kind, CALLER);
  Bits bits = 0;
  memcpy(&bits, const_cast<const void*>(p), size);
  return bits;
}
void optest_atomic_end(volatile void* p, unsigned size, Bits bits) {
  memcpy(const_cast<void*>(p), &bits, size);
}

}  // extern "C"
