// Reduction over any set of axes, in a fixed order and without atomics; reduction.py launches it.
//
// A job says what to compute:
//   State                        what is carried along a line; a + b joins two stretches
//   start(line)                  the state of no elements
//   add(states, offset)          takes the pack at `offset` into one state a lane
//   finish(line, state)          writes the result
#pragma once

#include "indexing.cuh"
#include "teams.cuh"

struct Reduction {
  Walk<1> kept, reduced;  // whichever holds the innermost axis counts packs along it
  i64 contiguous;         // the innermost axis is reduced
};

// Too few lines to fill the device are each split among gridDim.y blocks, which leave their
// states in `states`. A second launch then merges them, and is told how many there are a line.
struct Splits {
  void* states;
  i64 to_merge, lines;
};

// What every reducing kernel takes after its own parameters, and passes on to `reduce`.
#define REDUCTION_PARAMETERS \
  const __grid_constant__ Reduction shape, void *states, i64 to_merge, i64 lines
#define REDUCTION_ARGUMENTS Splits{states, to_merge, lines}, shape

template <typename Job> DEVICE void merge_splits(const Job& job, Splits splits) {
  using State = typename Job::State;
  const State* states = static_cast<const State*>(splits.states);
  const Team team(true);
  team.each_line(splits.lines, [&](i64 line, bool active) {
    State state = job.start(line);
    for (i64 split = team.member; active && split < splits.to_merge; split += team.size) {
      state = state + states[line * splits.to_merge + split];
    }
    state = team.sum(state);
    if (active && team.member == 0) job.finish(line, state);
  });
}

template <int Width, typename Job>
DEVICE void reduce(const Job& job, Splits splits, const Reduction& shape) {
  using State = typename Job::State;
  static_assert(sizeof(State) <= 3 * sizeof(double), "_STATE_WORDS in reduction.py");
  if (splits.to_merge) return merge_splits(job, splits);

  const Team team(shape.contiguous);
  const auto deliver = [&](i64 line, State state, bool active) {
    state = team.sum(state);
    if (!active || team.member != 0) return;
    if (gridDim.y == 1) job.finish(line, state);
    else static_cast<State*>(splits.states)[line * gridDim.y + blockIdx.y] = state;
  };
  team.each_line(shape.kept.count, [&](i64 kept, bool active) {
    // The lanes of a pack belong to one line if it is contiguous, else to neighbouring lines.
    State states[Width];
    EACH (lane, Width) states[lane] = job.start(shape.contiguous ? kept : kept * Width + lane);
    const i64 origin = shape.kept.offset(kept), length = active ? shape.reduced.count : 0;
    for (i64 i = blockIdx.y * team.size + team.member; i < length; i += gridDim.y * team.size) {
      job.add(states, origin + shape.reduced.offset(i));
    }
    if (shape.contiguous) {
      EACH (lane, Width - 1) states[0] = states[0] + states[lane + 1];
    }
    EACH (lane, Width) {
      if (lane > 0 && shape.contiguous) break;
      deliver(shape.contiguous ? kept : kept * Width + lane, states[lane], active);
    }
  });
}
