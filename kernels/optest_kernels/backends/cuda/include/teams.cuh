// Threads that share one line of work, such as a row to sum. A block is a matrix of threads whose
// rows are the teams where lines are contiguous, and whose columns are where lines lie side by
// side, so that a warp reads neighbouring addresses either way.
#pragma once

#include "packs.cuh"

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
// Blocks to fit on a multiprocessor. Left to choose, the compiler spills registers to fit more.
constexpr int kResidentTeamBlocks = 2;

// `value` as the thread `distance` away holds it. The whole block must call this.
template <typename Value> DEVICE Value exchange(const Value& value, int distance) {
  static_assert(sizeof(Value) % sizeof(u64) == 0, "values travel as 64-bit words");
  constexpr int kWords = sizeof(Value) / sizeof(u64);
  u64 words[kWords];
  memcpy(words, &value, sizeof(Value));
  if (distance < kWarp) {
    EACH (word, kWords) words[word] = __shfl_xor_sync(kWholeWarp, words[word], distance);
  } else {
    __shared__ u64 mailbox[kWords][kBlock];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    EACH (word, kWords) mailbox[word][thread] = words[word];
    __syncthreads();
    EACH (word, kWords) words[word] = mailbox[word][thread ^ distance];
    __syncthreads();
  }
  Value other;
  memcpy(&other, words, sizeof(Value));
  return other;
}

// Both sides of the block are powers of two, and it holds whole warps.
struct Team {
  int member, size;
  int spacing;          // between the thread numbers of neighbouring members
  int slot, per_block;  // this team among those of its block

  DEVICE explicit Team(bool contiguous)
      : member(contiguous ? threadIdx.x : threadIdx.y),
        size(contiguous ? blockDim.x : blockDim.y),
        spacing(contiguous ? 1 : blockDim.x),
        slot(contiguous ? threadIdx.y : threadIdx.x),
        per_block(contiguous ? blockDim.y : blockDim.x) {}

  // Calls body(line, active). A team past the last line is handed that line again, inactive,
  // because it must still join the block's shuffles and barriers.
  template <typename Body> DEVICE void each_line(i64 lines, Body body) const {
    for (i64 first = i64(blockIdx.x) * per_block; first < lines;
         first += i64(gridDim.x) * per_block) {
      body(smaller(first + slot, lines - 1), first + slot < lines);
    }
  }

  // The members' values merged in a fixed order; all get the same result if `merge` commutes.
  template <typename Value, typename Merge> DEVICE Value combine(Value value, Merge merge) const {
#pragma unroll 1
    for (int distance = spacing; distance < spacing * size; distance *= 2) {
      value = merge(value, exchange(value, distance));
    }
    return value;
  }

  template <typename Value> DEVICE Value sum(Value value) const {
    return combine(value, [](const Value& a, const Value& b) { return a + b; });
  }
};
