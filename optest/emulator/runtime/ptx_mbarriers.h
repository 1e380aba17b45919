// sm_80's mbarrier, which cuda::barrier and cuda::pipeline are built on. The object in shared
// memory is opaque, so its state is kept here, and its bytes serve only to check the accesses to
// it.
#pragma once

#include <map>

#include "ptx_hooks.h"

struct MBarrier {
  static constexpr u32 MOST_ARRIVALS = (1 << 20) - 1;

  // The copies that a thread had started when it tied them to the barrier.
  struct Copies {
    u32 thread;
    u64 started;
  };

  // What the arrivals hand to the threads that wait.
  struct Gathered {
    ThreadTimes known;
    std::vector<Copies> copies;
  };

  u32 expected, pending, phase = 0;
  Gathered open, completed;

  void count(u32 arrivals, bool may_complete, u32 site) {
    if (arrivals + !may_complete > pending) report("bad_arrival", site, {{"pending", pending}});
    if (pending -= arrivals) return;
    ++phase, pending = expected;
    completed.known = open.known;
    completed.copies.insert(completed.copies.end(), open.copies.begin(), open.copies.end());
    open.copies.clear();
  }
};

inline std::map<u64, MBarrier> mbarriers;  // of the block, by address

// Setting a barrier up is a write and using it a read, so a barrier must lie between the two.
inline void access_mbarrier(u64 address, int use, u32 site) {
  if (!IN_WINDOW(address, SHARED_WINDOW)) report("bad_mbarrier", site);
  ptx_access(address, sizeof(u64), use, site);
}

inline MBarrier& mbarrier_at(u64 address, u32 site) {
  access_mbarrier(address, READ, site);
  if (!mbarriers.count(address)) report("bad_mbarrier", site);
  return mbarriers[address];
}

extern "C" {

void ptx_init_mbarrier(u64 address, u32 count, u32 site) {
  access_mbarrier(address, WRITE, site);
  if (!count || count > MBarrier::MOST_ARRIVALS) report("bad_mbarrier", site);
  *reinterpret_cast<u64*>(address) = count;
  mbarriers[address] = {count, count};
}

void ptx_invalidate_mbarrier(u64 address, u32 site) {
  mbarrier_at(address, site);
  mbarriers.erase(address);
}

u64 ptx_arrive(u64 address, u32 count, int drops, int may_complete, u32 site) {
  MBarrier& barrier = mbarrier_at(address, site);
  const u64 state = u64(barrier.phase) << 32 | barrier.pending;
  ordering.arrive(barrier.open.known);
  if (drops) barrier.expected -= count;
  barrier.count(count, may_complete, site);
  return state;
}

// Unless it is counted, the arrival first raises the number pending, and so changes nothing.
void ptx_arrive_after_copies(u64 address, int is_counted, u32 site) {
  MBarrier& barrier = mbarrier_at(address, site);
  AsyncCopies& copies = async_copies[current_thread];
  for (AsyncCopies::Copy& copy : copies.in_flight)
    if (!copy.tied_at) copy.tied_at = ordering.now;
  barrier.open.copies.push_back({current_thread, copies.started});
  ordering.arrive(barrier.open.known);
  if (is_counted) barrier.count(1, true, site);
}

// A thread may ask only about the present phase and the one before, so the parity tells which.
int ptx_test_phase(u64 address, u32 parity, u32 site) {
  MBarrier& barrier = mbarrier_at(address, site);
  if (barrier.phase % 2 == parity % 2) return scheduler.yield(), false;
  for (const MBarrier::Copies& tied : std::exchange(barrier.completed.copies, {}))
    async_copies[tied.thread].deliver([&](const auto& copy) { return copy.number < tied.started; });
  ordering.pass(barrier.completed.known);
  return true;
}

}  // extern "C"
