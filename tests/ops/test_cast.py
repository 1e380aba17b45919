import enum

import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed

import optest_kernels as ok
from optest import OpTest
from optest_kernels.core.dtypes import BFLOAT16


class TestCastToFloat16(OpTest):
    """Runs from each of the 17 dtypes. A cast is compared bit for bit."""

    def setUp(self):
        self.op_type = "cast"
        self.inputs = {"X": self.rng.uniform(0, 100, (5, 9)).astype(self.dtype)}
        self.attrs = {"out_dtype": "float16"}

    def test_output(self):
        self.check_output()


class TestCastGradient(TestCastToFloat16):
    dtype = np.float32

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestCastFromFloat8(TestCastGradient):
    dtype = "float8_e4m3fn"


class TestSaturatingCast(OpTest):
    """The input has a fixed dtype, which pins the variant's."""

    def setUp(self):
        self.op_type = "cast"
        self.inputs = {"X": np.array([-3, 0.5, 1.5, 254.6, 1e9, np.nan], np.float32)}
        self.attrs = {"out_dtype": "uint8", "saturate": True}
        self.outputs = {"Out": np.array([0, 0, 2, 255, 255, 0], np.uint8)}

    def test_output(self):
        self.check_output()


@pytest.mark.parametrize(("source", "target"), [("float16", "int16"), ("int32", "bfloat16")])
def test_two_steps_over_several_blocks(source, target):
    x = np.random.default_rng(0).uniform(-6e4, 6e4, 2**18 + 5).astype(source)
    check_unprobed("cast", source, {"X": x}, {"out_dtype": target}, grad=False)


@pytest.mark.parametrize("offset", [0, 1])
def test_an_output_that_bypasses_the_caches(offset):
    x = np.resize(np.arange(2039, dtype=np.float32), 6_000_003)
    out = np.zeros(x.size + 2, np.float16)
    ok.cast(x, out_dtype="float16", out=out[offset:][: x.size])
    assert (out[offset:][: x.size] == x).all()
    assert out[offset + x.size] == 0


def test_paddles_names_for_dtypes():
    var_type = enum.IntEnum("VarType", {"FP32": 5, "BF16": 22})
    data_type = enum.IntEnum("DataType", {"FLOAT32": 10, "INT8": 3})
    x = np.ones(2, np.float32)
    assert ok.cast(x, in_dtype=5, out_dtype=np.int32(20)).dtype == np.uint8
    assert ok.cast(x, in_dtype=var_type.FP32, out_dtype=var_type.BF16).dtype == BFLOAT16
    assert ok.cast(x, in_dtype=data_type.FLOAT32, out_dtype=data_type.INT8).dtype == np.int8


@pytest.mark.parametrize(
    ("attrs", "error", "words"),
    [
        ({}, TypeError, "missing attribute out_dtype"),
        ({"out_dtype": "flaot16"}, ValueError, "Did you mean 'float16'"),
        ({"out_dtype": np.complex64}, ValueError, "complex64"),
        ({"out_dtype": "int4"}, ValueError, "out_dtype=int4 is not among"),
        ({"out_dtype": 23}, ValueError, "VarType codes: 0 (bool)"),
        ({"out_dtype": True}, TypeError, "out_dtype=True"),
        ({"out_dtype": "float32", "in_dtype": "int8"}, ValueError, "in_dtype=int8, but X is"),
        ({"out_dtype": "int8"}, ValueError, "the result is int8"),
    ],
)
def test_bad_calls(attrs, error, words):
    x = np.ones(3, np.float32)
    assert_refused(error, words, "cast", x, like=[x], **attrs)


def test_a_saturating_cast_has_no_gradient():
    with pytest.raises(ok.UnsupportedError, match="a saturating cast has no gradient"):
        ok.cast_grad(np.ones(3, "float8_e5m2"), np.ones(3), out_dtype="float8_e5m2", saturate=True)


def test_a_cast_to_integers_has_no_gradient():
    with pytest.raises(ok.UnsupportedError, match="int32 has no gradient"):
        ok.cast_grad(np.ones(3, np.int32), np.ones(3, np.float32), out_dtype="int32")
