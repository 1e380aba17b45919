// What a kernel may touch, and the check of each access.
#pragma once

#include <optional>

#include "fibers.h"
#include "races.h"

constexpr size_t MAX_PARAMETER_BYTES = 1 << 19;  // CUDA's 32764, each byte in a slot of its own

extern "C" {
alignas(256) char optest_parameters[MAX_PARAMETER_BYTES];
}

struct Region {
  uintptr_t start;
  uint64_t size;
  int id;  // buffers count from 0, and variables follow them
  Storage storage;
  bool writable;
  bool used = false;
  Shadow shadow = {};

  bool holds(uintptr_t address, uint64_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  bool is_shared() const {
    return storage == Storage::SHARED || storage == Storage::DYNAMIC_SHARED;
  }
};

class Memory {
 public:
  std::vector<Region> buffers, variables;  // the variables in order of address

  void start_launch() { shared_bytes_ = request.dynamic_shared_bytes; }

  void check(uintptr_t address, uint64_t size, Kind kind, uintptr_t site) {
    if (stacks.holds(address) || size == 0) return;
    const uint64_t slot = (address - FIRST_SLOT) >> SLOT_SHIFT;
    Region* region = slot < buffers.size() ? &buffers[slot] : variable_before(address);
    if (!region || !region->holds(address, size)) return check_stray(address, size, kind, site);
    if (region->writable)
      track(*region, address - region->start, size, kind, site);
    else if (kind != Kind::READ)
      fail("read_only", region, address, size, kind, site);
  }

  // Moves the write just checked to another time. An asynchronous copy is checked as it starts,
  // and happens only when its thread waits for it.
  void redate_write(uintptr_t address, uint64_t size, uint32_t time) {
    if (request.races != Races::ALL) return;
    Region& region = *variable_before(address);
    for (Cell& cell : region.shadow.cells(address - region.start, size, region.size))
      cell.write.time = time;
  }

  bool is_writable_global(uintptr_t address) {
    const Region* region = nearest(address);
    return region && region->writable && !region->is_shared();
  }

  // A read of unwritten shared memory is most often half of a race, which says more; so it is
  // reported only if the block ends without one.
  void end_block() {
    if (!unwritten_read_) return;
    const auto [region, offset, size, access] = *unwritten_read_;
    current_thread = access.thread;
    fail("uninitialized", region, region->start + offset, size, Kind(access.kind), access.site);
  }

  [[noreturn]] void misaligned(uintptr_t address, uint64_t alignment, uintptr_t site) {
    fail("misaligned", nearest(address), address, alignment, Kind::READ, site);
  }

 private:
  struct UnwrittenRead {
    const Region* region;
    uint64_t offset, size;
    Access access;
  };

  static constexpr uint64_t NEAR = 1 << 20;  // further from a variable, an address is just wild

  Region* variable_before(uintptr_t address) {
    const auto after = std::partition_point(variables.begin(), variables.end(),
                                            [&](const Region& v) { return v.start <= address; });
    return after == variables.begin() ? nullptr : &after[-1];
  }

  const Region* nearest(uintptr_t address) const {
    const uint64_t slot = (address - FIRST_SLOT) >> SLOT_SHIFT;
    if (slot < buffers.size()) return &buffers[slot];
    const Region* found = nullptr;
    uint64_t least = NEAR;
    for (const Region& variable : variables) {
      const uintptr_t start = variable.start, end = start + variable.size;
      const uint64_t distance = address < start ? start - address
                                : address < end ? 0
                                                : address - end + 1;
      if (distance < least) found = &variable, least = distance;
    }
    return found;
  }

  template <class T>
  static bool inside(const T& object, uintptr_t address) {
    return address - uintptr_t(&object) < sizeof object;
  }

  __attribute__((noinline)) void check_stray(uintptr_t address, uint64_t size, Kind kind,
                                             uintptr_t site) const {
    const bool constant = (address >= library_start && address < library_constants_end) ||
                          inside(optest_parameters, address) || inside(warpSize, address) ||
                          inside(threadIdx, address) || inside(blockIdx, address) ||
                          inside(blockDim, address) || inside(gridDim, address);
    if (!constant || kind != Kind::READ)
      fail("out_of_bounds", nearest(address), address, size, kind, site);
  }

  void track(Region& region, uint64_t offset, uint64_t size, Kind kind, uintptr_t site) {
    if (region.storage == Storage::SHARED && !region.used) count_shared(region, site);
    const bool shared = region.is_shared();
    if (request.races == Races::NONE || (shared && request.races != Races::ALL) ||
        region.storage == Storage::COMPILER_GUARD)
      return;
    const Access access = {ordering.now, current_thread, site, unsigned(kind)};
    bool written = false;
    for (Cell& cell : region.shadow.cells(offset, size, region.size)) {
      if (shared) forget_earlier_blocks(cell);
      written |= cell.write.time != 0;
      if (const Access* earlier = record(cell, access))
        race(region, offset, size, access, *earlier);
    }
    if (shared && !written && (kind == Kind::READ || kind == Kind::ATOMIC) && !unwritten_read_)
      unwritten_read_ = {&region, offset, size, access};
  }

  static void forget_earlier_blocks(Cell& cell) {
    if (cell.write.time < ordering.block_start && cell.others[0].time < ordering.block_start)
      cell = {};
  }

  // In C++ source, which variables belong to which kernel is known only as they are used.
  __attribute__((noinline)) void count_shared(Region& region, uintptr_t site) {
    region.used = true;
    shared_bytes_ += region.size;
    if (shared_bytes_ > request.shared_limit)
      report("shared_limit", site, {{"size", shared_bytes_}});
  }

  [[noreturn]] __attribute__((noinline)) static void race(const Region& region, uint64_t offset,
                                                          uint64_t size, Access now,
                                                          Access earlier) {
    report(earlier.time == IN_FLIGHT ? "missing_wait" : "race", now.site,
           {{"region", region.id},
            {"offset", offset},
            {"size", size},
            {"access", now.kind},
            {"other_site", earlier.site},
            {"other_block", ordering.block_of(earlier)},
            {"other_thread", earlier.thread},
            {"other_access", earlier.kind}});
  }

  [[noreturn]] __attribute__((noinline)) static void fail(const char* finding, const Region* region,
                                                          uintptr_t address, uint64_t size,
                                                          Kind kind, uintptr_t site) {
    report(finding, site,
           {{"region", region ? region->id : NO_REGION},
            {"offset", address - (region ? region->start : 0)},
            {"size", size},
            {"access", kind}});
  }

  uint64_t shared_bytes_;
  std::optional<UnwrittenRead> unwritten_read_;
};

inline Memory memory;
