// A tiled matrix product whose operands are gathered through index maps:
//   out[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, depth, column]
// Each of the four indices stands for several array axes, so this one loop is matmul, convolution
// as an implicit product, and all their gradients. contraction.py builds the maps.
#pragma once

#include "indexing.cuh"

// What an index moves: an offset in each array, and for a padded `a` its image row and column.
enum Moved { kA, kB, kOut, kY, kX, kMovedCount };

struct Contraction {
  Walk<kMovedCount> batch, rows, columns, depth;
  i64 origin[kMovedCount];
  i64 height, width;                 // `a` is zero outside these
  i64 a_along_depth, b_along_depth;  // which way each operand is closer to contiguous
  i64 out_size;
};

constexpr int kPatch = 4;         // a thread keeps kPatch x kPatch sums in registers
constexpr int kTile = 64;         // rows and columns of the largest tile: 16 x 16 threads
constexpr int kStep = 16;         // depth held in shared memory at a time
constexpr int kRun = 16 * kStep;  // depth summed on its own before it joins the total

// Blocks to fit on a multiprocessor. Left to choose, the compiler spills registers to fit more.
template <typename T> constexpr int kResidentTiles = is_same<T, double> ? 1 : 2;

template <typename Float> struct Patch {
  Float at[kPatch][kPatch];
};

// Where one row, column or depth of a tile lies, worked out once for the whole block.
using Site = Walk<kMovedCount>::Offsets;

// The rows, columns or depths of a tile; `count` of them exist, and `capacity` is a power of two.
struct Side {
  const Site* sites;
  int count, capacity;
};

template <typename Float> struct Tile {
  // One pack of padding spreads a column over the banks.
  alignas(kPackBytes) Float a[kStep][kTile + kPatch];
  alignas(kPackBytes) Float b[kStep][kTile + kPatch];
  Site rows[kTile], columns[kTile], depths[kStep];
};

DEVICE int thread_number() { return threadIdx.y * blockDim.x + threadIdx.x; }

DEVICE Side locate(Site* sites, int capacity, const Walk<kMovedCount>& walk, i64 first, i64 end) {
  const int count = smaller<i64>(capacity, larger(end - first, 0ll));
  for (int i = thread_number(); i < count; i += blockDim.x * blockDim.y)
    sites[i] = walk.at(first + i);
  return {sites, count, capacity};
}

// slab[depth][i] = element(site i, depth), with neighbouring threads on neighbouring addresses.
template <typename Float, typename Element>
DEVICE void gather(Float (&slab)[kStep][kTile + kPatch], Side side, Side depths, bool along_depth,
                   Element element) {
  const int log_capacity = __ffs(side.capacity) - 1, threads = blockDim.x * blockDim.y;
#pragma unroll 4
  for (int n = thread_number(); n < side.capacity * kStep; n += threads) {
    const int i = along_depth ? n / kStep : n & (side.capacity - 1);
    const int depth = along_depth ? n % kStep : n >> log_capacity;
    if (depth >= depths.count) continue;
    slab[depth][i] = i < side.count ? element(side.sites[i], depths.sites[depth]) : Float(0);
  }
}

template <typename Float>
DEVICE void multiply(const Tile<Float>& tile, int depths, Patch<Float>& sums) {
  const int row = threadIdx.y * kPatch, column = threadIdx.x * kPatch;
#pragma unroll 4
  for (int depth = 0; depth < depths; ++depth) {
    const auto a = load<kPatch>(&tile.a[depth][row]), b = load<kPatch>(&tile.b[depth][column]);
    EACH (i, kPatch)
      EACH (j, kPatch) sums.at[i][j] += a[i] * b[j];
  }
}

// This thread's sums over its block's share of the depth. `origin` holds the batch's offsets.
template <bool Padded, typename T>
DEVICE Patch<Wide<T>> sum_patch(const Contraction& shape, Tile<Wide<T>>& tile, Side rows,
                                Side columns, const T* a, const T* b, const Site origin) {
  const u64 height = shape.height, width = shape.width;
  const auto a_element = [=](const Site& row, const Site& depth) {
    const auto moved = [&](Moved what) { return origin.of[what] + row.of[what] + depth.of[what]; };
    // A negative coordinate is a huge unsigned one, so one comparison tests both sides.
    const bool inside = !Padded || (u64(moved(kY)) < height && u64(moved(kX)) < width);
    return inside ? widen(a[moved(kA)]) : Wide<T>(0);
  };
  const auto b_element = [=](const Site& column, const Site& depth) {
    return widen(b[origin.of[kB] + column.of[kB] + depth.of[kB]]);
  };
  const i64 share = (shape.depth.count + gridDim.y - 1) / gridDim.y, begin = blockIdx.y * share;
  const i64 end = smaller(begin + share, shape.depth.count);
  const bool has_patch =
      int(threadIdx.y) * kPatch < rows.count && int(threadIdx.x) * kPatch < columns.count;

  Patch<Wide<T>> total = {};
  Side depths = locate(tile.depths, kStep, shape.depth, begin, end);
  __syncthreads();
  // Two levels of summation, because one running float stops growing after 2^24 equal terms.
  for (i64 run = begin; run < end; run += kRun) {
    Patch<Wide<T>> sums = {};
    for (i64 step = run; step < smaller(run + kRun, end); step += kStep) {
      gather(tile.a, rows, depths, shape.a_along_depth, a_element);
      gather(tile.b, columns, depths, shape.b_along_depth, b_element);
      __syncthreads();
      if (has_patch) multiply(tile, depths.count, sums);
      depths = locate(tile.depths, kStep, shape.depth, step + kStep, end);
      __syncthreads();
    }
    EACH (i, kPatch)
      EACH (j, kPatch) total.at[i][j] += sums.at[i][j];
  }
  return total;
}

// Calls finish(offset in out, batch * columns + column, sum) for every sum. A block's tile is
// kPatch times its shape, and gridDim.y blocks share the depth.
template <bool Padded, typename T, typename Finish>
DEVICE void contract(const Contraction& shape, const T* a, const T* b, Finish finish) {
  __shared__ Tile<Wide<T>> tile;
  const int height = blockDim.y * kPatch, width = blockDim.x * kPatch;
  const i64 down = (shape.rows.count + height - 1) / height;
  const i64 across = (shape.columns.count + width - 1) / width;

  for (i64 number = blockIdx.x; number < shape.batch.count * down * across; number += gridDim.x) {
    const i64 batch = number / across / down;
    const i64 top = number / across % down * height, left = number % across * width;
    Site origin = shape.batch.at(batch);
    EACH (moved, kMovedCount) origin.of[moved] += shape.origin[moved];
    const Side rows = locate(tile.rows, height, shape.rows, top, shape.rows.count);
    const Side columns = locate(tile.columns, width, shape.columns, left, shape.columns.count);
    const auto sums = sum_patch<Padded>(shape, tile, rows, columns, a, b, origin);
    EACH (i, kPatch)
      EACH (j, kPatch) {
        const int row = threadIdx.y * kPatch + i, column = threadIdx.x * kPatch + j;
        if (row < rows.count && column < columns.count) {
          finish(origin.of[kOut] + tile.rows[row].of[kOut] + tile.columns[column].of[kOut],
                 batch * shape.columns.count + left + column, sums.at[i][j]);
        }
      }
    __syncthreads();
  }
}

// Stores each sum, or where blocks share the depth, each block's part in its own copy of `out`.
template <bool Padded, typename T>
DEVICE void contract_into(const Contraction& shape, const T* a, const T* b, T* out,
                          Wide<T>* parts) {
  contract<Padded>(shape, a, b, [&](i64 offset, i64, Wide<T> sum) {
    if (parts) parts[blockIdx.y * shape.out_size + offset] = sum;
    else out[offset] = narrow<T>(sum);
  });
}
