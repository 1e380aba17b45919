// Runs one block: each thread until it ends or must wait, a warp at a time.
#pragma once

#include <deque>
#include <utility>

#include "memory.h"

using optest::Bits;
using optest::Collective;

class Scheduler {
 public:
  // A step that the lanes in `group` take as one, given what each of them brought.
  template <class Lane>
  using Step = void (*)(Lane* const* lanes, unsigned group, int tag);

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
      while (any_warp(&Warp::ready))
        for (unsigned turn = 0; turn < warp_count_; ++turn)
          run_warp(backwards() ? warp_count_ - 1 - turn : turn);
    } while (release_barrier());
    for (CountedBarrier& barrier : counted_)
      if (barrier.arrived) barrier = {};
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

  // Waits for the lanes in `mask` that come with the same step and tag, then takes the step once.
  template <class Lane>
  void together(unsigned mask, Lane& own, Step<Lane> step, int tag, uintptr_t site) {
    threads_[current_thread].step = reinterpret_cast<Step<void>>(step);
    collective(Collective::TOGETHER, mask, Bits(&own), tag, site);
  }

  // A step for which all 32 lanes must come to the same site, which is its tag.
  template <class Lane>
  void whole_warp(Lane& own, uintptr_t site, Step<Lane> step) {
    threads_[current_thread].needs_whole_warp = true;
    together(ALL_LANES, own, step, site, site);
    threads_[current_thread].needs_whole_warp = false;
  }

  // A barrier that a stated number of threads complete. They count, and wait, as whole warps.
  int counted_barrier(bool predicate, unsigned id, unsigned threads, bool waits, uintptr_t site) {
    if (id >= BARRIER_COUNT || !threads || threads % WARP_SIZE)
      report("bad_barrier", site, {{"barrier", id}, {"size", threads}});
    Thread& self = threads_[current_thread];
    self.label = threads / WARP_SIZE, self.waits = waits;
    return collective(Collective::ARRIVE, ALL_LANES, predicate, id, site);
  }

  void yield() { suspend(&Warp::yielded); }

  // A thread that keeps using atomics may be waiting for another, which must get its turn.
  void poll() {
    if (++polls_ % POLLS_PER_TURN == 0) yield();
  }

 private:
  static constexpr unsigned POLLS_PER_TURN = 16;  // few enough to spin cheaply; any number is right
  static constexpr Bits UNDEFINED = ~Bits(0);     // NaN in every floating type, and -1
  static constexpr unsigned BARRIER_COUNT = 16;   // that PTX gives a block

  struct Thread {
    Dim3 index;
    Context* fiber;
    uintptr_t site;  // what it waits at, and with what
    int label;
    Collective operation;
    unsigned mask, source;
    Bits value, result;
    Step<void> step;
    bool needs_whole_warp, waits;
  };

  struct Warp {  // masks of lanes
    unsigned alive, ready, at_barrier = 0, at_collective = 0, at_counted = 0, yielded = 0;
  };

  struct CountedBarrier {
    unsigned arrived, waiting;  // masks of warps
    int expected_warps, true_predicates;
    WarpTimes known;
  };

  static bool backwards() { return request.order == Order::BACKWARDS; }

  bool any_warp(unsigned Warp::* state) const {
    return std::any_of(warps_, warps_ + warp_count_, [&](const Warp& warp) { return warp.*state; });
  }

  unsigned lanes_of(unsigned warp) const {
    const unsigned count = thread_count_ - warp * WARP_SIZE;
    return count >= WARP_SIZE ? ALL_LANES : (1u << count) - 1;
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

  // A lane that has only given up its turn is ready again afterwards.
  void run_warp(unsigned index) {
    Warp& warp = warps_[index];
    while (warp.ready) {
      for (unsigned lanes = std::exchange(warp.ready, 0); lanes;) {
        const int lane = backwards() ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes);
        lanes ^= 1u << lane;
        resume(index * WARP_SIZE + lane);
      }
      for (unsigned waiting = warp.at_collective; waiting;)
        waiting &= ~settle(index, __builtin_ctz(waiting));
    }
    warp.ready = std::exchange(warp.yielded, 0);
  }

  // The lanes that wait at the same collective as `leader`.
  unsigned group_of(unsigned index, unsigned leader) const {
    const Thread* lanes = &threads_[index * WARP_SIZE];
    const Thread& first = lanes[leader];
    unsigned group = 0;
    each_lane(warps_[index].at_collective, [&](unsigned lane) {
      const Thread& other = lanes[lane];
      const Collective operation = first.operation;
      const bool same = other.operation == operation && other.mask == first.mask &&
                        (operation != Collective::ACTIVE_MASK || other.value == first.value) &&
                        (operation < Collective::ARRIVE || other.source == first.source) &&
                        (operation != Collective::TOGETHER || other.step == first.step);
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
    warp.at_collective &= ~group;
    warp.ready |= group;
    if (operation == Collective::ARRIVE) return arrive(index, group), group;
    if (operation == Collective::TOGETHER) return take_step(index, group), group;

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
    return group;
  }

  void take_step(unsigned index, unsigned group) {
    const unsigned first = index * WARP_SIZE;
    current_thread = first + __builtin_ctz(group);
    const Thread& leader = threads_[current_thread];
    if (leader.needs_whole_warp && group != ALL_LANES)
      report_absent("divergent_warp", current_thread, first + __builtin_ctz(~group));
    void* brought[WARP_SIZE];
    each_lane(group, [&](unsigned lane) {
      brought[lane] = reinterpret_cast<void*>(threads_[first + lane].value);
    });
    leader.step(brought, group, leader.source);
  }

  void arrive(unsigned index, unsigned group) {
    const Thread* lanes = &threads_[index * WARP_SIZE];
    const Thread& leader = lanes[__builtin_ctz(group)];
    CountedBarrier& barrier = counted_[leader.source];
    barrier.arrived |= 1u << index, barrier.expected_warps = leader.label;
    each_lane(group, [&](unsigned lane) { barrier.true_predicates += lanes[lane].value; });
    ordering.arrive(index, barrier.known);
    if (leader.waits) {
      barrier.waiting |= 1u << index;
      warps_[index].at_counted = std::exchange(warps_[index].ready, 0);
    }
    if (__builtin_popcount(barrier.arrived) == barrier.expected_warps) release(barrier);
  }

  void release(CountedBarrier& barrier) {
    for (unsigned index = 0; index < warp_count_; ++index) {
      if (!(barrier.waiting >> index & 1)) continue;
      ordering.pass(index, barrier.known);
      warps_[index].ready = std::exchange(warps_[index].at_counted, 0);
      each_lane(warps_[index].ready, [&](unsigned lane) {
        threads_[index * WARP_SIZE + lane].result = barrier.true_predicates;
      });
    }
    barrier = {};
  }

  // The count includes warps that have ended, so for want of them a GPU hangs too.
  void report_stuck_counted_barrier() const {
    for (const CountedBarrier& barrier : counted_) {
      if (!barrier.waiting) continue;
      const unsigned index = __builtin_ctz(barrier.waiting);
      current_thread = index * WARP_SIZE + __builtin_ctz(warps_[index].alive);
      report("unfilled_barrier", threads_[current_thread].site,
             {{"barrier", &barrier - counted_},
              {"size", barrier.expected_warps * WARP_SIZE},
              {"arrived", __builtin_popcount(barrier.arrived) * WARP_SIZE}});
    }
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
    if (any_warp(&Warp::at_counted)) report_stuck_counted_barrier();
    barrier_count_ = 0;
    for (unsigned thread = 0; thread < thread_count_; ++thread) {
      if (!threads_[thread].fiber) continue;  // a thread that has returned holds nobody up
      if (threads_[thread].label != threads_[leader].label)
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
  Warp warps_[MAX_WARPS];
  CountedBarrier counted_[BARRIER_COUNT];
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
