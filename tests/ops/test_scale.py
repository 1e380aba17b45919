import numpy as np
import pytest
from support.layers import assert_refused

import optest_kernels as ok
from optest import OpTest


class TestScale(OpTest):
    bias_after_scale = True

    def setUp(self):
        self.op_type = "scale"
        self.inputs = {"X": self.rng.normal(0, 50, (6, 11)).astype(self.dtype)}
        self.attrs = {"scale": -3, "bias": 5, "bias_after_scale": self.bias_after_scale}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestScaleBiasFirst(TestScale):
    place = "cpu"
    bias_after_scale = False


@pytest.mark.parametrize(
    ("x", "attrs", "expected"),
    [
        (2.0**127, {"scale": 3, "bias": -(2.0**128)}, 2.0**127),
        (2.0**127, {"scale": 0.25, "bias": 2.0**127, "bias_after_scale": False}, 2.0**126),
        (2.0**-100, {"scale": 2.0**200}, 2.0**100),
        (2.0**100, {"scale": 2.0**-200}, 2.0**-100),
    ],
)
def test_only_the_result_has_to_fit_float32(x, attrs, expected):
    assert ok.scale(np.array([x], np.float32), **attrs).tolist() == [expected]


def test_int64_attributes_keep_every_bit():
    x = np.array([1, -1], np.int64)
    assert ok.scale(x, scale=2**60 + 1, bias=np.int64(2**61 + 2)).tolist() == [
        3 * 2**60 + 3,
        2**60 + 1,
    ]


def test_in_place():
    x = np.arange(19, dtype=np.float32)
    assert ok.scale(x, scale=2, bias=1, out=x).tolist() == list(range(1, 39, 2))


@pytest.mark.parametrize(
    ("attrs", "error", "words"),
    [
        ({"scale": 0.5}, ValueError, "scale=0.5: X is int32, so it must be a whole number"),
        ({"bias": 2**31}, ValueError, "to 2147483647"),
        ({"bias": np.nan}, ValueError, "bias=nan"),
        ({"scale": "2"}, TypeError, "scale='2'"),
        ({"scael": 2}, TypeError, "Did you mean 'scale'?"),
    ],
)
def test_bad_attribute(attrs, error, words):
    x = np.ones(3, np.int32)
    assert_refused(error, words, "scale", x, like=[x], **attrs)
