// Sums over any axes: means, the gradients of broadcasts, and the parts of a split product.
#include "reduce.cuh"
#include "sums.cuh"

template <typename In, typename Out> struct SumJob {
  using State = Sum<In>;
  const In* x;
  Out* out;
  i64 divisor;

  DEVICE State start(i64) const { return {}; }

  template <int Width> DEVICE void add(State (&sums)[Width], i64 offset) const {
    const auto pack = load<Width>(x + offset);
    EACH (lane, Width) sums[lane].add(pack[lane]);
  }

  DEVICE void finish(i64 line, State sum) const { out[line] = narrow<Out>(sum.over(divisor)); }
};

template <typename In, typename Out, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    sum(const In* __restrict__ x, Out* __restrict__ out, i64 divisor, REDUCTION_PARAMETERS) {
  reduce<Width>(SumJob<In, Out>{x, out, divisor}, REDUCTION_ARGUMENTS);
}
