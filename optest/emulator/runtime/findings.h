// The launch in progress, and the report that ends it. findings.py puts a report into words.
#pragma once

#include <stdio.h>

#include <initializer_list>

#include "protocol.h"

extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
int warpSize = 32;
unsigned current_thread;  // counted with x fastest, as is current_block
}

inline Request request;
inline uintptr_t library_start, library_constants_end;  // code and constants precede variables
inline uint64_t current_block;

inline char printed[1 << 20];  // the size of CUDA's own printf buffer

// Where a hook was called from, as an offset in the library.
#define CALLER (uintptr_t(__builtin_return_address(0)) - 1 - library_start)

inline void send_reply(const char* finding, uint32_t finding_bytes) {
  const Reply reply = {uint32_t(ftell(stdout)), finding_bytes};
  send(&reply, sizeof reply);
  send(printed, reply.printed_bytes);
  send(finding, finding_bytes);
  rewind(stdout);
}

struct Fact {
  template <class Integer>
  Fact(const char* name, Integer value) : name(name), value(int64_t(value)) {}
  const char* name;
  long long value;
};

// The worker exits, as the kernel may have damaged it; the next launch starts another.
[[noreturn]] __attribute__((noinline, cold)) inline void report(
    const char* kind, uintptr_t site, std::initializer_list<Fact> facts = {}) {
  static char text[1024];
  int size = sprintf(text, R"({"kind": "%s", "site": %lu, "block": %lu, "thread": %u)", kind, site,
                     current_block, current_thread);
  for (const Fact& fact : facts)
    size += sprintf(text + size, R"(, "%s": %lld)", fact.name, fact.value);
  text[size++] = '}';
  send_reply(text, size);
  _exit(0);
}
