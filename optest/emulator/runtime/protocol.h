// The messages between Python (worker.py) and the worker, over its standard input and output.
//
// Request: Request, library path, Variable[], Buffer[], parameter bytes, each buffer's contents.
// Reply:   Reply, printed text, and then a finding as JSON or each writable buffer's contents.
#pragma once

#include <errno.h>
#include <stdint.h>
#include <unistd.h>

struct Dim3 {
  uint32_t x, y, z;
  uint64_t volume() const { return uint64_t(x) * y * z; }
};

// The races that are looked for.
enum class Races : uint32_t { NONE, BETWEEN_BLOCKS, OUTSIDE_DYNAMIC_SHARED, ALL };

// How a block's threads take turns. In lockstep, each lets the others run before it stores.
enum class Order : uint32_t { FORWARDS, BACKWARDS, LOCKSTEP };

struct Request {
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes, shared_limit;
  Races races;
  Order order;
  uint32_t check_division, timeout_ticks;
  uint32_t path_bytes, variable_count, buffer_count, parameter_bytes;
  uint64_t entry;       // from the start of the library; 0 for translated PTX, which names its own
  uint64_t most_steps;  // see Checks in worker.py
};

enum class Storage : uint64_t { GLOBAL, SHARED, DYNAMIC_SHARED, COMPILER_GUARD };

// A variable of the library. The offsets of all but GLOBAL ones are in its thread-local segment,
// or for translated PTX in the window of shared memory.
struct Variable {
  uint64_t offset, size;
  Storage storage;
};

struct Buffer {
  uint64_t address, size, writable;
  uint64_t alias;  // Python's address for it, if the kernel may come by that one too; else 0
};

struct Reply {
  uint32_t printed_bytes, finding_bytes;
};

// Buffer n lies near the middle of slot n, so a stray index still tells which buffer it has left.
constexpr uint64_t FIRST_SLOT = 1ull << 44;
constexpr int SLOT_SHIFT = 36;
constexpr int NO_REGION = -1, LOCAL_REGION = -2;  // in a finding, for want of a buffer or variable
constexpr long TICK_MICROSECONDS = 100'000;  // of CPU time, so a busy machine causes no timeout

inline int reply_descriptor;

template <class Byte, class Transfer>
void transfer_all(Transfer transfer, int descriptor, Byte* data, size_t size) {
  while (size) {
    const ssize_t done = transfer(descriptor, data, size);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) _exit(0);  // Python has gone
    data += done, size -= done;
  }
}

inline void receive(void* data, size_t size) {
  transfer_all(read, STDIN_FILENO, static_cast<char*>(data), size);
}

inline void send(const void* data, size_t size) {
  transfer_all(write, reply_descriptor, static_cast<const char*>(data), size);
}
