// Reductions over a tile.
#pragma once

#include "../cooperative_groups.h"

namespace cooperative_groups {

#define OPTEST_OPERATION(name, expression)              \
  template <class T> struct name {                      \
    T operator()(T a, T b) const { return expression; } \
  };
OPTEST_OPERATION(plus, a + b)
OPTEST_OPERATION(less, b < a ? b : a)
OPTEST_OPERATION(greater, a < b ? b : a)
OPTEST_OPERATION(bit_and, a& b)
OPTEST_OPERATION(bit_or, a | b)
OPTEST_OPERATION(bit_xor, a ^ b)
#undef OPTEST_OPERATION

template <class Tile, class T, class Combine> T reduce(const Tile& tile, T value, Combine combine) {
  for (int by = tile.size() / 2; by; by /= 2) value = combine(value, tile.shfl_xor(value, by));
  return value;
}

}  // namespace cooperative_groups
