// Translated PTX's way into the checks of memory and into the scheduler.
#pragma once

#include <signal.h>

#include <string>

#include "hooks.h"
#include "ptx_abi.h"

// Each thread's local memory is a stack of frames, kept apart from the stack that holds its
// registers so that a stray index cannot change them.
class LocalMemory {
 public:
  static constexpr u32 BYTES = 1 << 19;  // what CUDA allows a thread

  u32 push(u32 size) {
    const u32 frame = (used_[current_thread] + FRAME_ALIGNMENT - 1) & -FRAME_ALIGNMENT;
    if (u64(frame) + size > BYTES) raise(SIGSEGV);  // as an overflow of the other stack would
    used_[current_thread] = frame + size;
    memset(reinterpret_cast<void*>(LOCAL_WINDOW + start() + frame), POISON, size);
    return start() + frame;
  }

  void pop(u32 frame) { used_[current_thread] = frame - start(); }

  void check(u64 address, u32 size, Kind kind, u32 site) const {
    const s64 offset = address - LOCAL_WINDOW - start();
    if (offset < 0 || offset + size > used_[current_thread])
      report("out_of_bounds", site,
             {{"region", LOCAL_REGION}, {"offset", offset}, {"size", size}, {"access", kind}});
  }

 private:
  static constexpr u32 FRAME_ALIGNMENT = 128;  // more than any instruction asks

  static u32 start() { return (current_thread + 1) * BYTES; }

  u32 used_[MAX_THREADS] = {};
};

inline LocalMemory local_memory;

// A thread's cp.async copies. Each reaches shared memory only when the thread waits for it, which
// is the latest that a GPU may deliver it.
struct AsyncCopies {
  struct Copy {
    u64 target, group, number;
    u32 size;
    char bytes[WIDEST_ACCESS];
    u32 tied_at;  // the time at which it was tied to an mbarrier, or 0
  };
  std::deque<Copy> in_flight;
  u64 open_group = 0, started = 0;

  // Delivers copies, oldest first, for as long as they are due. One that is tied to an mbarrier
  // counts as made before that arrival, even if it is its thread's wait or end that brings it.
  template <class IsDue>
  void deliver(IsDue is_due) {
    for (; !in_flight.empty() && is_due(in_flight[0]); in_flight.pop_front()) {
      const Copy& copy = in_flight[0];
      memory.end_copy(copy.target, copy.size, copy.tied_at ? copy.tied_at : ordering.now);
      memcpy(reinterpret_cast<void*>(copy.target), copy.bytes, copy.size);
    }
  }
};

inline AsyncCopies async_copies[MAX_THREADS];

template <class T>
T next_printf_argument(u64& arguments, u32 site) {
  arguments = (arguments + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
  return *static_cast<T*>(ptx_access(arguments - sizeof(T), sizeof(T), READ, site));
}

inline std::string device_string(u64 address, u32 site) {
  std::string text;
  while (const char letter = *static_cast<char*>(ptx_access(address++, 1, READ, site)))
    text += letter;
  return text;
}

extern "C" {

u32 ptx_site;

void* ptx_access(u64 address, u32 size, int use, u32 site) {
  if (request.order == Order::LOCKSTEP && use == (WRITE | GLOBAL_ONLY)) scheduler.yield();
  address = memory.resolve(address);
  void* pointer = reinterpret_cast<void*>(address);
  const Kind kind = Kind(use % VOLATILE);
  const bool local = IN_WINDOW(address, LOCAL_WINDOW);
  if (address & (size - 1)) memory.misaligned(address, size, site);
  if (use & GLOBAL_ONLY && (local || IN_WINDOW(address, SHARED_WINDOW)))
    report("wrong_space", site);
  if (local)
    local_memory.check(address, size, kind, site);
  else if (use & VOLATILE)
    volatile_access(pointer, size, kind, site);
  else if (kind == Kind::ATOMIC || kind == Kind::EXCHANGE)
    atomic_access(pointer, size, kind, site);
  else
    plain_access(pointer, size, kind, site);
  return pointer;
}

u32 ptx_push_local(u32 size) { return local_memory.push(size); }
void ptx_pop_local(u32 frame) { local_memory.pop(frame); }
void ptx_fence(int whole_device) { ordering.release(whole_device); }

void ptx_copy_async(u64 target, u64 source, u32 size, u32 source_size, u32 site) {
  AsyncCopies& copies = async_copies[current_thread];
  AsyncCopies::Copy copy = {target, copies.open_group, copies.started++, size, {}};
  if (source_size) {  // what is not read is zero
    source = memory.resolve(source);
    source_size = std::min(source_size, size);
    if (source % size) memory.misaligned(source, size, site);
    if (IN_WINDOW(source, SHARED_WINDOW)) report("wrong_space", site);
    memory.check(source, source_size, Kind::READ, site);
    memcpy(copy.bytes, reinterpret_cast<void*>(source), source_size);
  }
  ptx_access(target, size, WRITE, site);
  memory.start_copy(target, size, site);
  copies.in_flight.push_back(copy);
}

void ptx_commit_copies() { ++async_copies[current_thread].open_group; }

void ptx_wait_for_copies(u32 groups_left) {
  AsyncCopies& copies = async_copies[current_thread];
  copies.deliver([&](const auto& copy) { return copy.group + groups_left < copies.open_group; });
}

u32 ptx_barrier(int predicate, int label, u32 site) {
  return scheduler.barrier(predicate, label, site);
}

u32 ptx_counted_barrier(int predicate, u32 barrier, u32 threads, int waits, u32 site) {
  return scheduler.counted_barrier(predicate, barrier, threads, waits, site);
}

void ptx_sync_warp(u32 mask, u32 site) { scheduler.collective(Collective::SYNC, mask, 0, 0, site); }

u32 ptx_active_mask(u32 site) {
  return scheduler.collective(Collective::ACTIVE_MASK, ALL_LANES, site, 0, site);
}

u32 ptx_ballot(int predicate, u32 mask, u32 site) {
  return scheduler.collective(Collective::BALLOT, mask, predicate, 0, site);
}

u32 ptx_match(u64 value, u32 mask, u32 site) {
  return scheduler.collective(Collective::MATCH, mask, value, 0, site);
}

// `c` holds the last lane that may be read, and a mask of the bits that number a segment.
u64 ptx_shuffle(int mode, u32 value, u32 b, u32 c, u32 mask, u32 site) {
  const int lane = current_thread % WARP_SIZE, operand = b % WARP_SIZE;
  const int segment_bits = (c >> 8) % WARP_SIZE, first = lane & segment_bits;
  const int limit = first | (c % WARP_SIZE & ~segment_bits);
  const int source = mode == UP     ? lane - operand
                     : mode == DOWN ? lane + operand
                     : mode == BFLY ? lane ^ operand
                                    : first | (operand & ~segment_bits);
  const bool in_range = mode == UP ? source >= limit : source <= limit;
  value = scheduler.collective(Collective::SHUFFLE, mask, value, in_range ? source : lane, site);
  return u64(in_range) << 32 | value;
}

u32 ptx_reduce(int reduction, s64 value, u32 mask, u32 site) {
  const auto reduce = [](s64* const* lanes, unsigned group, int reduction) {
    s64 total = *lanes[__builtin_ctz(group)];
    each_lane(group & (group - 1), [&](unsigned lane) {
      const s64 x = *lanes[lane];
      const s64 results[] = {total + x, std::min(total, x), std::max(total, x),
                             total & x, total | x,          total ^ x};
      total = results[reduction];
    });
    each_lane(group, [&](unsigned lane) { *lanes[lane] = total; });
  };
  scheduler.together<s64>(mask, value, reduce, reduction, site);
  return value;
}

void ptx_yield() { scheduler.yield(); }

u64 ptx_clock() {
  constexpr u64 TICKS_PER_READING = 1000;  // so that a loop which waits for a time ends soon
  static u64 ticks;
  return ticks += TICKS_PER_READING;
}

u32 ptx_dynamic_shared_bytes() { return request.dynamic_shared_bytes; }

void ptx_report(const char* finding, u32 site) { report(finding, site); }

u64 ptx_divide_by_zero(u32 site) {
  if (request.check_division) report("bad_division", site);
  return ~0ull;  // PTX leaves the value open
}

// The arguments lie in a buffer, each aligned to its own size, with floats widened to doubles.
int ptx_printf(u64 format, u64 arguments, u32 site) {
  const std::string text = device_string(format, site);
  int count = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t end =
        text[at] == '%' ? text.find_first_not_of("-+ #.*0123456789hlzjt", at + 1) : at;
    if (end == at || end == text.npos || !strchr("diouxXcpsaAeEfFgG", text[end])) {
      putchar(text[at]);
      at += end == at + 1 && text[end] == '%';
      continue;
    }
    std::string field = text.substr(at, end + 1 - at);
    for (size_t star; (star = field.find('*')) != field.npos; ++count)
      field.replace(star, 1, std::to_string(next_printf_argument<s32>(arguments, site)));
    if (text[end] == 's')
      printf(field.c_str(),
             device_string(next_printf_argument<u64>(arguments, site), site).c_str());
    else if (strchr("aAeEfFgG", text[end]))
      printf(field.c_str(), next_printf_argument<f64>(arguments, site));
    else if (field.find_first_of("lzjtp") != field.npos)
      printf(field.c_str(), next_printf_argument<u64>(arguments, site));
    else
      printf(field.c_str(), next_printf_argument<u32>(arguments, site));
    at = end, ++count;
  }
  return count;
}

}  // extern "C"
