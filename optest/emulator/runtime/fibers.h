// Stacks on which CUDA threads can be suspended. A thread that ends hands its fiber to the next.
#pragma once

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "findings.h"

[[noreturn]] inline void give_up(const char* what) {
  perror(what);
  _exit(1);
}

class Stacks {
 public:
  static constexpr size_t COUNT = 1024;     // a block's threads may all wait at once
  static constexpr size_t BYTES = 1 << 20;  // twice the local memory that CUDA allows a thread
  static constexpr size_t GUARD = 1 << 16;  // the largest page size

  Stacks() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    start_ = static_cast<char*>(mmap(nullptr, COUNT * BYTES, PROT_NONE, flags, -1, 0));
    if (start_ == MAP_FAILED) give_up("cannot reserve the threads' stacks");
  }

  bool holds(uintptr_t address) const { return address - uintptr_t(start_) < COUNT * BYTES; }

  stack_t take() {
    char* bottom = start_ + used_ * BYTES + GUARD;
    if (mprotect(bottom, BYTES - GUARD, PROT_READ | PROT_WRITE)) give_up("cannot map a stack");
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    return {bottom, 0, BYTES - GUARD - used_++ % 64 * 320};
  }

 private:
  char* start_;
  size_t used_ = 0;
};

inline Stacks stacks;

// The builtin jumps save three registers; swapcontext would make a system call each time.
struct Context {
  void* registers[5];
};

[[noreturn]] __attribute__((noipa)) inline void jump_to(Context& target) {
  __builtin_longjmp(target.registers, 1);
}

__attribute__((noipa)) inline void switch_context(Context& from, Context& to) {
  if (!__builtin_setjmp(from.registers)) jump_to(to);
}

// Runs `body` on a new stack until it first switches back to `from`.
__attribute__((noipa)) inline void start_fiber(Context& from, void (*body)()) {
  ucontext_t fresh;
  getcontext(&fresh);
  fresh.uc_stack = stacks.take();
  fresh.uc_link = nullptr;
  makecontext(&fresh, body, 0);
  if (!__builtin_setjmp(from.registers)) setcontext(&fresh);
}
