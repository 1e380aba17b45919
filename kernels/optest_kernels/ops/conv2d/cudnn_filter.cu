// Moves a filter's channels from outside its taps to inside, or back.
#include "indexing.cuh"

// `from` is (filters, rows, columns) and `to` is (filters, columns, rows).
template <typename T>
__global__ void __launch_bounds__(kBlock)
    transpose(const T* from, T* to, i64 count, Divisor rows, Divisor columns) {
  GRID_STRIDE (index, count) {
    i64 filter = index;
    const i64 row = rows.peel(filter), column = columns.peel(filter);
    to[index] = from[(filter * rows.value + row) * columns.value + column];
  }
}
