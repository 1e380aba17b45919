#include "packs.cuh"

// NaN fails the comparison, so it passes through.
template <typename T> DEVICE T unless_inactive(T x, T value) {
  return widen(x) <= 0 ? narrow<T>(0.0f) : value;
}

template <typename T>
__global__ void __launch_bounds__(kBlock) relu(const T* x, T* out, Flat flat) {
  map<kFullWidth<T>>(flat, [](T x) { return unless_inactive(x, x); }, out, x);
}

template <typename T>
__global__ void __launch_bounds__(kBlock) relu_grad(const T* dy, const T* x, T* dx, Flat flat) {
  map<kFullWidth<T>>(flat, [](T dy, T x) { return unless_inactive(x, dy); }, dx, dy, x);
}
