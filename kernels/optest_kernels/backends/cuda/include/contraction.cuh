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

// Where one row, column or depth of the tile lies, worked out once for the whole block.
struct Site {
  i64 of[kMovedCount];
  bool exists;
};

template <typename Float> struct Tile {
  // One pack of padding spreads a column over the banks.
  alignas(kPackBytes) Float a[kStep][kTile + kPatch], b[kStep][kTile + kPatch];
  Site rows[kTile], columns[kTile], depths[kStep];
};

DEVICE int thread_number() { return threadIdx.y * blockDim.x + threadIdx.x; }

DEVICE void locate(Site* sites, int count, const Walk<kMovedCount>& walk, i64 first, i64 end) {
  for (int i = thread_number(); i < count; i += blockDim.x * blockDim.y) {
    const auto offsets = walk.at(first + i < end ? first + i : 0);
    EACH (moved, kMovedCount) sites[i].of[moved] = offsets.of[moved];
    sites[i].exists = first + i < end;
  }
}

// slab[depth][i] = element(sites[i], depth), with neighbouring threads on neighbouring addresses.
template <typename Float, typename Element>
DEVICE void gather(Float (&slab)[kStep][kTile + kPatch], const Site* sites, int count,
                   const Site* depths, bool along_depth, Element element) {
  const int log_count = __ffs(count) - 1;
#pragma unroll 4
  for (int n = thread_number(); n < count * kStep; n += blockDim.x * blockDim.y) {
    const int i = along_depth ? n / kStep : n & (count - 1);
    const int depth = along_depth ? n % kStep : n >> log_count;
    const bool exists = sites[i].exists && depths[depth].exists;
    slab[depth][i] = exists ? element(sites[i], depths[depth]) : Float(0);
  }
}

template <typename Float> DEVICE void multiply(const Tile<Float>& tile, Patch<Float>& sums) {
  EACH (depth, kStep) {
    const auto a = load<kPatch>(&tile.a[depth][threadIdx.y * kPatch]);
    const auto b = load<kPatch>(&tile.b[depth][threadIdx.x * kPatch]);
    EACH (i, kPatch)
      EACH (j, kPatch) sums.at[i][j] += a[i] * b[j];
  }
}

// This thread's sums over depths [begin, end). `origin` holds the batch's offsets.
template <bool Padded, typename T>
DEVICE Patch<Wide<T>> sum_patch(const Contraction& shape, Tile<Wide<T>>& tile, const T* a,
                                const T* b, const i64 (&origin)[kMovedCount], i64 begin, i64 end) {
  const auto a_element = [&](const Site& row, const Site& depth) {
    const auto moved = [&](Moved what) { return origin[what] + row.of[what] + depth.of[what]; };
    // A negative coordinate is a huge unsigned one, so one comparison tests both sides.
    const bool inside = u64(moved(kY)) < u64(shape.height) && u64(moved(kX)) < u64(shape.width);
    return !Padded || inside ? widen(a[moved(kA)]) : Wide<T>(0);
  };
  const auto b_element = [&](const Site& column, const Site& depth) {
    return widen(b[origin[kB] + column.of[kB] + depth.of[kB]]);
  };
  Patch<Wide<T>> total = {};
  locate(tile.depths, kStep, shape.depth, begin, end);
  __syncthreads();
  // Two levels of summation, because one running float stops growing after 2^24 equal terms.
  for (i64 run = begin; run < end; run += kRun) {
    Patch<Wide<T>> sums = {};
    for (i64 step = run; step < smaller(run + kRun, end); step += kStep) {
      gather(tile.a, tile.rows, blockDim.y * kPatch, tile.depths, shape.a_along_depth, a_element);
      gather(tile.b, tile.columns, blockDim.x * kPatch, tile.depths, shape.b_along_depth,
             b_element);
      __syncthreads();
      locate(tile.depths, kStep, shape.depth, step + kStep, end);
      multiply(tile, sums);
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
  const int rows = blockDim.y * kPatch, columns = blockDim.x * kPatch;
  const i64 down = (shape.rows.count + rows - 1) / rows;
  const i64 across = (shape.columns.count + columns - 1) / columns;
  const i64 share = (shape.depth.count + gridDim.y - 1) / gridDim.y, begin = blockIdx.y * share;

  for (i64 number = blockIdx.x; number < shape.batch.count * down * across; number += gridDim.x) {
    const i64 batch = number / across / down, first_column = number % across * columns;
    auto origin = shape.batch.at(batch);
    EACH (moved, kMovedCount) origin.of[moved] += shape.origin[moved];
    locate(tile.rows, rows, shape.rows, number / across % down * rows, shape.rows.count);
    locate(tile.columns, columns, shape.columns, first_column, shape.columns.count);
    const auto sums = sum_patch<Padded>(shape, tile, a, b, origin.of, begin,
                                        smaller(begin + share, shape.depth.count));
    EACH (i, kPatch)
      EACH (j, kPatch) {
        const int place = threadIdx.x * kPatch + j;
        const Site &row = tile.rows[threadIdx.y * kPatch + i], &column = tile.columns[place];
        if (row.exists && column.exists) {
          finish(origin.of[kOut] + row.of[kOut] + column.of[kOut],
                 batch * shape.columns.count + first_column + place, sums.at[i][j]);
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
