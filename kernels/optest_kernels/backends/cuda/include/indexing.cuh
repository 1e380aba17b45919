// From a flat index to coordinates and offsets. Indices are 64-bit and nothing here divides: a
// GPU has no divider, and its 64-bit division is a routine of about a hundred instructions.
#pragma once

#include "packs.cuh"

// Division by multiplication (Granlund and Montgomery); geometry.py finds the constants.
struct Divisor {
  i64 value;
  u64 multiplier;
  i64 shift;

  // For 0 <= n < 2^63.
  DEVICE i64 quotient(i64 n) const { return i64((__umul64hi(n, multiplier) + n) >> int(shift)); }

  // Leaves the quotient in `n` and returns the remainder.
  DEVICE i64 peel(i64& n) const {
    const i64 whole = quotient(n), remainder = n - whole * value;
    n = whole;
    return remainder;
  }
};

constexpr int kMaxAxes = 10;  // MAX_AXES in geometry.py

// An index space, innermost axis first, in which each operand has its own strides.
template <int Operands> struct Walk {
  struct Offsets {
    i64 of[Operands];
  };

  i64 count, rank;
  Divisor sizes[kMaxAxes];
  i64 strides[kMaxAxes][Operands];

  DEVICE Offsets at(i64 index) const {
    Offsets offsets = {};
    const int outermost = int(rank) - 1;
#pragma unroll 1
    for (int axis = 0; axis < outermost; ++axis) {
      const i64 coordinate = sizes[axis].peel(index);
      EACH (operand, Operands) offsets.of[operand] += coordinate * strides[axis][operand];
    }
    EACH (operand, Operands) offsets.of[operand] += index * strides[outermost][operand];
    return offsets;
  }

  DEVICE i64 offset(i64 index) const { return at(index).of[0]; }
};
