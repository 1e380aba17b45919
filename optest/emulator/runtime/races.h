// Finds accesses that nothing orders, whatever order the threads happened to run in.
//
// A clock advances at each synchronisation. Every piece of writable memory remembers its last
// write and two other accesses, each with its time. An earlier access is ordered before this one
// if a barrier, an mbarrier, a __syncwarp or a fence and an atomic lie between them.
#pragma once

#include <string.h>

#include <algorithm>
#include <array>
#include <vector>

#include "../device/optest_abi.h"
#include "findings.h"

using optest::Kind;
using optest::WARP_SIZE;

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned MAX_WARPS = MAX_THREADS / WARP_SIZE;
constexpr unsigned ALL_LANES = ~0u;
constexpr int TIME_BITS = 30;
// The time of an asynchronous copy that nobody has waited for, which precedes nothing.
constexpr uint32_t IN_FLIGHT = (1u << TIME_BITS) - 1;

template <class Visit>
void each_lane(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(unsigned(__builtin_ctz(lanes)));
}

// For each warp of the block, the time before which its accesses are known to have happened.
using WarpTimes = std::array<uint32_t, MAX_WARPS>;
// The same for each thread. It stays empty, and costs nothing, until an mbarrier is used.
using ThreadTimes = std::vector<uint32_t>;

struct Access {
  uint64_t time : TIME_BITS;  // 0: none yet
  uint64_t thread : 10;
  uint64_t site : 22;  // 4 MiB of code; a larger library is refused when it is built
  uint64_t kind : 2;
};

struct Cell {
  Access write, others[2];
};

class Ordering {
 public:
  uint32_t now, block_start;

  void start_launch() {
    now = 0;
    blocks_.clear();
    memset(threads_, 0, blockDim.volume() * sizeof *threads_);
    std::fill_n(warps_, (blockDim.volume() + WARP_SIZE - 1) / WARP_SIZE, WarpTimes{});
  }

  void start_block() {
    last_barrier_ = block_start = advance();
    block_has_acquired_ = false;
    blocks_.push_back({block_start, 0});
    fenced_ = 0;
    heard_.clear();
  }

  void barrier() { last_barrier_ = advance(); }

  // A barrier for some of the warps gathers what each knew on arriving, for those that wait at it.
  void arrive(unsigned warp, WarpTimes& barrier) {
    merge(barrier, warps_[warp]);
    barrier[warp] = advance();
  }

  void pass(unsigned warp, const WarpTimes& barrier) { merge(warps_[warp], barrier); }

  // An mbarrier does the same for single threads.
  void arrive(ThreadTimes& barrier) {
    barrier.resize(blockDim.volume());
    if (!heard_.empty()) merge(barrier, heard_[current_thread]);
    const unsigned warp = current_thread / WARP_SIZE;
    for (unsigned other = 0; other < barrier.size(); ++other) {
      const uint32_t synced =
          other / WARP_SIZE == warp ? threads_[current_thread].synced_with[other % WARP_SIZE] : 0;
      barrier[other] = std::max({barrier[other], warps_[warp][other / WARP_SIZE], synced});
    }
    barrier[current_thread] = advance();
  }

  void pass(const ThreadTimes& barrier) {
    if (heard_.empty()) heard_.assign(blockDim.volume(), ThreadTimes(blockDim.volume()));
    merge(heard_[current_thread], barrier);
  }

  // Each lane learns all that the others knew, as vector clocks do.
  void sync_warp(unsigned first_thread, unsigned lanes) {
    uint32_t known[WARP_SIZE] = {};
    advance();
    // Of a whole warp, nothing that a lane knew is later than now.
    if (lanes != ALL_LANES)
      each_lane(lanes,
                [&](unsigned lane) { merge(known, threads_[first_thread + lane].synced_with); });
    each_lane(lanes, [&](unsigned lane) { known[lane] = now; });
    each_lane(lanes, [&](unsigned lane) {
      memcpy(threads_[first_thread + lane].synced_with, known, sizeof known);
    });
    if (heard_.empty()) return;
    ThreadTimes& all = heard_[first_thread + __builtin_ctz(lanes)];
    each_lane(lanes, [&](unsigned lane) { merge(all, heard_[first_thread + lane]); });
    each_lane(lanes, [&](unsigned lane) { heard_[first_thread + lane] = all; });
  }

  // A fence publishes what came before it to whoever next uses an atomic; to other blocks, only
  // once this one has followed it with an atomic. Which address carried the signal is not tracked,
  // so a wrong hand-over may pass, but a right one is never reported.
  void release(bool whole_device) {
    threads_[current_thread].released = advance();
    if (whole_device) fenced_ = now;
  }

  void acquire() {
    threads_[current_thread].acquired = now;
    block_has_acquired_ = true;
    blocks_.back().released = fenced_;
  }

  bool precedes(Access earlier) const {
    if (earlier.time < block_start)
      return earlier.time == 0 ||
             (block_has_acquired_ && earlier.time < blocks_[block_of(earlier)].released);
    if (earlier.time < last_barrier_ || request.races == Races::BETWEEN_BLOCKS) return true;
    if (earlier.thread == current_thread) return earlier.time != IN_FLIGHT;
    const Thread &self = threads_[current_thread], &other = threads_[earlier.thread];
    const bool same_warp = earlier.thread / WARP_SIZE == current_thread / WARP_SIZE;
    return (same_warp && earlier.time < self.synced_with[earlier.thread % WARP_SIZE]) ||
           earlier.time < warps_[current_thread / WARP_SIZE][earlier.thread / WARP_SIZE] ||
           (earlier.time < other.released && earlier.time < self.acquired) ||
           (!heard_.empty() && earlier.time < heard_[current_thread][earlier.thread]);
  }

  uint64_t block_of(Access access) const {
    const auto started = [&](const Block& block) { return block.start <= access.time; };
    return std::partition_point(blocks_.begin(), blocks_.end(), started) - blocks_.begin() - 1;
  }

 private:
  struct Block {
    uint32_t start, released;
  };
  struct Thread {
    uint32_t released, acquired, synced_with[WARP_SIZE];
  };

  template <class Times>
  static void merge(Times& into, const Times& from) {
    for (size_t i = 0; i < std::size(from); ++i) into[i] = std::max(into[i], from[i]);
  }

  uint32_t advance() {
    if (++now == IN_FLIGHT) report("too_long", 0);
    return now;
  }

  uint32_t last_barrier_, fenced_;
  bool block_has_acquired_;
  std::vector<Block> blocks_;
  Thread threads_[MAX_THREADS];
  WarpTimes warps_[MAX_WARPS];
  std::vector<ThreadTimes> heard_;  // by each thread, through mbarriers
};

inline Ordering ordering;

inline bool conflict(Kind a, Kind b) {
  if (a == Kind::WRITE || b == Kind::WRITE) return true;
  return a != b && a != Kind::EXCHANGE && b != Kind::EXCHANGE;
}

inline bool is_atomic(Access access) {
  return Kind(access.kind) == Kind::ATOMIC || Kind(access.kind) == Kind::EXCHANGE;
}

// Atomics on one address take effect in one order, so a block that has made one knows of the
// earlier blocks'. The last block to count itself may then reset the counter.
inline bool is_known(const Cell& cell, Access earlier) {
  const auto is_own = [](Access each) {
    return is_atomic(each) && each.time >= ordering.block_start && ordering.precedes(each);
  };
  return is_atomic(earlier) && earlier.time < ordering.block_start &&
         (is_own(cell.others[0]) || is_own(cell.others[1]));
}

// Two such stores need no order if they store the same bytes, as threads that set a flag do.
inline bool are_plain_stores(Access access, Access earlier) {
  return Kind(access.kind) == Kind::WRITE && Kind(earlier.kind) == Kind::WRITE &&
         earlier.time != IN_FLIGHT;
}

// Records `access` in the cell, and returns an earlier one that conflicts with it and that nothing
// orders, or one of time 0. It returns the other of two plain stores only if there is no worse.
inline Access record(Cell& cell, Access access) {
  const Kind kind = Kind(access.kind);
  Access rival = {};
  for (Access* earlier : {&cell.write, &cell.others[0], &cell.others[1]}) {
    if (!conflict(kind, Kind(earlier->kind)) || ordering.precedes(*earlier)) continue;
    if (is_known(cell, *earlier))
      *earlier = {};
    else if (are_plain_stores(access, *earlier))
      rival = *earlier;
    else
      return *earlier;
  }
  auto& [first, second] = cell.others;
  if (kind == Kind::WRITE ? !rival.time : kind == Kind::EXCHANGE && !cell.write.time) {
    cell = {access, {}};
  } else if (!ordering.precedes(first)) {
    // Keep two unordered accesses: whichever thread writes next, one of them is another's.
    second = access;
  } else {
    // An access of another kind has other conflicts, so it is kept too if there is room.
    if (first.time && first.kind != access.kind && ordering.precedes(second)) second = first;
    first = access;
  }
  return rival;
}

// The cells of one region: one per word, until something accesses less than a word.
class Shadow {
 public:
  struct Span {
    Cell *first, *last;
    Cell* begin() const { return first; }
    Cell* end() const { return last; }
  };

  Span cells(uint64_t offset, uint64_t size, uint64_t region_size) {
    if (cells_.empty() || (offset | size) & ((1 << shift_) - 1))
      reshape(offset | size, region_size);
    return {&cells_[offset >> shift_], &cells_[(offset + size) >> shift_]};
  }

 private:
  static constexpr int WORD_SHIFT = 2;

  __attribute__((noinline)) void reshape(uint64_t boundaries, uint64_t region_size) {
    const int shift = std::min(__builtin_ctzll(boundaries), cells_.empty() ? WORD_SHIFT : shift_);
    std::vector<Cell> finer((region_size >> shift) + 1);
    if (!cells_.empty())
      for (size_t i = 0; i < finer.size(); ++i) finer[i] = cells_[i >> (shift_ - shift)];
    cells_.swap(finer);
    shift_ = shift;
  }

  std::vector<Cell> cells_;
  int shift_ = WORD_SHIFT;
};
