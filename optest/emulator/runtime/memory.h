// What a kernel may touch, and the check of each access.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "fibers.h"
#include "races.h"

constexpr size_t MAX_PARAMETER_BYTES = 1 << 19;  // CUDA's 32764, each byte in a slot of its own
constexpr int POISON = 0xFF;  // in each byte of fresh memory: NaN in every floating type, and -1

extern "C" {
alignas(256) char optest_parameters[MAX_PARAMETER_BYTES];
}

struct Region {
  uintptr_t start;
  uint64_t size;
  int id;  // buffers count from 0, and variables follow them
  Storage storage;
  bool writable;
  bool used = false, has_copies = false;
  Shadow shadow = {};

  bool holds(uintptr_t address, uint64_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  uint64_t distance(uintptr_t address) const {
    return address < start          ? start - address
           : address < start + size ? 0
                                    : address - start - size + 1;
  }
  bool is_shared() const {
    return storage == Storage::SHARED || storage == Storage::DYNAMIC_SHARED;
  }
};

class Memory {
 public:
  std::vector<Region> buffers, variables;  // the variables in order of address

  std::map<uintptr_t, int> aliases;  // of buffers, by the address at which each starts

  void start_launch() {
    constexpr uint64_t STEPS_PER_THREAD =
        8;  // to start one takes about as long as so many accesses
    shared_bytes_ = request.dynamic_shared_bytes;
    steps_ = STEPS_PER_THREAD * request.grid.volume() * request.block.volume();
    if (steps_ > request.most_steps) report("too_many_steps", 0);
  }

  // What the last block left there would often be a plausible value.
  void poison_shared() {
    for (const Region& variable : variables)
      memset(reinterpret_cast<void*>(variable.start), POISON, variable.size);
  }

  // An address in or near an alias, as one of the nearest such buffer. Any other is kept.
  uintptr_t resolve(uintptr_t address) const {
    if (aliases.empty()) return address;
    uintptr_t resolved = address;
    uint64_t least = NEAR;
    const auto consider = [&](auto alias) {
      const Region& buffer = buffers[alias->second];
      const uintptr_t moved = address - alias->first + buffer.start;
      if (const uint64_t distance = buffer.distance(moved); distance < least)
        resolved = moved, least = distance;
    };
    const auto after = aliases.upper_bound(address);
    if (after != aliases.begin()) consider(std::prev(after));
    if (after != aliases.end()) consider(after);
    return resolved;
  }

  void check(uintptr_t address, uint64_t size, Kind kind, uintptr_t site) {
    if (stacks.holds(address) || size == 0) return;
    if (++steps_ > request.most_steps) report("too_many_steps", site);
    const uint64_t slot = (address - FIRST_SLOT) >> SLOT_SHIFT;
    Region* region = slot < buffers.size() ? &buffers[slot] : variable_before(address);
    if (!region || !region->holds(address, size)) return check_stray(address, size, kind, site);
    if (region->writable)
      track(*region, address - region->start, size, kind, site);
    else if (kind != Kind::READ)
      fail("read_only", region, address, size, kind, site);
  }

  // An asynchronous copy is checked as a write when it starts, and happens only at the wait.
  void start_copy(uintptr_t address, uint64_t size, uintptr_t site) {
    if (rival_store_) race(rival_store_->clash);  // the bytes are not there to compare
    for (Cell& cell : copied_cells(address, size))
      cell.write = {IN_FLIGHT, current_thread, site, unsigned(Kind::WRITE)};
  }

  void end_copy(uintptr_t address, uint64_t size, uint32_t time) {
    judge_rival_store();
    for (Cell& cell : copied_cells(address, size)) cell.write.time = time;
  }

  bool is_writable_global(uintptr_t address) {
    const Region* region = nearest(address);
    return region && region->writable && !region->is_shared();
  }

  // A read of unwritten shared memory is most often half of a race, which says more; so it is
  // reported only if the block ends without one.
  void end_block() {
    judge_rival_store();
    if (!unwritten_read_) return;
    const auto [region, offset, size, access] = *unwritten_read_;
    current_thread = access.thread;
    fail("uninitialized", region, region->start + offset, size, Kind(access.kind), access.site);
  }

  [[noreturn]] void misaligned(uintptr_t address, uint64_t alignment, uintptr_t site) {
    fail("misaligned", nearest(address), address, alignment, Kind::READ, site);
  }

 private:
  uint64_t steps_;

  struct UnwrittenRead {
    const Region* region;
    uint64_t offset, size;
    Access access;
  };

  struct Clash {
    const Region* region;
    uint64_t offset, size;
    Access access, earlier;
  };

  // A store that nothing orders after another. It is checked before it is made, so only by the next
  // store, or the end of the block, can we tell whether it changed the bytes.
  struct RivalStore {
    Clash clash;
    std::string before;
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
    for (const Region& variable : variables)
      if (variable.distance(address) < least) found = &variable, least = variable.distance(address);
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
    if (request.races == Races::NONE || region.storage == Storage::COMPILER_GUARD) return;
    if (kind != Kind::READ) judge_rival_store();
    const bool shared = region.is_shared();
    const Access access = {ordering.now, current_thread, site, unsigned(kind)};
    if (shared && !has_races_checked(region)) return check_arrival(region, offset, size, access);
    bool written = false;
    for (Cell& cell : region.shadow.cells(offset, size, region.size)) {
      if (shared) forget_earlier_blocks(cell);
      written |= cell.write.time != 0;
      if (const Access earlier = record(cell, access); earlier.time)
        note({&region, offset, size, access, earlier});
    }
    if (shared && !written && (kind == Kind::READ || kind == Kind::ATOMIC) && !unwritten_read_)
      unwritten_read_ = {&region, offset, size, access};
  }

  static bool has_races_checked(const Region& shared) {
    return request.races == Races::ALL ||
           (request.races == Races::OUTSIDE_DYNAMIC_SHARED && shared.storage == Storage::SHARED);
  }

  // Even where races are tolerated, nothing may read what a copy has yet to bring.
  static void check_arrival(Region& region, uint64_t offset, uint64_t size, Access access) {
    if (!region.has_copies || Kind(access.kind) == Kind::WRITE) return;
    for (const Cell& cell : region.shadow.cells(offset, size, region.size))
      if (cell.write.time == IN_FLIGHT) race({&region, offset, size, access, cell.write});
  }

  Shadow::Span copied_cells(uintptr_t address, uint64_t size) {
    if (request.races == Races::NONE) return {};
    Region& region = *variable_before(address);
    region.has_copies = true;
    return region.shadow.cells(address - region.start, size, region.size);
  }

  static std::string_view bytes_at(const Clash& clash) {
    return {reinterpret_cast<char*>(clash.region->start + clash.offset), clash.size};
  }

  __attribute__((noinline)) void note(const Clash& clash) {
    if (!are_plain_stores(clash.access, clash.earlier)) race(clash);
    if (!rival_store_) rival_store_ = {clash, std::string(bytes_at(clash))};
  }

  void judge_rival_store() {
    if (!rival_store_) return;
    if (bytes_at(rival_store_->clash) != rival_store_->before) race(rival_store_->clash);
    rival_store_.reset();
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

  [[noreturn]] __attribute__((noinline)) static void race(const Clash& clash) {
    const auto [region, offset, size, now, earlier] = clash;
    current_thread = now.thread;
    report(earlier.time == IN_FLIGHT ? "missing_wait" : "race", now.site,
           {{"region", region->id},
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
  std::optional<RivalStore> rival_store_;
};

inline Memory memory;
