"""What a failure says about errors that we plant."""

import tracemalloc

import numpy as np
import pytest

from optest.explain.diagnosis import describe
from optest.model.rounding import round_to, ulp
from optest.model.verdict import Mismatch
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32

RIGHT = np.random.default_rng(0).standard_normal((2, 5, 12, 35))
NOISE = np.random.default_rng(1).standard_normal(RIGHT.shape)


def described(actual, expected=RIGHT, dtype=FLOAT32, ulps=0.5, **fields):
    actual = round_to(actual, dtype).astype(float)
    limit = ulps * ulp(np.nan_to_num(expected, posinf=0, neginf=0), dtype)
    wrong = ~(np.abs(actual - expected) <= limit)
    return "\n".join(describe(Mismatch("y", actual, expected, limit, wrong, dtype, **fields)))


def spoilt(index, values=NOISE):
    actual = RIGHT.copy()
    actual[index] = np.broadcast_to(values, RIGHT.shape)[index]
    return actual


def frame():
    mask = np.ones(RIGHT.shape, bool)
    mask[..., 1:-1, 1:-1] = False
    return mask


def chopped(bits):
    return (RIGHT.astype(FLOAT32).view(np.uint32) >> bits << bits).view(FLOAT32)


@pytest.mark.parametrize(
    ("index", "where", "cause"),
    [
        (np.s_[..., 32:], "the tail of axis 3: its last 3 of 35", "block of 4 to 32"),
        (np.s_[..., 29:], "the tail of axis 3: its last 6 of 35", None),
        (np.s_[-1, -1, -1, -8:], "the last 8 of 4,200 elements", "block of 16 to 32"),
        (np.s_[..., 1:], "all of axis 3 but its first 1", None),
        (np.s_[:, 2], "only index 2 of axis 1", None),
        (np.s_[:, :, :2], "the start of axis 2", None),
        (np.s_[..., 7:12], "only indices 7 to 11 of axis 3", None),
        (np.s_[..., [4, 9, 20]], "only indices 4, 9, 20 of axis 3", None),
        (np.s_[..., 3::4], "a stride of 4 along axis 3, from index 3", None),
        (np.s_[..., [0, -1]], "both ends of axis 3", "padding"),
        (frame(), "the border of axes 2 and 3, 1 wide", "padding"),
        (np.s_[-1, -1, -1, -1], "the last element only", None),
        (np.s_[1, 2, 3, 4], "a single element", None),
        (NOISE > 2, "scattered", None),
        (NOISE > -1, "most elements", None),
        (np.s_[...], "every element", None),
    ],
)
def test_says_where_and_blames_only_on_evidence(index, where, cause):
    text = described(spoilt(index))
    assert where in text.splitlines()[0]
    assert cause in text.partition("Likely cause")[2] if cause else "Likely cause" not in text


@pytest.mark.parametrize(
    ("actual", "pattern", "cause"),
    [
        (np.zeros(RIGHT.shape), "zero", None),
        (spoilt(NOISE > 1, np.nan), "NaN where a number is expected", None),
        (spoilt(NOISE > 1, np.inf), "infinite where the answer is finite", "overflows"),
        (np.full(RIGHT.shape, 0.7), "all 0.7", None),
        (RIGHT * 1.7, "a constant factor: 1.7 times", None),
        (RIGHT * 1.0001, "a constant factor: 1+0.0001 times", None),
        (-RIGHT, "a constant factor: -1 times", "sign"),
        (RIGHT * 35 / 34, "a constant factor", "35 is confused with 34"),
        (RIGHT * 12, "a constant factor", "division by 12"),
        (RIGHT + 0.25, "a constant offset: the expected value +0.25", None),
        (np.roll(RIGHT, 1, 2), "shifted by +1 along axis 2", "off by 1"),
        (RIGHT[:, ::-1], "reversed along axis 1", "wrong way"),
        (RIGHT.transpose(0, 2, 3, 1).reshape(RIGHT.shape), "transposed", "strides"),
        (RIGHT.reshape(2, 12, 35, 5).transpose(0, 3, 1, 2), "transposed", "strides"),
        (chopped(13), "truncated toward zero, with the low 13 bits lost", "drops bits"),
        (RIGHT.astype(FLOAT16), "each is a float16 value", "narrower accumulator"),
        (RIGHT + 1e-4 * NOISE, "small errors, about 1,6", None),
        (RIGHT * (0.5 + NOISE / 20), "all too small, typically by 50%", None),
        (RIGHT * (1 + NOISE[..., :1] / 9), "each line along axis 3", "statistic"),
        (RIGHT * (1 + NOISE[:, :1] / 9), "each line along axis 1", "statistic"),
        (RIGHT * 200 / 199, "as when a count of 200 is confused with 199", None),
    ],
)
def test_says_what_the_errors_look_like(actual, pattern, cause):
    text = described(actual)
    assert pattern in text.partition("Pattern: ")[2].partition("\n")[0]
    assert cause in text.partition("Likely cause")[2] if cause else "Likely cause" not in text


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "cause"),
    [
        (256, 4096, BFLOAT16, "the sum is kept in bfloat16"),
        (512, 4500, BFLOAT16, "the sum is kept in bfloat16"),
        (2048, 4097, FLOAT32, "the sum is kept in float16"),
        (0, np.nan, FLOAT32, "drops NaN"),
        (-3e38, -np.inf, FLOAT32, "start value"),
        (0, 1e-6, FLOAT16, "flushed"),
    ],
)
def test_scalars_with_a_telling_value(actual, expected, dtype, cause):
    assert cause in described(np.array(float(actual)), np.array(float(expected)), dtype)


def test_a_nan_planted_in_the_tail_does_not_blame_the_tail():
    text = described(RIGHT, expected=spoilt(np.s_[..., 32:], np.nan))
    assert "Likely cause: a comparison, min or max drops NaN" in text


def test_unwritten_elements():
    assert "unwritten" in described(spoilt(NOISE > 1, np.nan), unwritten=NOISE > 1)


def test_truncation_shows_although_no_element_passes_its_limit():
    text = described(chopped(16), dtype=BFLOAT16, ulps=2)
    assert "truncated toward zero, to bfloat16" in text
    assert "Map" not in text


def test_truncation_to_integers():
    assert "to integers" in described(np.trunc(RIGHT * 20), RIGHT * 20, np.dtype(np.int8))


def test_an_index_that_wraps():
    expected = np.random.default_rng(0).standard_normal((300, 256))
    actual = np.resize(expected.ravel()[: 2**16], expected.shape)
    assert "overflows 16 bits at element 65,536" in described(actual, expected)


@pytest.mark.parametrize("seed", range(30))
def test_random_errors_get_no_cause(seed):
    rng = np.random.default_rng(seed)
    expected = rng.standard_normal(rng.integers(2, 12, rng.integers(1, 4)))
    actual = expected.copy()
    actual.flat[rng.integers(0, actual.size, 1 + seed)] = rng.standard_normal(1 + seed)
    assert "Likely cause" not in described(actual, expected)


def test_the_map_shows_the_axes_that_tell():
    lines = described(spoilt(np.s_[:, 2, :, 30:])).splitlines()
    assert lines[-6].startswith("Map (axis 1 down, axis 3 across;")
    assert lines[-4:-2] == ["  1 " + "." * 35, "  2 " + "." * 30 + "#####"]


def test_a_big_array_gets_a_small_map_and_is_never_copied():
    shape = (4000, 4000)
    actual, expected = (np.broadcast_to(value, shape) for value in (0.0, 1.0))
    mismatch = Mismatch("y", actual, expected, np.array(0.1), np.ones(shape, bool), FLOAT32)
    tracemalloc.start()
    lines = describe(mismatch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "Pattern: zero" in lines
    assert len(lines) <= 16
    assert max(map(len, lines)) <= 100
    assert peak < 4 * actual.size


def test_a_broken_mismatch_does_not_raise():
    (line,) = describe(Mismatch("y", RIGHT, RIGHT[0, 0], RIGHT, np.ones(3, bool), FLOAT32))
    assert "could not be described" in line
