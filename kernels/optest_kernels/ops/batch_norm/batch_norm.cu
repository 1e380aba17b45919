// batch_norm in three steps: reduce each channel in double, turn the sums into a table of
// coefficients, and apply the table to every element.
#include "reduce.cuh"

// X as (outer, channels, inner).
struct Layout {
  i64 count, per_channel;
  Divisor channels, inner;
};

// The table has a row for each coefficient and a column for each channel. Kernels work with half
// of x - mean, which cannot overflow, and so with twice its factors. The mean comes with the
// residue of its rounding, which 1 / sqrt(epsilon) would magnify.
enum Row { kHalfMean, kHalfResidue, kTwiceFactor, kBias, kMeanSeed, kTwiceInverseStd, kSlope };

// Two sums over a channel, taken with x measured from `centre`.
struct Moments {
  double centre, first, second;

  DEVICE Moments operator+(Moments other) const {
    return {centre, first + other.first, second + other.second};
  }
};

// The batch's mean and variance. Distances from a value near the data keep the variance from
// cancelling: that is the channel's first element, or when refining, the mean found before.
template <typename T> struct MomentsJob {
  using State = Moments;
  const T* x;
  const double* estimates;
  double* statistics;
  Layout layout;

  DEVICE State start(i64 channel) const {
    const double centre =
        estimates ? estimates[2 * channel] : widen(x[channel * layout.inner.value]);
    return {isfinite(centre) ? centre : 0, 0, 0};
  }

  template <int Width> DEVICE void add(State (&sums)[Width], i64 offset) const {
    const auto pack = load<Width>(x + offset);
    EACH (lane, Width) {
      const double distance = widen(pack[lane]) - sums[lane].centre;
      sums[lane].first += distance;
      sums[lane].second += distance * distance;
    }
  }

  DEVICE void finish(i64 channel, State sums) const {
    const double shift = sums.first / layout.per_channel;
    statistics[2 * channel] = sums.centre + shift;
    statistics[2 * channel + 1] = max_or_nan(0.0, sums.second / layout.per_channel - shift * shift);
  }
};

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    moments(const T* __restrict__ x, const double* estimates, double* statistics, Layout layout,
            REDUCTION_PARAMETERS) {
  reduce<Width>(MomentsJob<T>{x, estimates, statistics, layout}, REDUCTION_ARGUMENTS);
}

// What normalizes each channel: the batch's statistics in training, else the running ones.
template <typename Float> struct Channels {
  const double* statistics;
  const Float *scale, *running_mean, *running_variance;
  double epsilon;
  Float* table;
  i64 count;

  DEVICE double mean(i64 channel) const {
    return statistics ? statistics[2 * channel] : running_mean[channel];
  }
  DEVICE double variance(i64 channel) const {
    return statistics ? statistics[2 * channel + 1] : running_variance[channel];
  }
  DEVICE void set(Row row, i64 channel, double value) const {
    table[row * count + channel] = value;
  }

  // Fills the rows that both directions use, and returns 1 / sqrt(variance + epsilon).
  DEVICE double tabulate(i64 channel) const {
    const double half = mean(channel) / 2, inverse_std = 1 / sqrt(variance(channel) + epsilon);
    set(kHalfMean, channel, half);
    set(kHalfResidue, channel, isfinite(half) ? half - Float(half) : 0);
    set(kTwiceFactor, channel, 2.0 * scale[channel] * inverse_std);
    return inverse_std;
  }
};

#define CHANNEL_PARAMETERS(Float)                                          \
  const double *statistics, const Float *scale, const Float *running_mean, \
      const Float *running_variance, double epsilon, Float *table, Layout layout
#define CHANNEL_ARGUMENTS \
  statistics, scale, running_mean, running_variance, epsilon, table, layout.channels.value

template <typename T>
__global__ void __launch_bounds__(kBlock)
    coefficients(CHANNEL_PARAMETERS(Wide<T>), const Wide<T>* bias, double momentum,
                 Wide<T>* mean_out, Wide<T>* variance_out, Wide<T>* saved_mean,
                 Wide<T>* saved_inverse_std) {
  const Channels<Wide<T>> channels{CHANNEL_ARGUMENTS};
  const auto updated = [&](double old, double batch) {
    return statistics ? momentum * old + (1 - momentum) * batch : old;
  };
  GRID_STRIDE (channel, channels.count) {
    saved_mean[channel] = channels.mean(channel);
    saved_inverse_std[channel] = channels.tabulate(channel);
    channels.set(kBias, channel, bias[channel]);
    mean_out[channel] = updated(running_mean[channel], channels.mean(channel));
    variance_out[channel] = updated(running_variance[channel], channels.variance(channel));
  }
}

// Calls body(offset, coefficients) for each pack, where coefficients(row) gives one for each lane.
template <int Width, typename Float, typename Body>
DEVICE void each_pack(const Layout& layout, const Float* table, Body body) {
  GRID_STRIDE (pack, layout.count / Width) {
    i64 plane = layout.inner.quotient(pack * Width);
    const Float* column = table + layout.channels.peel(plane);
    body(pack * Width, [&](Row row) {
      return load_or_repeat<Width>(column + row * layout.channels.value, layout.inner.value == 1);
    });
  }
}

template <int Width, typename T, typename Coefficients>
DEVICE Pack<Wide<T>, Width> half_centred(const T* x, Coefficients row) {
  const auto subtract = [](T x, auto mean, auto residue) { return widen(x) / 2 - mean - residue; };
  return lanewise(subtract, load<Width>(x), row(kHalfMean), row(kHalfResidue));
}

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    normalize(const T* __restrict__ x, const Wide<T>* __restrict__ table, T* __restrict__ y,
              Layout layout) {
  each_pack<Width>(layout, table, [&](i64 offset, auto row) {
    const auto affine = [](auto x, auto factor, auto bias) { return narrow<T>(x * factor + bias); };
    store(y + offset,
          lanewise(affine, half_centred<Width>(x + offset, row), row(kTwiceFactor), row(kBias)));
  });
}

// The gradients of scale and bias, and the table for that of x.
template <typename T> struct GradientJob {
  using State = Moments;
  const T *dy, *x;
  Wide<T>*dscale, *dbias;
  Channels<Wide<T>> channels;
  i64 per_channel;

  DEVICE State start(i64 channel) const { return {channels.mean(channel), 0, 0}; }

  template <int Width> DEVICE void add(State (&sums)[Width], i64 offset) const {
    const auto seeds = load<Width>(dy + offset), values = load<Width>(x + offset);
    EACH (lane, Width) {
      const double seed = widen(seeds[lane]);
      sums[lane].first += seed;
      sums[lane].second += seed * (widen(values[lane]) - sums[lane].centre);
    }
  }

  DEVICE void finish(i64 channel, State sums) const {
    const double inverse_std = channels.tabulate(channel);
    dbias[channel] = sums.first;
    dscale[channel] = per_channel ? sums.second * inverse_std : 0;
    channels.set(kMeanSeed, channel, sums.first / per_channel);
    channels.set(kTwiceInverseStd, channel, 2 * inverse_std);
    channels.set(kSlope, channel, sums.second * inverse_std / per_channel);
  }
};

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    parameter_grads(const T* __restrict__ dy, const T* __restrict__ x, Wide<T>* dscale,
                    Wide<T>* dbias, CHANNEL_PARAMETERS(Wide<T>), REDUCTION_PARAMETERS) {
  const GradientJob<T> job{dy, x, dscale, dbias, {CHANNEL_ARGUMENTS}, layout.per_channel};
  reduce<Width>(job, REDUCTION_ARGUMENTS);
}

// dx = factor * dy, where in training dy first loses its mean and its part along normalized x.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    input_grad(const T* __restrict__ dy, const T* __restrict__ x, const Wide<T>* __restrict__ table,
               T* __restrict__ dx, bool training, Layout layout) {
  each_pack<Width>(layout, table, [&](i64 offset, auto row) {
    auto seeds = lanewise([](T dy) { return widen(dy); }, load<Width>(dy + offset));
    if (training) {
      const auto project = [](auto dy, auto x, auto mean, auto inverse_std, auto slope) {
        return (dy - mean) - x * inverse_std * slope;
      };
      seeds = lanewise(project, seeds, half_centred<Width>(x + offset, row), row(kMeanSeed),
                       row(kTwiceInverseStd), row(kSlope));
    }
    const auto scaled = [](auto dy, auto factor) { return narrow<T>(dy * (factor / 2)); };
    store(dx + offset, lanewise(scaled, seeds, row(kTwiceFactor)));
  });
}
