// The convolution of conv2d.cu, finished in registers so that it is rounded and stored once.
#include "contraction.cuh"

// The bias comes in either type, or not at all. `out` may be `residual`.
template <typename T>
__global__ void __launch_bounds__(kBlock, kResidentTiles<T>)
    fused_convolve(const T* __restrict__ x, const T* __restrict__ filter, const T* bias,
                   const Wide<T>* wide_bias, const T* residual, T* out, Wide<T> low, Wide<T> high,
                   const __grid_constant__ Contraction shape) {
  contract</*Padded=*/true>(shape, x, filter, [&](i64 offset, i64 channel, Wide<T> sum) {
    if (bias) sum += widen(bias[channel]);
    if (wide_bias) sum += wide_bias[channel];
    if (residual) sum += widen(residual[offset]);
    out[offset] = narrow<T>(sum < low ? low : sum > high ? high : sum);  // NaN fails both tests
  });
}
