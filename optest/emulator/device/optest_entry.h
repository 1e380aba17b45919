// Turns a kernel into a function of no arguments, whose symbol spells out its signature.
#pragma once

#include <cuda_signature.cuh>

extern "C" const char optest_parameters[];

namespace optest {

template <class... Parameter>
constexpr unsigned offset_of(unsigned position) {
  constexpr unsigned sizes[] = {sizeof(Parameter)..., 0};
  unsigned offset = 0;
  for (unsigned i = 0; i < position; ++i)
    offset += (sizes[i] + PARAMETER_SLOT - 1) / PARAMETER_SLOT * PARAMETER_SLOT;
  return offset;
}

template <class T, unsigned Offset>
const T& parameter() {
  return *reinterpret_cast<const T*>(optest_parameters + Offset);
}

template <auto Kernel, class... Parameter, size_t... Position>
void call(void (*)(Parameter...), std::index_sequence<Position...>) {
  Kernel(parameter<Parameter, offset_of<Parameter...>(Position)>()...);
}

template <class... Parameter>
std::index_sequence_for<Parameter...> positions(void (*)(Parameter...));

template <class Codes>
struct Instance;  // its one specialisation names the `kernel`

template <int ThreadBound, class Codes>
__attribute__((flatten, used)) void entry() {
  constexpr auto kernel = Instance<Codes>::kernel;
  call<kernel>(kernel, decltype(positions(kernel)){});
}

}  // namespace optest

// A kernel's __launch_bounds__, from where optest_keywords.h left it. It is 0 if there is none,
// and for a template, of whose instances GCC reads no attributes.
#define OPTEST_BOUND_IF(threads, ...) \
  (__builtin_has_attribute(__VA_ARGS__, aligned(threads)) * threads)
#define OPTEST_BOUND(...)                                                     \
  OPTEST_BOUND_IF(32, __VA_ARGS__) | OPTEST_BOUND_IF(64, __VA_ARGS__) |       \
      OPTEST_BOUND_IF(128, __VA_ARGS__) | OPTEST_BOUND_IF(256, __VA_ARGS__) | \
      OPTEST_BOUND_IF(512, __VA_ARGS__)

#define OPTEST_ENTRY(...)                                           \
  using OptestCodes = decltype(optest_signature::of(&__VA_ARGS__)); \
  template <>                                                       \
  struct optest::Instance<OptestCodes> {                            \
    static constexpr auto kernel = &__VA_ARGS__;                    \
  };                                                                \
  template void optest::entry<OPTEST_BOUND(__VA_ARGS__), OptestCodes>();
