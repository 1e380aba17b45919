#include "packs.cuh"

template <typename T>
__global__ void __launch_bounds__(kBlock)
    scale(const T* x, T* out, Wide<T> factor, Wide<T> bias, bool bias_after_scale, Flat flat) {
  const auto affine = [=](T x) {
    if constexpr (is_floating<T>) {
      return narrow<T>(bias_after_scale ? fma(widen(x), factor, bias) : (widen(x) + bias) * factor);
    } else {
      const Wrapping<T> value = x;
      return T(bias_after_scale ? value * factor + bias : (value + bias) * factor);
    }
  };
  map<kFullWidth<T>>(flat, affine, out, x);
}
