"""Valid calls match the reference; any other call is refused with the operator's name."""

import math

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support.layers import check_unprobed

import optest_kernels as ok
from optest_kernels.core.cases import draw as draw_array
from optest_kernels.core.dtypes import FLOAT16, FLOAT32, FLOATS, INT32, INT64, STANDARD_DTYPES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

JUNK = st.sampled_from([None, "x", -1, 0, 5, 2**40, 2**70, 0.5, math.nan, (), (1, 2, 3), [[1]]])


def array(shape, dtype):
    return draw_array(np.random.default_rng(0), shape, dtype)


@st.composite
def poolings(draw):
    window = draw(st.tuples(st.integers(1, 4), st.integers(1, 4) | st.integers(15, 18)))
    attrs = {
        "ksize": window,
        "pooling_type": draw(st.sampled_from(["max", "avg"])),
        "strides": draw(st.tuples(st.integers(1, 3), st.integers(1, 4))),
        "paddings": [draw(st.integers(0, size - 1)) for size in window for _ in range(2)],
        "padding_algorithm": draw(st.sampled_from(["EXPLICIT", "EXPLICIT", "SAME", "VALID"])),
        "global_pooling": draw(st.integers(0, 7)) == 7,
        "adaptive": draw(st.integers(0, 4)) == 4,
        "exclusive": draw(st.booleans()),
        "ceil_mode": draw(st.booleans()),
        "data_format": draw(st.sampled_from(["NCHW", "NHWC"])),
    }
    sizes = {
        "N": draw(st.integers(1, 2)),
        "C": draw(st.sampled_from([1, 2, 9, 33])),
        "H": window[0] + draw(st.integers(0, 4)),
        "W": window[1] + draw(st.integers(0, 4) | st.integers(60, 70)),
    }
    return tuple(sizes[axis] for axis in attrs["data_format"]), attrs


@seeded
@given(poolings(), st.sampled_from([FLOAT32, FLOAT16]))
def test_pool2d_matches_the_reference(pooling, dtype):
    shape, attrs = pooling
    check_unprobed("pool2d", dtype, {"X": array(shape, dtype)}, attrs)


@seeded
@given(poolings(), st.data())
def test_a_spoilt_pooling_is_refused_or_right(pooling, data):
    shape, attrs = pooling
    attrs[data.draw(st.sampled_from(sorted(attrs)))] = data.draw(JUNK)
    x = array(shape, FLOAT32)
    try:
        ok.pool2d(x, **attrs)
    except (TypeError, ValueError, MemoryError) as error:
        assert str(error).startswith("pool2d: ")
    else:
        check_unprobed("pool2d", FLOAT32, {"X": x}, attrs, grad=False)


@seeded
@given(arrays(np.uint64, st.integers(1, 40)), st.data(), st.booleans())
def test_any_bits_cast_as_the_reference_does(bits, data, saturate):
    source = data.draw(st.sampled_from([dtype for dtype in STANDARD_DTYPES if dtype.kind != "b"]))
    attrs = {"out_dtype": data.draw(st.sampled_from(STANDARD_DTYPES)), "saturate": saturate}
    check_unprobed("cast", source, {"X": bits.view(source)}, attrs, grad=False)


@seeded
@given(array_shapes(min_dims=0, max_dims=5, max_side=9), st.data(), st.booleans())
def test_reduce_mean_matches_the_reference(shape, data, keep_dim):
    assume(math.prod(shape) < 5000)
    dtype = data.draw(st.sampled_from([*FLOATS, INT32, INT64]))
    dim = [axis for axis in range(len(shape)) if data.draw(st.booleans())]
    attrs = {"dim": dim, "keep_dim": keep_dim}
    check_unprobed("reduce_mean", dtype, {"X": array(shape, dtype)}, attrs)


@seeded
@given(array_shapes(min_dims=0, max_side=3), st.lists(st.integers(-4, 4), min_size=1) | JUNK)
def test_reduce_mean_takes_the_axes_that_numpy_takes(shape, dim):
    x = array(shape, FLOAT32)
    try:
        result = ok.reduce_mean(x, dim=dim)
    except (TypeError, ValueError) as error:
        assert str(error).startswith("reduce_mean: dim=")
    else:
        axes = tuple(np.ravel(dim)) if shape and dim != () else None
        assert result.shape == x.mean(axes).shape
