// Running sums that neither stall nor overflow before their answer does.
#pragma once

#include "numbers.cuh"

// A double has 29 bits and 896 binades to spare over a float, more than any array can use up.
template <typename T> struct Sum {
  double total;

  DEVICE void add(T x) { total += widen(x); }
  DEVICE Sum operator+(Sum other) const { return {total + other.total}; }
  DEVICE double over(double count) const { return total / count; }
};

// Doubles have no wider type, so a scaled-down copy stands in when the plain sum overflows.
template <> struct Sum<double> {
  static constexpr double kHeadroom = 0x1p64;  // above any count
  double total, scaled;

  DEVICE void add(double x) { total += x, scaled += x * (1 / kHeadroom); }
  DEVICE Sum operator+(Sum other) const { return {total + other.total, scaled + other.scaled}; }
  DEVICE double over(double count) const {
    return isfinite(total) ? total / count : scaled / count * kHeadroom;
  }
};
