// Holds cuDNN's max pooling to the operator's rules for -inf and NaN.
//
// cuDNN starts a maximum from the lowest finite number, so a window of -inf comes out finite. Its
// gradient goes to inputs that equal the maximum, and a NaN equals nothing. Each kernel here reads
// the maxima once, and does more only for a window whose maximum is NaN or the lowest there is.
#include "indexing.cuh"

struct Span {
  i64 begin, end;
};

struct Axis {
  Divisor out, stride;
  i64 size, window, before;

  DEVICE Span inputs_of(i64 output) const {
    const i64 start = output * stride.value - before;
    return {larger(start, 0ll), smaller(start + window, size)};
  }

  DEVICE Span outputs_of(i64 input) const {
    const i64 last_start = input + before, first_start = larger(last_start - window + 1, 0ll);
    return {stride.quotient(first_start + stride.value - 1),
            smaller(stride.quotient(last_start) + 1, out.value)};
  }
};

// The data is (outer, rows, columns, inner): channels are inner in NHWC, and outer in NCHW.
struct Windows {
  Axis rows, columns;
  Divisor inner;
  i64 count;
  double lowest;  // the element type's lowest finite number
};

#define EACH_IN(index, span) \
  _Pragma("unroll 1") for (i64 index = (span).begin; index < (span).end; ++index)

// One output, and the plane of one image and channel in which it lies.
template <typename T> struct Site {
  const Windows& windows;
  i64 outer, inner, row, column;

  DEVICE Site(const Windows& all, i64 index) : windows(all), outer(index) {
    inner = all.inner.peel(outer);
    column = all.columns.out.peel(outer);
    row = all.rows.out.peel(outer);
  }

  DEVICE i64 input(i64 i, i64 j) const {
    return ((outer * windows.rows.size + i) * windows.columns.size + j) * windows.inner.value +
           inner;
  }

  DEVICE i64 output(i64 p, i64 q) const {
    const i64 pixel = (outer * windows.rows.out.value + p) * windows.columns.out.value + q;
    return pixel * windows.inner.value + inner;
  }

  // The offset of the first maximum of window (p, q), where NaN is the largest value.
  DEVICE i64 winner(const T* x, i64 p, i64 q) const {
    const Span rows = windows.rows.inputs_of(p), columns = windows.columns.inputs_of(q);
    i64 best = input(rows.begin, columns.begin);
    EACH_IN (i, rows) {
      EACH_IN (j, columns) {
        const Wide<T> value = widen(x[input(i, j)]);
        if (is_nan(value)) return input(i, j);
        if (value > widen(x[best])) best = input(i, j);
      }
    }
    return best;
  }
};

template <typename T> DEVICE bool is_suspect(T maximum, const Windows& windows) {
  return !(widen(maximum) > Wide<T>(windows.lowest));
}

template <typename T>
__global__ void __launch_bounds__(kBlock) mend_maxima(const T* x, T* y, Windows windows) {
  GRID_STRIDE (index, windows.count) {
    if (!is_suspect(y[index], windows)) continue;
    const Site<T> site(windows, index);
    y[index] = x[site.winner(x, site.row, site.column)];
  }
}

// Whether `site` is the first suspect window that holds input (i, j), so that one thread writes it.
template <typename T> DEVICE bool is_first_suspect(const Site<T>& site, const T* y, i64 i, i64 j) {
  const Span rows = site.windows.rows.outputs_of(i), columns = site.windows.columns.outputs_of(j);
  EACH_IN (p, rows) {
    EACH_IN (q, columns) {
      if (is_suspect(y[site.output(p, q)], site.windows)) return p == site.row && q == site.column;
    }
  }
  return false;
}

// Computes again the whole gradient of every input that lies in a suspect window.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    mend_gradient(const T* x, const T* y, const T* dy, T* dx, Windows windows) {
  GRID_STRIDE (index, windows.count) {
    if (!is_suspect(y[index], windows)) continue;
    const Site<T> site(windows, index);
    EACH_IN (i, windows.rows.inputs_of(site.row)) {
      EACH_IN (j, windows.columns.inputs_of(site.column)) {
        if (!is_first_suspect(site, y, i, j)) continue;
        double sum = 0;
        EACH_IN (p, windows.rows.outputs_of(i)) {
          EACH_IN (q, windows.columns.outputs_of(j)) {
            if (site.winner(x, p, q) == site.input(i, j)) sum += widen(dy[site.output(p, q)]);
          }
        }
        dx[site.input(i, j)] = narrow<T>(sum);
      }
    }
  }
}
