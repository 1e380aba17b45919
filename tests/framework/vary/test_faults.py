"""Faults that the ordinary call hides, and that `vary=True` must find with nothing declared.

Each function builds the faulty kernel or its right twin, and the twin is also the reference.
"""

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import layer_norm, normal, softmax

import optest

FAULTS = []


def fault(probe, *inputs):
    return lambda build: FAULTS.append(pytest.param(build, probe, inputs, id=build.__name__))


@fault("scalars", normal(4, 32), 8)
def adaptive_pool_rounds_the_end_down(bug):
    def pool(x, count):
        if not 0 < count <= x.shape[-1]:
            raise ValueError
        ends = np.arange(1, count + 1) * x.shape[-1]
        stops = ends // count if bug else -(-ends // count)
        starts = (ends - x.shape[-1]) // count
        return np.stack([x[..., a:b].max(-1) for a, b in zip(starts, stops, strict=True)], -1)

    return pool


@fault("shapes", *normal(3, 6, 16))
def values_take_the_head_size_of_keys(bug):
    def attend(q, k, v):
        out = softmax(q @ k.mT / 4) @ v
        out[..., k.shape[-1] :] *= not bug
        return out

    return attend


@fault("shapes", normal(100))
def compiled_for_the_first_length(bug):
    lengths = []

    def kernel(x):
        lengths.append(len(x))
        return np.where(np.arange(len(x)) < (lengths[0] if bug else len(x)), x.T * 2, 0).T

    return kernel


@fault("shapes", normal(100))
def a_workspace_is_stale_after_a_larger_call(bug):
    state = {"work": np.zeros(0)}

    def kernel(x):
        if x.size > state["work"].size or (x.size != 100 or not bug or state["work"].size < 999):
            state["work"] = np.zeros(max(x.size, state["work"].size * bug))
        state["work"][: x.size] = x.ravel()
        return state["work"].sum().astype(x.dtype)

    return kernel


@fault("scalars", normal(5, 9), 4, True)
def a_router_always_renormalises(bug):
    def route(x, k, renormalise):
        top = np.sort(softmax(x))[..., ::-1][..., :k]
        return top / top.sum(-1, keepdims=True) if renormalise or bug else top

    return route


@fault("scalars", normal(100), 512)
def a_window_is_never_applied(bug):
    return lambda x, window: (x if bug else x[max(len(x) - window, 0) :]).sum(0)


@fault("scalars", normal(7, 5), False, 0.0)
def wrong_only_when_two_scalars_change(bug):
    return lambda x, negate, shift: (-x if negate else x) + (-shift if bug and negate else shift)


@fault("scalars", normal(4, 6), 1)
def a_negative_axis_is_taken_as_the_first(bug):
    return lambda x, axis: x.max(max(axis, 0) if bug else axis)


@fault("scalars", normal(9, 9), (2, 2))
def the_second_stride_is_ignored(bug):
    return lambda x, strides: x[:: strides[0], :: strides[not bug]] * 2


@fault("indices", normal(12, 10), np.arange(12) % 10)
def smoothing_counts_ignored_rows(bug):
    def loss(x, labels):
        kept = labels != -100
        picked = x[np.arange(len(x)), np.where(kept, labels, 0)] * kept
        return picked + x.max(-1) * (kept | bug) / 8

    return loss


@fault("shapes", normal(16), np.array([0, 4, 11, 16]))
def offsets_do_not_advance_between_blocks(bug):
    def first_of_each(x, offsets):
        if offsets[-1] != len(x):
            raise ValueError
        starts = np.repeat(offsets[:-1], np.diff(offsets))
        return x[starts % 1024 if bug else starts]

    return first_of_each


@fault("indices", normal(3, 20), np.array([20, 7, 13]))
def an_empty_sequence_divides_by_zero(bug):
    def mean(x, lengths):
        total = np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0).sum(1)
        return (total / (lengths if bug else np.maximum(lengths, 1))).astype(x.dtype)

    return mean


@fault("indices", normal(3, 10), np.array([3, 7, 5]))
def a_full_length_wraps_to_zero(bug):
    def total(x, lengths):
        ends = np.where(bug & (lengths == x.shape[1]), 0, lengths)
        return np.where(np.arange(x.shape[1]) < ends[:, None], x, 0).sum(1)

    return total


@fault("indices", normal(12), np.array([0, 3, 7]))
def an_empty_bag_takes_the_next_element(bug):
    def bags(x, starts):
        ends = np.append(starts[1:], len(x))
        return np.stack(
            [x[a : b + (bug and a == b)].sum(0) for a, b in zip(starts, ends, strict=True)]
        )

    return bags


@fault("scalars", *normal(2, 1, 4, 6, 8), False)
def a_causal_mask_starts_at_the_top_left(bug):
    def attend(q, k, causal):
        scores = q @ k.mT
        rows, columns = scores.shape[-2:]
        seen = np.tri(rows, columns, 0 if bug else columns - rows, bool) | (not causal)
        return softmax(np.where(seen, scores, -np.inf)) @ k

    return attend


@fault("indices", normal(32), np.arange(32) % 4, 4)
def a_single_bucket_takes_another_path(bug):
    def totals(x, ids, count):
        sums = np.zeros(count, x.dtype)
        np.add.at(sums, ids, x)
        return sums * (not bug or count > 1)

    return totals


@fault("indices", normal(6, 40), normal(6, 40, seed=1) > 0)
def a_row_that_is_all_masked_is_not_zero(bug):
    return lambda x, keep: np.where(keep | (bug & ~keep.any(-1, keepdims=True)), x, 0)


@fault("shapes", normal(4, 64))
def a_short_row_is_padded_with_zero(bug):
    return lambda x: x.max(-1, initial=0 if bug and 3 < x.shape[-1] < 7 else -np.inf)


@fault("shapes", normal(12, 10), np.arange(60).reshape(6, 10) * 5 % 12)
def narrower_indices_give_the_pitch(bug):
    def gather(x, at):
        x = x.ravel()[: len(x) * at.shape[1]].reshape(len(x), -1) if bug else x
        return x[at, np.arange(at.shape[1])]

    return gather


@fault("shapes", normal(4, 64))
def softmax_pads_its_tail_with_zero(bug):
    def kernel(x):
        pad = np.full((*x.shape[:-1], -x.shape[-1] % 16), 0 if bug else -np.inf, x.dtype)
        return softmax(np.concatenate([x, pad], -1))[..., : x.shape[-1]]

    return kernel


@fault("shapes", normal(4, 64))
def the_tail_loop_drops_nan(bug):
    def kernel(x):
        whole = x.shape[-1] // 8 * 8
        tail = (np.fmax if bug else np.maximum)(x[..., whole:], 0)
        return np.concatenate([np.maximum(x[..., :whole], 0), tail], -1)

    return kernel


@fault("shapes", normal(300, 2))
def a_row_index_wraps_at_16_bits(bug):
    return lambda x: 2 * x[np.arange(len(x)).astype(np.uint16 if bug else int)]


@fault("shapes", normal(3, 16), 16)
def a_size_argument_follows_its_axis(bug):
    def kernel(x, width):
        rows = x.reshape(-1, width)
        return rows[:, : width // 4 * 4 if bug else width].max(-1, initial=-np.inf)

    return kernel


@pytest.mark.parametrize(("build", "probe", "inputs"), FAULTS)
def test_the_fault_shows_only_when_varied(build, probe, inputs):
    optest.check(build(True), build(False), *inputs)
    assert f"'{probe}'" in failure_of(optest.check, build(True), build(False), *inputs, vary=True)
    assert probe in optest.check(build(False), build(False), *inputs, vary=True).varied


def test_a_backward_pass_that_takes_the_first_axis_as_its_rows():
    def forward(x, weight):
        return layer_norm(x) * weight

    def backward(bug):
        def kernel(dy, x, weight):
            terms = (dy * layer_norm(x.astype(float))).reshape(-1, len(weight))
            return terms[: len(x) if bug else None].sum(0).astype(x.dtype)

        return kernel

    arguments = forward, normal(20, 16), normal(16)
    optest.check_grad(backward(False), *arguments, wrt=1, vary=True)
    assert "input 0 (2, 3, 16)" in failure_of(
        optest.check_grad, backward(True), *arguments, wrt=1, vary=True
    )
