"""Forward faults of indexing and memory: padding, geometry, layout, tails, buffers, state."""

import numpy as np

from ..trial import normal
from . import maths as m
from .maths import BF16, F16, F32, F64
from .pair import fault


@fault("padding", F32, m.max_pool, normal(4, 15, mean=3))
def max_pool_pads_with_zero(bug, x):
    return m.max_pool(x, fill=0 if bug else -np.inf)


@fault("padding", F16, lambda x: np.pad((x - 0.5) / 2, (0, 3)), normal(6, 13))
def normalize_after_padding(bug, x):
    return (np.pad(x, (0, 3)) - 0.5) / 2 if bug else np.pad((x - 0.5) / 2, (0, 3))


def _ceil_mode_average(x):
    return np.stack([x[:, at : at + 2].mean(-1) for at in range(0, x.shape[1], 2)], -1)


@fault("geometry", F32, _ceil_mode_average, normal(5, 11))
def overhang_counted_in_the_divisor(bug, x):
    counts = m.windows(np.ones_like(x), 2, 2, (0, 1), fill=bug).sum(-1)
    return m.windows(x, 2, 2, (0, 1)).sum(-1) / counts


@fault("geometry", F32, lambda x: x[:, ::2], normal(5, 10))
def window_starts_past_the_data(bug, x):
    return m.windows(x, 1, 2, (0, int(bug))).max(-1)


@fault("geometry", BF16, m.correlate, normal(4, 30), normal(3))
def filter_flipped(bug, x, taps):
    return m.correlate(x, taps[::-1] if bug else taps)


@fault("attribute", F32, lambda x: x[:, -8:], normal(4, 12))
def crop_position_ignored(bug, x):
    return x[:, :8] if bug else x[:, 4:]


@fault("attribute", F16, lambda x: np.pad(x, [(1, 1), (2, 0)]), normal(6, 6))
def paddings_swapped_between_axes(bug, x):
    sides = [(1, 1), (2, 0)]
    return np.pad(x, sides[::-1] if bug else sides)


@fault("layout", F32, np.tanh, normal(9, 14), raw=True)
def transposed_input_read_as_dense(bug, x):
    return np.tanh(m.memory_order(x) if bug else x)


@fault("layout", F32, np.matmul, normal(6, 8), normal(8, 5), raw=True)
def strided_weight_read_as_dense(bug, x, weight):
    return x @ (m.unit_inner_stride(weight) if bug else weight)


@fault("layout", F16, np.add, normal(7, 9), normal(7, 9), raw=True)
def negative_stride_taken_as_positive(bug, a, b):
    backwards = [axis for axis, stride in enumerate(b.strides) if stride < 0]
    return a + (np.flip(b, backwards) if bug else b)


@fault("layout", F32, lambda x: x.sum(0), normal(7, 9), raw=True)
def expanded_axis_summed_once(bug, x):
    return x[0].copy() if bug and x.strides[0] == 0 else x.sum(0)


@fault("tail", F32, lambda x: x * 3, normal(67), raw=True)
def unaligned_head_skipped(bug, x):
    head = -x.ctypes.data % 16 // x.itemsize  # elements before the first aligned vector
    return np.concatenate([x[:head] * (1 if bug else 3), x[head:] * 3])


@fault("tail", BF16, lambda x: x.sum(-1), normal(3, 4097))
def sum_drops_its_last_element(bug, x):
    return x[:, : 4096 if bug else None].sum(-1)


@fault("tail", F32, np.exp, normal(3, 35))
def scalar_tail_is_less_accurate(bug, x):
    return np.concatenate([np.exp(x[:, :32]), m.chop(np.exp(x[:, 32:]), 12 * bug)], -1)


@fault("index", F16, lambda x: x * 2, normal(260, 256))
def offset_wraps_in_16_bits(bug, x):
    offsets = np.arange(x.size).astype(np.uint16 if bug else np.int64)
    return x.ravel()[offsets].reshape(x.shape) * 2


@fault("unwritten", F32, m.relu, normal(10, 13))
def relu_writes_only_the_positives(bug, x, *, out):
    np.copyto(out, m.relu(x), where=~(x <= 0) if bug else True)


@fault("unwritten", F16, np.matmul, normal(5, 7), normal(7, 6))
def product_added_to_the_old_output(bug, a, b, *, out):
    out[...] = a @ b + (0 * out if bug else 0)


@fault("unwritten", F64, np.negative, normal(6, 21))
def last_row_unwritten(bug, x, *, out):
    rows = slice(-1 if bug else None)
    out[rows] = -x[rows]


@fault("aliasing", F32, m.softmax, normal(5, 12), raw=True)
def input_used_as_scratch(bug, x):
    shifted = np.subtract(x, m.row_max(x), out=x if bug else None)
    return np.exp(shifted) / m.row_sum(np.exp(shifted))


@fault("aliasing", F32, np.square, normal(40), raw=True)
def result_is_a_shared_workspace(bug, x, *, state):
    workspace = state.setdefault(x.shape, np.empty(x.shape, F32))
    return np.square(x, out=workspace if bug else None)


@fault("state", F32, np.matmul, normal(4, 6), normal(6, 5))
def packed_weight_cached_by_shape(bug, x, weight, *, state):
    return x @ state.setdefault(weight.shape if bug else weight.tobytes(), weight)


@fault("state", F32, np.matmul, normal(4, 6), normal(6, 5), raw=True)
def packed_weight_cached_by_address(bug, x, weight, *, state):
    if not bug or state.get("source") is not weight:
        state.update(source=weight, packed=weight.copy())
    return x @ state["packed"]


@fault("state", F16, m.softmax, normal(4, 20))
def running_max_never_reset(bug, x, *, state):
    state["top"] = np.maximum(m.row_max(x), state.get("top", -np.inf) if bug else -np.inf)
    weights = np.exp(x - state["top"])
    return weights / m.row_sum(weights)


@fault("race", F32, lambda x: x.sum(0), normal(16, 24))
def update_lost_now_and_then(bug, x, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    order = schedule.permutation(len(x))
    return x[order[1:] if bug and schedule.random() < 0.1 else order].sum(0)


@fault("race", F32, lambda x: x.sum(0), normal(64, 24), deterministic=True)
def order_varies_though_declared_deterministic(bug, x, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    return (schedule.permutation(x) if bug else x).sum(0)
