// The mean or sum of integers, and the gradient. Floats go through the shared sum.
#include "reduce.cuh"

// A 128-bit two's complement sum, which no array can overflow.
struct ExactSum {
  u64 low, high;

  DEVICE static ExactSum of(i64 x) { return {u64(x), u64(x >> 63)}; }

  DEVICE ExactSum operator+(ExactSum other) const {
    const u64 sum = low + other.low;
    return {sum, high + other.high + (sum < low)};
  }

  // The truncated quotient, which fits 64 bits if it is a mean. A plain sum wraps.
  DEVICE i64 over(u64 count) const {
    if (count == 1) return i64(low);
    const bool negative = high >> 63;
    const ExactSum size = negative ? ExactSum{~low, ~high} + of(1) : *this;
    u64 remainder = size.high, quotient = size.low;
    if (remainder == 0) {
      quotient /= count;
    } else {
      // Long division: the dividend's bits shift out of `quotient` as the result's shift in.
#pragma unroll 1
      for (int bit = 0; bit < 64; ++bit) {
        remainder = remainder << 1 | quotient >> 63;
        quotient = quotient << 1 | (remainder >= count);
        if (remainder >= count) remainder -= count;
      }
    }
    return i64(negative ? 0 - quotient : quotient);
  }
};

template <typename T, typename Out> struct IntegerMeanJob {
  using State = ExactSum;
  const T* x;
  Out* out;
  i64 count;

  DEVICE State start(i64) const { return {}; }

  template <int Width> DEVICE void add(State (&sums)[Width], i64 offset) const {
    const auto pack = load<Width>(x + offset);
    EACH (lane, Width) sums[lane] = sums[lane] + ExactSum::of(pack[lane]);
  }

  DEVICE void finish(i64 line, State sum) const { out[line] = Out(sum.over(count)); }
};

template <typename T, typename Out, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    integer_mean(const T* __restrict__ x, Out* __restrict__ out, i64 count, REDUCTION_PARAMETERS) {
  reduce<Width>(IntegerMeanJob<T, Out>{x, out, count}, REDUCTION_ARGUMENTS);
}

// `packs` leads from each pack of dx into dy, which is `dense` if the innermost axis was kept.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    mean_grad(const T* __restrict__ dy, T* __restrict__ dx, const __grid_constant__ Walk<1> packs,
              bool dense, Wide<T> count) {
  const auto share = [=](T seed) { return narrow<T>(widen(seed) / count); };
  GRID_STRIDE (pack, packs.count) {
    const T* seeds = dy + packs.offset(pack);
    store(dx + pack * Width,
          dense ? lanewise(share, load<Width>(seeds)) : repeat<Width>(share(*seeds)));
  }
}
