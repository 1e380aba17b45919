// What compiled kernels call in the worker, beside the compiler's sanitizer hooks.
#pragma once

namespace optest {

using Bits = unsigned long long;

constexpr int WARP_SIZE = 32;
constexpr unsigned PARAMETER_SLOT = 16;  // each argument starts at a multiple of this

// EXCHANGE is an atomic that plain reads may race with: compare-and-swap loops start from one.
enum class Kind : unsigned { READ, WRITE, ATOMIC, EXCHANGE };

// Only PTX has the last two: a warp's arrival at a counted barrier, and any other joint step.
enum class Collective { SHUFFLE, BALLOT, MATCH, SYNC, ACTIVE_MASK, ARRIVE, TOGETHER };

}  // namespace optest

extern "C" {
// Both return once every thread concerned has called them. A barrier counts true predicates.
int optest_barrier(bool predicate, int label);
optest::Bits optest_collective(optest::Collective, unsigned mask, optest::Bits value, int source);

void optest_access(const volatile void* address, unsigned long size, optest::Kind);
// No other thread runs between the two halves of an atomic.
optest::Bits optest_atomic_begin(const volatile void* address, unsigned size, optest::Kind);
void optest_atomic_end(volatile void* address, unsigned size, optest::Bits value);
void optest_fence(bool whole_device);
void optest_yield();
[[noreturn]] void optest_trap();
}
