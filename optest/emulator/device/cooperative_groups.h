// Cooperative groups: the block, tiles of a warp, and the grid for its index arithmetic alone.
#pragma once

namespace cooperative_groups {

struct thread_block {
  static void sync(int line = __builtin_LINE()) { optest_sync(line); }
  static unsigned thread_rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

template <unsigned Size, class Parent = void> struct thread_block_tile {
  static_assert(Size <= optest::WARP_SIZE, "the emulator has no cooperative groups beyond a warp");

  static unsigned thread_rank() { return thread_block::thread_rank() % Size; }
  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  static unsigned meta_group_rank() { return thread_block::thread_rank() / Size; }
  static unsigned meta_group_size() { return (thread_block::size() + Size - 1) / Size; }

  static void sync(int = 0) { __syncwarp(mask()); }
  static int any(int predicate) { return __any_sync(mask(), predicate); }
  static int all(int predicate) { return __all_sync(mask(), predicate); }
  static unsigned ballot(int predicate) { return __ballot_sync(mask(), predicate) >> first(); }
  template <class T> static T shfl(T x, int rank) { return __shfl_sync(mask(), x, rank, Size); }
  template <class T> static T shfl_up(T x, int by) { return __shfl_up_sync(mask(), x, by, Size); }
  template <class T> static T shfl_down(T x, int by) {
    return __shfl_down_sync(mask(), x, by, Size);
  }
  template <class T> static T shfl_xor(T x, int by) { return __shfl_xor_sync(mask(), x, by, Size); }

 private:
  static unsigned first() { return optest::lane() & -Size; }
  static unsigned mask() { return ~0u >> (optest::WARP_SIZE - Size) << first(); }
};

struct grid_group {
  using Count = unsigned long long;
  static Count block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + Count{gridDim.y} * blockIdx.z);
  }
  static Count num_blocks() { return Count{gridDim.x} * gridDim.y * gridDim.z; }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
};

inline grid_group this_grid() { return {}; }
inline thread_block this_thread_block() { return {}; }
template <unsigned Size> thread_block_tile<Size> tiled_partition(thread_block) { return {}; }
template <unsigned Size, unsigned Whole>
thread_block_tile<Size> tiled_partition(thread_block_tile<Whole>) {
  return {};
}
template <class Group> void sync(const Group& group, int line = __builtin_LINE()) {
  group.sync(line);
}

}  // namespace cooperative_groups
