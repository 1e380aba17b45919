// Runs one block: each thread until it ends or must wait, a warp at a time.
#pragma once

#include <deque>
#include <utility>

#include "memory.h"

using optest::Bits;
using optest::Collective;

class Scheduler {
 public:
  void start_launch(void (*kernel)()) {
    kernel_ = kernel;
    thread_count_ = blockDim.volume();
    warp_count_ = (thread_count_ + WARP_SIZE - 1) / WARP_SIZE;
    Thread* thread = threads_;
    for (uint32_t z = 0; z < blockDim.z; ++z)
      for (uint32_t y = 0; y < blockDim.y; ++y)
        for (uint32_t x = 0; x < blockDim.x; ++x) thread++->index = {x, y, z};
  }

  void run_block() {
    for (unsigned warp = 0; warp < warp_count_; ++warp)
      warps_[warp] = {lanes_of(warp), lanes_of(warp)};
    do {
      bool spinning;
      do {
        spinning = false;
        for (unsigned warp = 0; warp < warp_count_; ++warp) spinning |= run_warp(warp);
      } while (spinning);
    } while (release_barrier());
  }

  // The rest is called by the current thread, on its fiber.

  int barrier(bool predicate, int label, uintptr_t site) {
    Thread& self = threads_[current_thread];
    self.value = predicate, self.label = label, self.site = site;
    suspend(&Warp::at_barrier);
    return barrier_count_;
  }

  Bits collective(Collective operation, unsigned mask, Bits value, int source, uintptr_t site) {
    if (!(mask >> current_thread % WARP_SIZE & 1)) report("not_in_mask", site, {{"mask", mask}});
    Thread& self = threads_[current_thread];
    self.operation = operation, self.mask = mask, self.value = value;
    self.source = source, self.site = site;
    suspend(&Warp::at_collective);
    return self.result;
  }

  void yield() { suspend(&Warp::yielded); }

  // A thread that keeps using atomics may be waiting for another, which must get its turn.
  void poll() {
    if (++polls_ % POLLS_PER_TURN == 0) yield();
  }

 private:
  static constexpr unsigned POLLS_PER_TURN = 16;  // few enough to spin cheaply; any number is right
  static constexpr Bits UNDEFINED = ~Bits(0);     // NaN in every floating type, and -1

  struct Thread {
    Dim3 index;
    Context* fiber;
    uintptr_t site;  // what it waits at, and with what
    int label;
    Collective operation;
    unsigned mask, source;
    Bits value, result;
  };

  struct Warp {  // masks of lanes
    unsigned alive, ready, at_barrier = 0, at_collective = 0, yielded = 0;
  };

  template <class Visit> static void each_lane(unsigned lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(unsigned(__builtin_ctz(lanes)));
  }

  unsigned lanes_of(unsigned warp) const {
    const unsigned count = thread_count_ - warp * WARP_SIZE;
    return count >= WARP_SIZE ? ~0u : (1u << count) - 1;
  }

  [[noreturn]] static void fiber_body();

  void suspend(unsigned Warp::* state) {
    warps_[current_thread / WARP_SIZE].*state |= 1u << current_thread % WARP_SIZE;
    switch_context(*threads_[current_thread].fiber, context_);
  }

  void resume(unsigned index) {
    Thread& thread = threads_[index];
    current_thread = index, threadIdx = thread.index;
    if (!thread.fiber && idle_.empty()) {
      thread.fiber = &fibers_.emplace_back();
      return start_fiber(context_, fiber_body);
    }
    if (!thread.fiber) thread.fiber = idle_.back(), idle_.pop_back();
    switch_context(context_, *thread.fiber);
  }

  // Returns whether a lane has only given up its turn, and so can run again.
  bool run_warp(unsigned index) {
    Warp& warp = warps_[index];
    while (warp.ready) {
      each_lane(std::exchange(warp.ready, 0),
                [&](unsigned lane) { resume(index * WARP_SIZE + lane); });
      for (unsigned waiting = warp.at_collective; waiting;)
        waiting &= ~settle(index, __builtin_ctz(waiting));
    }
    warp.ready = std::exchange(warp.yielded, 0);
    return warp.ready;
  }

  // The lanes that wait at the same collective as `leader`.
  unsigned group_of(unsigned index, unsigned leader) const {
    const Thread* lanes = &threads_[index * WARP_SIZE];
    const Thread& first = lanes[leader];
    unsigned group = 0;
    each_lane(warps_[index].at_collective, [&](unsigned lane) {
      const bool same =
          lanes[lane].operation == first.operation && lanes[lane].mask == first.mask &&
          (first.operation != Collective::ACTIVE_MASK || lanes[lane].value == first.value);
      group |= unsigned(same) << lane;
    });
    return group;
  }

  // Completes the collective that `leader` waits at, if all have come. Returns its group.
  unsigned settle(unsigned index, unsigned leader) {
    Warp& warp = warps_[index];
    Thread* lanes = &threads_[index * WARP_SIZE];
    const Collective operation = lanes[leader].operation;
    const unsigned group = group_of(index, leader);
    if (operation != Collective::ACTIVE_MASK && group != (lanes[leader].mask & warp.alive))
      return group;

    const auto holding = [&](Bits value) {
      unsigned found = 0;
      each_lane(group,
                [&](unsigned lane) { found |= unsigned(lanes[lane].value == value) << lane; });
      return found;
    };
    const unsigned votes = operation == Collective::BALLOT ? holding(1) : group;
    each_lane(group, [&](unsigned lane) {
      lanes[lane].result = operation == Collective::SHUFFLE ? shuffled(index, lane, group)
                           : operation == Collective::MATCH ? holding(lanes[lane].value)
                                                            : votes;
    });
    if (operation == Collective::SYNC) ordering.sync_warp(index * WARP_SIZE, group);
    warp.at_collective &= ~group;
    warp.ready |= group;
    return group;
  }

  Bits shuffled(unsigned index, unsigned lane, unsigned group) const {
    const unsigned first = index * WARP_SIZE;
    const Thread& self = threads_[first + lane];
    const unsigned source = self.source % WARP_SIZE;
    if (group >> source & 1) return threads_[first + source].value;
    // Reading a lane outside the mask is harmless if the value goes unused.
    if (!((self.mask & lanes_of(index)) >> source & 1)) return UNDEFINED;
    current_thread = first + lane;
    report("exited_source", self.site, {{"other_thread", first + source}, {"mask", self.mask}});
  }

  // With no thread able to run, all must have ended or be at one barrier. False if all have ended.
  bool release_barrier() {
    int leader = -1;
    for (int index = warp_count_; index--;) {
      const Warp& warp = warps_[index];
      if (warp.at_collective) report_stuck_warp(index);
      if (warp.alive) leader = index * WARP_SIZE + __builtin_ctz(warp.alive);
    }
    if (leader < 0) return false;
    barrier_count_ = 0;
    for (unsigned thread = 0; thread < thread_count_; ++thread) {
      if (!threads_[thread].fiber || threads_[thread].label != threads_[leader].label)
        report_absent("divergent_barrier", leader, thread);
      barrier_count_ += threads_[thread].value;
    }
    for (unsigned index = 0; index < warp_count_; ++index)
      warps_[index].ready = std::exchange(warps_[index].at_barrier, 0);
    ordering.barrier();
    return true;
  }

  [[noreturn]] void report_stuck_warp(unsigned index) const {
    const unsigned first = index * WARP_SIZE, leader = __builtin_ctz(warps_[index].at_collective);
    const unsigned expected = threads_[first + leader].mask & warps_[index].alive;
    report_absent("divergent_warp", first + leader,
                  first + __builtin_ctz(expected & ~group_of(index, leader)));
  }

  [[noreturn]] void report_absent(const char* kind, unsigned waiting, unsigned absent) const {
    current_thread = waiting;
    const Thread& other = threads_[absent];
    report(kind, threads_[waiting].site,
           {{"mask", threads_[waiting].mask},
            {"other_thread", absent},
            {"other_site", other.fiber ? other.site : 0}});
  }

  void (*kernel_)();
  unsigned thread_count_, warp_count_, polls_;
  int barrier_count_;
  Thread threads_[MAX_THREADS];
  Warp warps_[MAX_THREADS / WARP_SIZE];
  Context context_;
  std::deque<Context> fibers_;
  std::vector<Context*> idle_;
};

inline Scheduler scheduler;

inline void Scheduler::fiber_body() {
  for (;;) {
    scheduler.kernel_();
    scheduler.warps_[current_thread / WARP_SIZE].alive &= ~(1u << current_thread % WARP_SIZE);
    Context* fiber = std::exchange(scheduler.threads_[current_thread].fiber, nullptr);
    scheduler.idle_.push_back(fiber);
    switch_context(*fiber, scheduler.context_);
  }
}
