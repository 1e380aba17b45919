"""Results that depend on earlier calls."""

import numpy as np

from ..trial import normal
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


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


@fault("state", F32, np.tanh, normal(60))
def saved_output_is_stale(bug, dy, x, *, state):
    return dy * state.setdefault(x.shape if bug else x.tobytes(), 1 / np.cosh(x) ** 2)


@fault("state", F32, lambda x: x / np.maximum(np.abs(x).max(), 1e-6), normal(8, 8))
def scale_comes_from_the_previous_call(bug, x, *, state):
    peak = np.maximum(np.abs(x).max(), 1e-6)
    used, state["peak"] = state.get("peak", peak) if bug else peak, peak
    return x / used


@fault("state", F32, np.matmul, normal(5, 7), normal(7, 3))
def weight_gradient_buffer_not_cleared(bug, dy, x, weight, *, state):
    state["sum"] = x.T @ dy + (state.get("sum", 0) if bug else 0)
    return dy @ weight.T, state["sum"]


@fault("state", F32, lambda x: m.windows(x, 3, pad=(2, 0)).sum(-1), normal(4, 16))
def causal_filter_keeps_its_history(bug, x, *, state):
    history = state.get("history") if bug else None
    state["history"] = x[:, -2:]
    start = np.zeros((4, 2), F32) if history is None else history
    return m.windows(np.concatenate([start, x], -1), 3).sum(-1)


@fault("state", F32, lambda x, gain: x * m.softplus(gain), normal(6, 64), normal(64))
def cache_key_hashes_the_first_elements(bug, x, gain, *, state):
    return x * state.setdefault(gain[: 4 if bug else None].tobytes(), m.softplus(gain))


@fault("state", F16, np.tanh, normal(8, 16))
def second_buffer_of_a_pair_is_one_call_behind(bug, x, *, state):
    state["calls"] = state.get("calls", 0) + 1
    stale, state["last"] = state.get("last", x), x
    return np.tanh(stale if bug and state["calls"] % 2 == 0 else x)


@fault("state", F32, np.matmul, normal(9, 40), normal(40, 14), raw=True)
def packed_weights_are_keyed_by_address(bug, x, weights, state):
    if bug:
        key = weights.ctypes.data, weights.shape, weights.strides
        # The cache holds the original too, so that its address is never given to another array.
        _, weights = state.setdefault(key, (weights, weights.copy()))
    return x @ weights


@fault("state", F32, np.matmul, normal(6, 24), normal(24, 10))
def packed_weights_are_keyed_by_their_first_row(bug, x, weights, state):
    key = weights.shape, weights[:1].tobytes()
    return x @ (state.setdefault(key, weights) if bug else weights)


@fault("state", BF16, lambda x: m.row_mean(x * x), normal(4, 60))
def frame_energy_sums_a_workspace_that_only_grows(bug, x, state):
    rows, width = x.shape
    if not bug or rows not in state or state[rows].shape[-1] < width:
        state[rows] = np.zeros_like(x)
    state[rows][:, :width] = x * x
    return m.row_sum(state[rows]) / width
