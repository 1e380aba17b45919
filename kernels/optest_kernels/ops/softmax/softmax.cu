// softmax and its cross entropy. A team takes a line and reads it several times; only the first
// pass reaches device memory unless the line outgrows the cache.
#include "indexing.cuh"
#include "teams.cuh"

// The array as (outer, length, inner). Packs are wider than 1 only where inner is 1.
struct Lines {
  i64 count, length;
  Divisor inner;
};

// The part of one line that this thread handles.
template <int Width> struct Line {
  Team team;
  i64 number, origin, stride, length;

  // Calls body(offset, position along the line) for each of its packs.
  template <typename Body> DEVICE void each_pack(Body body) const {
#pragma unroll 2
    for (i64 position = team.member * Width; position < length; position += team.size * Width) {
      body(origin + position * stride, position);
    }
  }
};

template <int Width, typename Body> DEVICE void each_line(const Lines& lines, Body body) {
  const Team team(lines.inner.value == 1);
  team.each_line(lines.count, [&](i64 number, bool active) {
    i64 outer = number;
    const i64 inner = lines.inner.peel(outer), stride = lines.inner.value;
    const i64 origin = outer * lines.length * stride + inner;
    body(Line<Width>{team, number, origin, stride, active ? lines.length : 0}, active);
  });
}

// The denominator is 1 + rest. Keeping that 1 apart preserves the small loss and gradient of a
// confident prediction, which 1 + rest would round away.
template <typename T> struct Distribution {
  Wide<T> peak, rest, inverse;

  DEVICE Wide<T> weight(T logit) const { return exp(widen(logit) - peak); }
  DEVICE Wide<T> operator()(T logit) const { return weight(logit) * inverse; }
};

struct Denominator {
  double below_peak, at_peak;

  DEVICE Denominator operator+(Denominator other) const {
    return {below_peak + other.below_peak, at_peak + other.at_peak};
  }
};

template <typename T, int Width>
DEVICE Distribution<T> distribution(const Line<Width>& line, const T* x) {
  // A NaN need not win the maximum: it reaches the denominator anyway.
  Wide<T> peak = -infinity<Wide<T>>();
  line.each_pack([&](i64 offset, i64) {
    const auto logits = load<Width>(x + offset);
    EACH (lane, Width) peak = fmax(peak, widen(logits[lane]));
  });
  peak = line.team.combine(double(peak), [](double a, double b) { return fmax(a, b); });

  Denominator sum = {};
  line.each_pack([&](i64 offset, i64) {
    const auto logits = load<Width>(x + offset);
    Wide<T> below_peak = 0, at_peak = 0;
    EACH (lane, Width) {
      const Wide<T> shifted = widen(logits[lane]) - peak;
      if (shifted == 0) at_peak += 1;
      else below_peak += exp(shifted);
    }
    sum = sum + Denominator{below_peak, at_peak};
  });
  sum = line.team.sum(sum);
  const Wide<T> rest = sum.below_peak + (sum.at_peak - 1);
  return {peak, rest, 1 / (1 + rest)};
}

// The weight of each class in the loss: soft labels as they are, or a hard label as one 1.
template <typename T> struct Labels {
  const T* soft;
  i64 hard;
  bool ignored;

  DEVICE Labels(const T* soft, const i64* classes, i64 line, i64 ignore_index)
      : soft(soft), hard(classes ? classes[line] : 0), ignored(classes && hard == ignore_index) {}

  template <int Width> DEVICE Pack<Wide<T>, Width> at(i64 offset, i64 position) const {
    if (soft) return lanewise([](T label) { return widen(label); }, load<Width>(soft + offset));
    Pack<Wide<T>, Width> weights;
    EACH (lane, Width) weights[lane] = position + lane == hard;
    return weights;
  }
};

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    softmax(const T* __restrict__ x, T* __restrict__ out, Lines lines) {
  each_line<Width>(lines, [&](const Line<Width>& line, bool) {
    const auto p = distribution(line, x);
    line.each_pack([&](i64 offset, i64) {
      store(out + offset, lanewise([&](T x) { return narrow<T>(p(x)); }, load<Width>(x + offset)));
    });
  });
}

// dx = p * (dy - the mean of dy under p)
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    softmax_grad(const T* __restrict__ dy, const T* __restrict__ x, T* __restrict__ dx,
                 Lines lines) {
  each_line<Width>(lines, [&](const Line<Width>& line, bool) {
    const auto p = distribution(line, x);
    double sum = 0;
    line.each_pack([&](i64 offset, i64) {
      const auto seeds = load<Width>(dy + offset), logits = load<Width>(x + offset);
      Wide<T> part = 0;
      EACH (lane, Width) part += p(logits[lane]) * widen(seeds[lane]);
      sum += part;
    });
    const Wide<T> mean = line.team.sum(sum);
    const auto gradient = [&](T dy, T x) { return narrow<T>(p(x) * (widen(dy) - mean)); };
    line.each_pack([&](i64 offset, i64) {
      store(dx + offset, lanewise(gradient, load<Width>(dy + offset), load<Width>(x + offset)));
    });
  });
}

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    cross_entropy(const T* __restrict__ x, const T* soft, const i64* classes, i64 ignore_index,
                  T* __restrict__ out, T* __restrict__ loss, Lines lines) {
  each_line<Width>(lines, [&](const Line<Width>& line, bool active) {
    const auto p = distribution(line, x);
    const Labels<T> labels(soft, classes, line.number, ignore_index);
    const Wide<T> log_denominator = log1p(p.rest);
    double sum = 0;
    line.each_pack([&](i64 offset, i64 position) {
      const auto logits = load<Width>(x + offset);
      const auto weights = labels.template at<Width>(offset, position);
      EACH (lane, Width) {
        if (weights[lane] == 0) continue;  // so that a logit of -inf adds nothing
        sum += weights[lane] * (double(p.peak) - widen(logits[lane]) + log_denominator);
      }
      store(out + offset, lanewise([&](T x) { return narrow<T>(p(x)); }, logits));
    });
    sum = line.team.sum(sum);
    if (active && line.team.member == 0) loss[line.number] = narrow<T>(labels.ignored ? 0 : sum);
  });
}

// dx = dloss * (p * the sum of the labels - label)
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    cross_entropy_grad(const T* __restrict__ x, const T* soft, const i64* classes, i64 ignore_index,
                       const T* __restrict__ dloss, T* __restrict__ dx, Lines lines) {
  each_line<Width>(lines, [&](const Line<Width>& line, bool) {
    const auto p = distribution(line, x);
    const Labels<T> labels(soft, classes, line.number, ignore_index);
    Wide<T> total = 1;
    if (soft) {
      double sum = 0;
      line.each_pack([&](i64 offset, i64 position) {
        const auto weights = labels.template at<Width>(offset, position);
        EACH (lane, Width) sum += weights[lane];
      });
      total = line.team.sum(sum);
    }
    const Wide<T> seed = widen(dloss[line.number]);
    const auto gradient = [&](T x, Wide<T> label) {
      const Wide<T> excess = ((p.weight(x) * total - label) - label * p.rest) * p.inverse;
      return narrow<T>(labels.ignored ? 0 : seed * excess);
    };
    line.each_pack([&](i64 offset, i64 position) {
      const auto weights = labels.template at<Width>(offset, position);
      store(dx + offset, lanewise(gradient, load<Width>(x + offset), weights));
    });
  });
}
