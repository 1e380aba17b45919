#include "indexing.cuh"

template <typename Out> struct Plus {
  template <typename X, typename T> DEVICE Out operator()(X x, T y) const {
    if constexpr (is_floating<T>) return narrow<Out>(widen(x) + widen(y));
    else return T(Wrapping<T>(x) + Wrapping<T>(y));
  }
};

// X and Out are float where they hold the partial sums of many 16-bit terms.
template <typename T, typename X = T, typename Out = T>
__global__ void __launch_bounds__(kBlock) add(const X* x, const T* y, Out* out, Flat flat) {
  using Widest = Choose<(sizeof(X) > sizeof(Out)), X, Out>;
  map<kFullWidth<Widest>>(flat, Plus<Out>(), out, x, y);
}

// An operand is `dense` unless it is broadcast along the innermost axis.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    add_broadcast(const T* x, const T* y, T* out, const __grid_constant__ Walk<2> packs,
                  bool x_dense, bool y_dense) {
  GRID_STRIDE (pack, packs.count) {
    const auto offsets = packs.at(pack);
    store(out + pack * Width, lanewise(Plus<T>(), load_or_repeat<Width>(x + offsets.of[0], x_dense),
                                       load_or_repeat<Width>(y + offsets.of[1], y_dense)));
  }
}
