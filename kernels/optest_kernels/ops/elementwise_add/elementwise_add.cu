#include "indexing.cuh"

struct Plus {
  template <typename T> DEVICE T operator()(T x, T y) const {
    if constexpr (is_floating<T>) return narrow<T>(widen(x) + widen(y));
    else return T(Wrapping<T>(x) + Wrapping<T>(y));
  }
};

template <typename T>
__global__ void __launch_bounds__(kBlock) add(const T* x, const T* y, T* out, Flat flat) {
  map<kFullWidth<T>>(flat, Plus(), out, x, y);
}

// An operand is `dense` unless it is broadcast along the innermost axis.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    add_broadcast(const T* x, const T* y, T* out, const __grid_constant__ Walk<2> packs,
                  bool x_dense, bool y_dense) {
  GRID_STRIDE (pack, packs.count) {
    const auto offsets = packs.at(pack);
    store(out + pack * Width, lanewise(Plus(), load_or_repeat<Width>(x + offsets.of[0], x_dense),
                                       load_or_repeat<Width>(y + offsets.of[1], y_dense)));
  }
}
