// Barriers, fences, and the operations of a warp.
#pragma once

// Each barrier in the source gets a label, since the optimiser may copy or merge their calls.
// These are negative, and those of cooperative groups are line numbers.
inline void optest_sync(int label) { optest_barrier(false, label); }
inline int optest_sync_or(int predicate, int label) { return optest_barrier(predicate, label) != 0; }
inline int optest_sync_and(int predicate, int label) {
  return optest_barrier(!predicate, label) == 0;
}
#define __syncthreads() optest_sync(~__COUNTER__)
#define __syncthreads_count(...) optest_barrier((__VA_ARGS__), ~__COUNTER__)
#define __syncthreads_or(...) optest_sync_or((__VA_ARGS__), ~__COUNTER__)
#define __syncthreads_and(...) optest_sync_and((__VA_ARGS__), ~__COUNTER__)

inline void __threadfence_block() { optest_fence(false); }
inline void __threadfence() { optest_fence(true); }
inline void __threadfence_system() { optest_fence(true); }
inline void __nanosleep(unsigned) { optest_yield(); }
[[noreturn]] inline void __trap() { optest_trap(); }

namespace optest {

inline int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP_SIZE;
}

template <class T> T shuffle(unsigned mask, T value, int source) {
  static_assert(sizeof(T) <= sizeof(Bits), "a shuffle moves at most 8 bytes");
  return from_bits<T>(optest_collective(Collective::SHUFFLE, mask, to_bits(value), source));
}

template <class T, class Combine> T reduce(unsigned mask, T value, T total, Combine combine) {
  for (unsigned lanes = optest_collective(Collective::BALLOT, mask, 1, 0); lanes;
       lanes &= lanes - 1)
    total = combine(total, shuffle(mask, value, __builtin_ctz(lanes)));
  return total;
}

}  // namespace optest

// `width` splits the warp into groups; a lane whose source is beyond its group keeps its value.
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return optest::shuffle(mask, value, (optest::lane() & -width) + (source & (width - 1)));
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = optest::lane(), source = lane - int(delta % optest::WARP_SIZE);
  return optest::shuffle(mask, value, source >= (lane & -width) ? source : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = optest::lane(), source = lane + int(delta % optest::WARP_SIZE);
  return optest::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
  const int lane = optest::lane(), source = lane ^ (lane_mask & (optest::WARP_SIZE - 1));
  return optest::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}

inline void __syncwarp(unsigned mask = 0xffffffff) {
  optest_collective(optest::Collective::SYNC, mask, 0, 0);
}
inline unsigned __activemask(int line = __builtin_LINE()) {
  return optest_collective(optest::Collective::ACTIVE_MASK, 0xffffffff, line, 0);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return optest_collective(optest::Collective::BALLOT, mask, predicate != 0, 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline int __uni_sync(unsigned mask, int predicate) {
  return __all_sync(mask, predicate) | !__any_sync(mask, predicate);
}
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  return optest_collective(optest::Collective::MATCH, mask, optest::to_bits(value), 0);
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all_equal) {
  const unsigned equal = __match_any_sync(mask, value);
  *all_equal = equal == __ballot_sync(mask, 1);
  return *all_equal ? mask : 0;
}

#define OPTEST_REDUCE(name, T, start, expression)                                      \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                            \
    return optest::reduce<T>(mask, value, start, [](T a, T b) { return expression; }); \
  }
OPTEST_REDUCE(add, int, 0, a + b)
OPTEST_REDUCE(add, unsigned, 0, a + b)
OPTEST_REDUCE(min, int, value, min(a, b))
OPTEST_REDUCE(min, unsigned, value, min(a, b))
OPTEST_REDUCE(max, int, value, max(a, b))
OPTEST_REDUCE(max, unsigned, value, max(a, b))
OPTEST_REDUCE(and, unsigned, value, a& b)
OPTEST_REDUCE(or, unsigned, value, a | b)
OPTEST_REDUCE(xor, unsigned, 0, a ^ b)
#undef OPTEST_REDUCE
