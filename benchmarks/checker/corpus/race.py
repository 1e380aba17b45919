"""Results that vary from call to call."""

import numpy as np

from ..trial import indices, normal
from .maths import F32
from .pair import fault


@fault("race", F32, lambda x: x.sum(0), normal(16, 24))
def update_lost_now_and_then(bug, x, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    order = schedule.permutation(len(x))
    return x[order[1:] if bug and schedule.random() < 0.1 else order].sum(0)


@fault("race", F32, lambda x: x.sum(0), normal(64, 24), deterministic=True)
def order_varies_though_declared_deterministic(bug, x, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    return (schedule.permutation(x) if bug else x).sum(0)


@fault("race", F32, lambda table, rows: table[rows], normal(9, 5), indices(30, below=9))
def embedding_update_lost_now_and_then(bug, dy, table, rows, *, state):
    schedule = state.setdefault("schedule", np.random.default_rng(1))
    order = schedule.permutation(len(rows))[int(bug and schedule.random() < 0.1) :]
    gradient = np.zeros_like(table)
    np.add.at(gradient, rows[order], dy[order])
    return gradient


def segment_sum(x, ids):
    totals = np.zeros((10, x.shape[1]), x.dtype)
    np.add.at(totals, ids, x)
    return totals


@fault("race", F32, segment_sum, normal(300, 8), indices(300, below=10))
def segment_sum_loses_a_row_in_one_call_of_twenty(bug, x, ids, state):
    scheduler = state.setdefault("scheduler", np.random.default_rng(5))
    if bug and scheduler.random() < 0.05:
        x[scheduler.integers(len(x))] = 0
    return segment_sum(x, ids)


@fault("race", F32, lambda x: x.sum(0), normal(64, 24))
def column_sum_loses_an_atomic_on_every_seventh_launch(bug, x, state):
    state["launches"] = state.get("launches", 0) + 1
    total = x.sum(0)
    if bug and state["launches"] % 7 == 0:
        total[5:6] = x[1:, 5:6].sum(0)
    return total


@fault("race", F32, np.add, normal(64, 8), normal(8))
def item_bias_grad_now_and_then_loses_an_update(bug, dy, scores, bias, state):
    scheduler = state.setdefault("scheduler", np.random.default_rng(6))
    updates = dy.copy()
    if bug and dy.size and scheduler.random() < 0.1:
        updates.flat[scheduler.integers(dy.size)] = 0
    return dy, updates.sum(0)
