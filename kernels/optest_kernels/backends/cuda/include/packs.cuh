// Neighbouring elements that move in one memory instruction, and loops that cover the grid.
#pragma once

#include "numbers.cuh"

constexpr int kBlock = 256;     // threads in a full block; BLOCK in geometry.py
constexpr int kPackBytes = 16;  // the widest load and store

template <typename T> constexpr int kFullWidth = kPackBytes / sizeof(T);

template <typename T, int Width> struct Pack {
  T lanes[Width];

  DEVICE T& operator[](int lane) { return lanes[lane]; }
  DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

// Unrolled, so that a pack stays in registers.
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

// Packs move as plain words, because the compiler may split a struct's copy into its elements.
template <int Bytes>
using Word = Choose<Bytes == 1, unsigned char,
                    Choose<Bytes == 2, unsigned short,
                           Choose<Bytes == 4, unsigned, Choose<Bytes == 8, uint2, uint4>>>>;

template <int Width, typename T> DEVICE Pack<T, Width> load(const T* from) {
  Pack<T, Width> pack;
  if constexpr (Width == 1) {
    pack[0] = *from;
  } else {
    using Part = Word<sizeof(pack)>;
    Part parts[sizeof(pack) / sizeof(Part)];
    EACH (i, int(sizeof(pack) / sizeof(Part))) parts[i] = reinterpret_cast<const Part*>(from)[i];
    memcpy(&pack, parts, sizeof(pack));
  }
  return pack;
}

template <int Width, typename T> DEVICE void store(T* to, const Pack<T, Width>& pack) {
  static_assert(sizeof(pack) <= kPackBytes, "one store a pack");
  if constexpr (Width == 1) {
    *to = pack[0];
  } else {
    Word<sizeof(pack)> word;
    memcpy(&word, &pack, sizeof(pack));
    __stwb(reinterpret_cast<decltype(word)*>(to), word);  // an assignment, too, can get split
  }
}

template <int Width, typename T> DEVICE Pack<T, Width> repeat(T value) {
  Pack<T, Width> pack;
  EACH (lane, Width) pack[lane] = value;
  return pack;
}

// The pack at `from`, or where the operand is broadcast along it, that one element repeated.
template <int Width, typename T> DEVICE Pack<T, Width> load_or_repeat(const T* from, bool dense) {
  return dense ? load<Width>(from) : repeat<Width>(*from);
}

template <int Width, typename Function, typename... In>
DEVICE auto lanewise(Function function, const Pack<In, Width>&... in) {
  Pack<decltype(function(in[0]...)), Width> out;
  EACH (lane, Width) out[lane] = function(in[lane]...);
  return out;
}

#define GRID_STRIDE(index, count)                                               \
  for (i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x; index < (count); \
       index += i64(gridDim.x) * blockDim.x)

// A flat array whose first `packs` packs are aligned in every operand.
struct Flat {
  i64 count, packs;
};

// out[i] = function(in[i]...). `out` may be one of the inputs.
template <int Width, typename Function, typename Out, typename... In>
DEVICE void map(Flat flat, Function function, Out* out, const In*... in) {
  // A thread loads two packs before it stores one: a single load a thread leaves too few bytes in
  // flight to hide the latency of device memory.
  const i64 per_block = 2 * blockDim.x;
  for (i64 pack = blockIdx.x * per_block + threadIdx.x; pack < flat.packs;
       pack += gridDim.x * per_block) {
    const i64 first = pack * Width;
    const i64 second = pack + blockDim.x < flat.packs ? first + blockDim.x * Width : first;
    const auto first_out = lanewise(function, load<Width>(in + first)...);
    const auto second_out = lanewise(function, load<Width>(in + second)...);
    store(out + first, first_out);
    store(out + second, second_out);
  }
  const i64 done = flat.packs * Width;
#pragma unroll 1
  GRID_STRIDE (i, flat.count - done) out[done + i] = function(in[done + i]...);
}
