"""Top-k, k-th values and their like: any answer that a tie allows passes, and no other."""

import numpy as np
import pytest
from support.maths import normal, softmax

import optest
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def ranks(places, score=np.positive, last_first=False, dtype=None):
    """The values at these places in falling order, and their indices. With a `dtype` it is a
    kernel, which compares scores that it has rounded."""

    def select(x):
        scores = score(x.astype(FLOAT32)).astype(dtype) if dtype else score(x)
        keys = -scores.astype(np.float64)
        order = np.argsort(keys[:, ::-1] if last_first else keys, kind="stable")
        at = (x.shape[-1] - 1 - order if last_first else order)[:, places]
        return scores[np.arange(len(x)).reshape(-1, *[1] * (at.ndim - 1)), at], at

    return select


def check(kernel, reference, x):
    return optest.check(kernel, reference, x, nan="unspecified")


TOP = slice(4)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("score", [np.positive, softmax, sigmoid])
def test_scores_may_tie_by_rounding_saturation_or_underflow(score, dtype):
    check(ranks(TOP, score, True, dtype), ranks(TOP, score), normal(6, 24, dtype=dtype))


def test_the_scores_need_not_be_returned():
    kernel, reference = ranks(TOP, softmax, True, FLOAT32), ranks(TOP, softmax)
    check(lambda x: kernel(x)[1], lambda x: reference(x)[1], normal(6, 24))


@pytest.mark.parametrize("outputs", [slice(None), 1], ids=["with values", "alone"])
def test_a_kth_value_may_be_any_equal_element(outputs):
    check(
        lambda x: ranks(4, last_first=True)(x)[outputs],
        lambda x: ranks(4)(x)[outputs],
        normal(9, 10),
    )


def test_an_index_may_not_occur_twice():
    def first_position_of_each_value(x):
        values, _ = ranks(TOP)(x)
        return values, (x[:, None] == values[..., None]).argmax(-1)

    with pytest.raises(CheckFailure, match="an index occurs more than once"):
        check(first_position_of_each_value, ranks(TOP), normal(6, 24))


@pytest.mark.parametrize("tied", [2, 12], ids=["a pair", "a crowd"])
@pytest.mark.parametrize("index", [1, -1, 24], ids=["between them", "negative", "past the end"])
def test_a_tie_admits_no_outsider(tied, index):
    def kernel(x):
        values, at = ranks(slice(1))(x)
        return values, np.where((x == values).sum(-1, keepdims=True) > 1, index, at)

    x = -np.abs(normal(3, 24))
    x[:, : 2 * tied : 2] = 1
    with pytest.raises(CheckFailure) as caught:
        check(kernel, ranks(slice(1)), x)
    assert caught.value.verdict.faults[0].probe is None


def test_right_values_do_not_excuse_wrong_indices():
    def kernel(x):
        return ranks(TOP, softmax)(x)[0], ranks(slice(1, 5))(x)[1]

    with pytest.raises(CheckFailure, match="output 1: 24 of 24"):
        check(kernel, ranks(TOP, softmax), normal(6, 24))
