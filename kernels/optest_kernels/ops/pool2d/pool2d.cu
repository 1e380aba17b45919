// pool2d on (images, height, width, channels); NCHW is batch * channels images of one channel.
#include "indexing.cuh"
#include "sums.cuh"
#include "teams.cuh"

struct Range {
  i64 begin, end;
};

// The windows along the height or the width; `window` is 0 where they are adaptive.
struct Axis {
  Divisor size, out, stride;
  i64 window, before;
  i64 counted_begin, counted_end;  // what an average's divisor may count

  DEVICE Range unclipped(i64 i) const {
    if (window) return {i * stride.value - before, i * stride.value - before + window};
    return {out.quotient(i * size.value), out.quotient((i + 1) * size.value + out.value - 1)};
  }

  DEVICE Range inputs(i64 i) const {
    const Range all = unclipped(i);
    return {larger(all.begin, 0ll), smaller(all.end, size.value)};
  }

  DEVICE i64 counted(i64 i) const {
    const Range all = unclipped(i);
    return smaller(all.end, counted_end) - larger(all.begin, counted_begin);
  }

  // The windows that hold input j.
  DEVICE Range windows_over(i64 j) const {
    if (!window) {
      return {size.quotient(j * out.value), size.quotient((j + 1) * out.value + size.value - 1)};
    }
    const i64 padded = j + before;
    return {padded < window ? 0 : stride.quotient(padded - window) + 1,
            smaller(stride.quotient(padded) + 1, out.value)};
  }
};

struct Pooling {
  Axis rows, columns;
  Divisor channel_packs;
  i64 packs;  // in the array that the kernel writes

  template <typename Float> DEVICE Float divisor(i64 row, i64 column) const {
    return Float(rows.counted(row)) * Float(columns.counted(column));
  }
};

// The part of the input under the window of one output pack.
template <typename T> struct Window {
  const T* first;
  i64 rows, columns, row_step, column_step;
  i64 out_row, out_column;

  DEVICE Window(const T* x, const Pooling& pool, i64 pack, int width) {
    const i64 channel = pool.channel_packs.peel(pack) * width;
    out_column = pool.columns.out.peel(pack);
    out_row = pool.rows.out.peel(pack);
    const Range down = pool.rows.inputs(out_row), across = pool.columns.inputs(out_column);
    rows = down.end - down.begin;
    columns = across.end - across.begin;
    column_step = pool.channel_packs.value * width;
    row_step = pool.columns.size.value * column_step;
    first = x + (pack * pool.rows.size.value + down.begin) * row_step + across.begin * column_step +
            channel;
  }

  DEVICE const T* at(i64 row, i64 column) const {
    return first + row * row_step + column * column_step;
  }
};

// Calls take(pack) for each tap, and for some packs of `neutral`. Taps are loaded three by three
// before any is used, so that a usual window has all its loads in flight at once.
template <int Width, typename T, typename Take>
DEVICE void each_tap(const Window<T>& window, T neutral, Take take) {
  constexpr int kSide = 3;
  const int rows = window.rows, columns = window.columns;
#pragma unroll 1
  for (int top = 0; top < rows; top += kSide) {
#pragma unroll 1
    for (int left = 0; left < columns; left += kSide) {
      Pack<T, Width> taps[kSide][kSide];
      const T* corner = window.at(top, left);
      EACH (i, kSide)
        EACH (j, kSide) {
          const T* tap = corner + i * window.row_step + j * window.column_step;
          taps[i][j] =
              top + i < rows && left + j < columns ? load<Width>(tap) : repeat<Width>(neutral);
        }
      EACH (i, kSide)
        EACH (j, kSide) take(taps[i][j]);
    }
  }
}

template <typename T, int Width>
DEVICE void keep_larger(Pack<T, Width>& best, const Pack<T, Width>& tap) {
  if constexpr (is_half<T> && Width > 1) {
    // Two lanes an instruction and no conversions, or arithmetic would hold up the memory.
    using Two = Choose<is_same<T, __half>, __half2, __nv_bfloat162>;
    EACH (pair, Width / 2) {
      const int low = 2 * pair, high = low + 1;
      const Two both = __hmax2_nan(Two(best[low], best[high]), Two(tap[low], tap[high]));
      best[low] = both.x;
      best[high] = both.y;
    }
  } else {
    EACH (lane, Width) best[lane] = narrow<T>(max_or_nan(widen(best[lane]), widen(tap[lane])));
  }
}

// Caps the registers of the two kernels below, so that enough threads run to keep memory busy.
template <typename T> constexpr int kResidentBlocks = is_same<T, double> ? 2 : 3;

// Small windows: a thread for each pack of channels.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<T>)
    small_max(const T* __restrict__ x, T* __restrict__ out, Pooling pool) {
  const T lowest = narrow<T>(-infinity<float>());
  GRID_STRIDE (pack, pool.packs) {
    auto best = repeat<Width>(lowest);
    each_tap<Width>(Window<T>(x, pool, pack, Width), lowest,
                    [&](const auto& tap) { keep_larger(best, tap); });
    store(out + pack * Width, best);
  }
}

// Calls take(offset from the first tap) for every `members`-th tap in row-major order.
template <typename T, typename Take>
DEVICE void share_taps(const Window<T>& window, int member, int members, Take take) {
  const int columns = smaller<i64>(window.columns, kBlock + 1);  // divides as the real width does
  const int down = members / columns, across = members % columns;
  i64 row = member / columns, column = member % columns;
  while (row < window.rows) {
    take(row * window.row_step + column * window.column_step);
    row += down;
    column += across;
    if (column >= window.columns) column -= window.columns, ++row;
  }
}

template <typename T, int Width>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<T>)
    small_average(const T* __restrict__ x, T* __restrict__ out, Pooling pool) {
  GRID_STRIDE (pack, pool.packs) {
    const Window<T> window(x, pool, pack, Width);
    auto sums = repeat<Width>(Wide<T>(0));
    each_tap<Width>(window, narrow<T>(0.0f), [&](const auto& tap) {
      EACH (lane, Width) sums[lane] += widen(tap[lane]);
    });
    const auto divisor = pool.divisor<Wide<T>>(window.out_row, window.out_column);
    store(out + pack * Width, lanewise([&](auto sum) { return narrow<T>(sum / divisor); }, sums));

    // A sum can overflow where its average does not; those rare packs are done again.
    bool finite = true;
    EACH (lane, Width) finite &= isfinite(sums[lane]);
    if (finite) continue;
#pragma unroll 1
    for (i64 index = pack * Width; index < (pack + 1) * Width; ++index) {
      const Window<T> again(x + index % Width, pool, index / Width, Width);  // frees registers
      Sum<T> sum = {};
      share_taps(again, 0, 1, [&](i64 tap) { sum.add(again.first[tap]); });
      out[index] = narrow<T>(sum.over(divisor));
    }
  }
}

// Large windows: a team for each output.
template <typename T>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    large_average(const T* __restrict__ x, T* __restrict__ out, Pooling pool) {
  const Team team(pool.channel_packs.value == 1);
  team.each_line(pool.packs, [&](i64 index, bool active) {
    const Window<T> window(x, pool, index, 1);
    Sum<T> sum = {};
    if (active)
      share_taps(window, team.member, team.size, [&](i64 i) { sum.add(window.first[i]); });
    sum = team.sum(sum);
    if (!active || team.member != 0) return;
    out[index] = narrow<T>(sum.over(pool.divisor<double>(window.out_row, window.out_column)));
  });
}

// The first NaN wins, or else the first maximum.
template <typename Float> struct Candidate {
  Float value;
  i64 offset;

  DEVICE static Candidate winner(const Candidate& a, const Candidate& b) {
    const bool tie = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    const bool a_wins = tie ? a.offset < b.offset : a.value > b.value || is_nan(a.value);
    return {a_wins ? a.value : b.value, a_wins ? a.offset : b.offset};
  }
};

// Writes the maxima, or for the gradient, where in x they are.
template <typename T>
__global__ void __launch_bounds__(kBlock, kResidentTeamBlocks)
    large_max(const T* __restrict__ x, T* out, i64* winners, Pooling pool) {
  using Best = Candidate<Wide<T>>;
  const Team team(pool.channel_packs.value == 1);
  team.each_line(pool.packs, [&](i64 index, bool active) {
    const Window<T> window(x, pool, index, 1);
    Best best = {-infinity<Wide<T>>(), Limits<i64>::highest};
    const auto take = [&](i64 tap) { best = Best::winner(best, {widen(window.first[tap]), tap}); };
    if (active) share_taps(window, team.member, team.size, take);
    best = team.combine(best, [](const Best& a, const Best& b) { return Best::winner(a, b); });
    if (!active || team.member != 0) return;
    if (winners) winners[index] = window.first - x + best.offset;
    else out[index] = narrow<T>(best.value);
  });
}

// Each input gathers from the windows over it, so there are no atomics and nothing to clear.
// Without `winners` it is the gradient of the average.
template <typename T, int Width>
__global__ void __launch_bounds__(kBlock)
    gradient(const T* __restrict__ dy, const i64* __restrict__ winners, T* __restrict__ dx,
             Pooling pool) {
  GRID_STRIDE (pack, pool.packs) {
    i64 image = pack;
    const i64 channel_pack = pool.channel_packs.peel(image);
    const Range across = pool.columns.windows_over(pool.columns.size.peel(image));
    const Range down = pool.rows.windows_over(pool.rows.size.peel(image));

    auto total = repeat<Width>(Wide<T>(0));
    for (i64 row = down.begin; row < down.end; ++row) {
      auto sums = repeat<Width>(Wide<T>(0));  // by rows, so that no one sum runs long
#pragma unroll 1
      for (i64 column = across.begin; column < across.end; ++column) {
        const i64 pixel = (image * pool.rows.out.value + row) * pool.columns.out.value + column;
        const i64 offset = (pixel * pool.channel_packs.value + channel_pack) * Width;
        const auto seeds = load<Width>(dy + offset);
        if (winners) {
          const auto won = load<Width>(winners + offset);
          EACH (lane, Width)
            sums[lane] += won[lane] == pack * Width + lane ? widen(seeds[lane]) : 0;
        } else {
          const auto divisor = pool.divisor<Wide<T>>(row, column);
          EACH (lane, Width) sums[lane] += widen(seeds[lane]) / divisor;
        }
      }
      EACH (lane, Width) total[lane] += sums[lane];
    }
    store(dx + pack * Width, lanewise([](auto sum) { return narrow<T>(sum); }, total));
  }
}
