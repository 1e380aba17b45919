// Bias, residual and activation in one pass over the result of cuDNN's convolution.
#include "indexing.cuh"

// The bias comes in either type, or not at all. `out` may be `sums` or `residual`. The data is
// (outer, channels, inner), so a pack holds neighbouring channels if `inner` is 1, else one.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    epilogue(const T* sums, const T* bias, const Wide<T>* wide_bias, const T* residual, T* out,
             Wide<T> low, Wide<T> high, i64 packs, Divisor channels, Divisor inner) {
  const auto add = [](Wide<T> sum, auto term) { return sum + widen(term); };
  const auto activate = [&](Wide<T> sum) {
    return narrow<T>(sum < low ? low : sum > high ? high : sum);  // NaN fails both tests
  };
  GRID_STRIDE (pack, packs) {
    const i64 offset = pack * Width;
    i64 plane = inner.quotient(offset);
    const i64 channel = channels.peel(plane);
    const bool along_channels = inner.value == 1;
    auto sum = lanewise([](T x) { return widen(x); }, load<Width>(sums + offset));
    if (bias) sum = lanewise(add, sum, load_or_repeat<Width>(bias + channel, along_channels));
    if (wide_bias)
      sum = lanewise(add, sum, load_or_repeat<Width>(wide_bias + channel, along_channels));
    if (residual) sum = lanewise(add, sum, load<Width>(residual + offset));
    store(out + offset, lanewise(activate, sum));
  }
}
