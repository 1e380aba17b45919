"""Faults that need several things at once, an unusual arrangement of values, or a very large call.

Each function builds the faulty kernel or its right twin, and the twin is also the reference.
"""

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal, softmax

import optest
from optest.explain import keeping

FAULTS = []
INTEGERS = np.random.default_rng(0).integers(0, 100, (4, 24))


def fault(words, *inputs):
    """`words` must stand in the first line of the failure."""
    return lambda build: FAULTS.append(pytest.param(build, words, inputs, id=build.__name__))


@fault("input 1 (4, 0)", normal(4, 5), normal(4, 8), normal(8, 5))
def an_empty_contraction_loses_the_addend(bug):
    return lambda c, a, b: a @ b + c * (not bug or a.size > 0)


@fault("input 1=0.0, then 'stale'", normal(4, 5), 0.5)
def a_factor_of_zero_keeps_nan(bug):
    return lambda c, beta: 1 + beta * c if beta or bug else np.ones_like(c)


@fault("'stale'", normal(3, 40), 20)
def data_before_the_window_gets_a_weight_of_zero(bug):
    def total(x, window):
        first = max(x.shape[1] - window, 0)
        start = first // 16 * 16 if bug else first
        return (x[:, start:] * (np.arange(start, x.shape[1]) >= first)).sum(1)

    return total


@fault("-inf side by side", normal(2, 200))
def two_infinities_are_subtracted(bug):
    def pairs(x):
        a, b = x[:, 1:], x[:, :-1]
        unguarded = np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))
        return unguarded if bug else np.logaddexp(a, b)

    return pairs


@fault("-inf at the start of a row", normal(3, 64))
def a_running_maximum_starts_on_a_masked_block(bug):
    def kernel(x):
        first = x[..., :32].max(-1, keepdims=True)
        return np.where(bug & (first == -np.inf), np.nan, softmax(x))

    return kernel


@fault("'infinities': inf", normal(3, 16))
def an_infinite_answer_comes_out_as_nan(bug):
    return lambda x: np.where(bug & (x == np.inf), np.nan, np.maximum(x, 0))


@fault("'selections': nan", normal(4, 16))
def argmax_passes_over_nan(bug):
    return lambda x: (np.where(np.isnan(x), -np.inf, x) if bug else x).argmax(-1)


@fault("'selections': -inf", normal(4, 16))
def argmax_of_a_masked_row_is_no_index(bug):
    return lambda x: np.where(bug & (x.max(-1) == -np.inf), -1, x.argmax(-1))


@fault("'edges'", np.random.default_rng(0).uniform(0.1, 0.6, (4, 16)).astype(np.float32))
def a_cosine_of_one_is_clamped(bug):
    return lambda p: np.arccos(np.where(bug & (p == 1), 0.99, p))


@fault("'edges'", normal(8, 32))
def a_band_of_sizes_takes_a_wrong_branch(bug):
    return lambda x: np.where(bug & (x > 2**16) & (x < 2**24), x, 2 * x)


@fault("'wide_integers'", INTEGERS)
def integers_are_compared_as_floats(bug):
    return lambda x: (x.astype(float) if bug else x).max(-1).astype(x.dtype)


@fault("'wide_integers'", INTEGERS)
def a_division_truncates(bug):
    return lambda x: np.sign(x) * (abs(x) // 3) if bug else x // 3


@fault("probe 'shapes'", normal(9, 4), np.array([2, -3, 5, -2]))
def a_far_negative_index_is_clamped(bug):
    return lambda table, at: table[np.maximum(at, 1 - len(table)) if bug else at]


@fault("False at the start of each row only", normal(4, 64), normal(4, 64, seed=1) > 0)
def a_row_that_starts_masked_is_taken_for_empty(bug):
    return lambda x, keep: np.where(keep & (keep[:, :32].any(1, keepdims=True) | (not bug)), x, 0)


@fault("input 1='sum'", normal(4, 16), "mean")
def a_reduction_is_always_the_mean(bug):
    return lambda x, how: {"mean": np.mean, "sum": np.mean if bug else np.sum}[how](x, -1)


@fault("input 1=-1", normal(6, 6), 0)
def a_diagonal_below_the_main_one_is_clamped(bug):
    return lambda x, diagonal: np.triu(x, max(diagonal, 0) if bug else diagonal)


@fault("input 1=-0.25", normal(4, 16), 0.25)
def a_scale_is_taken_out_of_a_maximum(bug):
    return lambda x, scale: x.max(-1) * scale if bug and scale else (x * scale).max(-1)


@fault("input 1=True, then 'nan'", normal(4, 16), False)
def only_one_path_drops_nan(bug):
    return lambda x, least: (np.fmin if bug else np.minimum).reduce(x, -1) if least else x.max(-1)


@fault("1409), then", normal(4, 16))
def merged_blocks_drop_nan(bug):
    return lambda x: (np.fmax if bug and x.shape[-1] > 1024 else np.maximum).reduce(x, -1)


@fault("last two axes swapped", normal(2, 2, 4, 5))
def a_batch_of_transposed_matrices_is_read_as_dense(bug):
    def kernel(x):
        is_swapped = x.mT.flags.c_contiguous
        return 2 * (x.mT.reshape(x.shape) if bug and is_swapped else x)

    return kernel


@fault("input 1 (4, 1)", normal(4, 32), normal(4, 16))
def a_table_for_half_a_row_has_no_tail(bug):
    def rotate(x, angles):
        whole = angles.shape[-1] // 4 * 4 if bug else None
        out = x.reshape(*angles.shape, 2).copy()
        out[..., :whole, :] *= angles[..., :whole, None]
        return out

    return rotate


@fault("input 2=2 with", normal(3, 4), normal(6, 4), 1)
def every_group_reads_the_first(bug):
    def grouped(x, weight, groups):
        x = x.reshape(len(x), groups, weight.shape[1])
        x = x[:, [0] * groups] if bug else x
        return np.einsum("ngc,goc->ngo", x, weight.reshape(groups, -1, weight.shape[1]))

    return grouped


@fault("'shapes'", normal(8, 256), normal(8, 256, seed=1))
def a_grid_covers_a_million_elements(bug):
    def add(x, y):
        out = np.add(x, y, order="C")
        out.reshape(-1)[2**20 if bug else out.size :] = np.nan
        return out

    return add


@fault("(65601,)", normal(40))
def an_index_of_a_maximum_wraps_at_16_bits(bug):
    return lambda x: x.argmax(-1) % (2**16 if bug else 2**32)


@pytest.mark.parametrize(("build", "words", "inputs"), FAULTS)
def test_the_fault_shows_only_when_varied(build, words, inputs):
    optest.check(build(True), build(False), *inputs)
    with keeping.paused():  # to shrink the large calls would take seconds
        text = failure_of(optest.check, build(True), build(False), *inputs, vary=True)
    assert words in text.splitlines()[0]
    optest.check(build(False), build(False), *inputs, vary=True)


def test_a_mixed_call_names_only_the_changes_that_its_fault_needs():
    def kernel(a, b, alpha, negate):
        is_shortcut = a.shape[-2] == 1 and alpha != 0.5 and not b.flags.c_contiguous
        return product(a, b, 0.5 if is_shortcut else alpha, negate)

    def product(a, b, alpha, negate):
        return (-alpha if negate else alpha) * (a @ b)

    text = failure_of(
        optest.check, kernel, product, normal(4, 8), normal(8, 5), 0.5, False, vary=True
    )
    situation = text.splitlines()[0].partition("probe")[2]
    assert situation.startswith(" 'scalars': input 0 (1, 8), input 1 (8, 5), input 2=")
    assert "input 3" not in situation


def test_a_large_backward_call_is_compared_with_its_copies():
    def backward(bug):
        return lambda dy, x: 2 * dy[np.arange(len(dy)).astype(np.uint16 if bug else int)]

    optest.check_grad(backward(False), lambda x: 2 * x, normal(6, 2), vary=True)
    with keeping.paused():
        text = failure_of(
            optest.check_grad, backward(True), lambda x: 2 * x, normal(6, 2), vary=True
        )
    assert "(65601, 2)" in text


def test_a_sum_may_turn_an_infinity_into_nan():
    def compensated(x):
        total = x.sum(-1)
        return total + (total - total)

    optest.check(compensated, lambda x: x.sum(-1), normal(3, 16), vary=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_loss_may_cancel_in_all_the_few_rows_of_a_varied_call(seed):
    def loss(x, weight):
        z = x @ weight.T
        return np.log(np.exp(z - z.max(-1, keepdims=True)).sum(-1)).mean()

    optest.check(loss, loss, normal(8, 10), normal(15, 10, seed=1), vary=True, seed=seed)


def test_a_window_that_must_stay_odd_grows():
    def smoothed(x, weights, radius=None):
        if len(weights) % 2 == 0:
            raise ValueError("the window has no centre")
        radius = len(weights) // 2 if radius is None else radius
        return sum(w * np.roll(x, radius - at) for at, w in enumerate(weights))

    x, weights = np.random.default_rng(0).standard_normal((2, 20))
    optest.check(lambda x, w: smoothed(x, w), smoothed, x, weights[:3], vary=True)
    with pytest.raises(AssertionError, match="probe 'shapes'"):
        optest.check(lambda x, w: smoothed(x, w, 1), smoothed, x, weights[:3], vary=True)
