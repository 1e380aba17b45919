// Atomics, for the types that CUDA has them for. As templates they give way to a source's own.
#pragma once

namespace optest {

template <class T, class... Allowed>
using OneOf = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), T>;

template <class T> using Word = OneOf<T, int, unsigned>;
template <class T> using Bitwise = OneOf<T, int, unsigned, unsigned long long, long long>;
template <class T> using Swappable = OneOf<T, int, unsigned, unsigned long long, unsigned short>;
template <class T> using Exchangeable = OneOf<T, int, unsigned, unsigned long long, float>;
template <class T>
using Addable = OneOf<T, int, unsigned, unsigned long long, float, double, __half, __half2,
                      __nv_bfloat16, __nv_bfloat162>;

template <class T, class Update> T atomic(T* address, Kind kind, Update update) {
  const T old = from_bits<T>(optest_atomic_begin(address, sizeof(T), kind));
  optest_atomic_end(address, sizeof(T), to_bits<T>(update(old)));
  return old;
}

}  // namespace optest

#define OPTEST_ATOMIC_IN_SCOPE(name, Type, kind, result, ...)                               \
  template <class T> optest::Type<T> name(T* address, __VA_ARGS__) {                        \
    return optest::atomic(address, optest::Kind::kind, [&](T old) -> T { return result; }); \
  }
#define OPTEST_ATOMIC(name, ...)                    \
  OPTEST_ATOMIC_IN_SCOPE(name, __VA_ARGS__)         \
  OPTEST_ATOMIC_IN_SCOPE(name##_block, __VA_ARGS__) \
  OPTEST_ATOMIC_IN_SCOPE(name##_system, __VA_ARGS__)

OPTEST_ATOMIC(atomicAdd, Addable, ATOMIC, old + value, optest::Addable<T> value)
OPTEST_ATOMIC(atomicSub, Word, ATOMIC, old - value, optest::Word<T> value)
OPTEST_ATOMIC(atomicMin, Bitwise, ATOMIC, min(old, value), optest::Bitwise<T> value)
OPTEST_ATOMIC(atomicMax, Bitwise, ATOMIC, max(old, value), optest::Bitwise<T> value)
OPTEST_ATOMIC(atomicAnd, Bitwise, ATOMIC, old& value, optest::Bitwise<T> value)
OPTEST_ATOMIC(atomicOr, Bitwise, ATOMIC, old | value, optest::Bitwise<T> value)
OPTEST_ATOMIC(atomicXor, Bitwise, ATOMIC, old ^ value, optest::Bitwise<T> value)
OPTEST_ATOMIC(atomicInc, Word, ATOMIC, old >= limit ? 0 : old + 1, unsigned limit)
OPTEST_ATOMIC(atomicDec, Word, ATOMIC, old == 0 || old > limit ? limit : old - 1, unsigned limit)
OPTEST_ATOMIC(atomicExch, Exchangeable, EXCHANGE, value, optest::Exchangeable<T> value)
OPTEST_ATOMIC(atomicCAS, Swappable, EXCHANGE, old == expected ? value : old,
              optest::Swappable<T> expected, optest::Swappable<T> value)

#undef OPTEST_ATOMIC
#undef OPTEST_ATOMIC_IN_SCOPE
