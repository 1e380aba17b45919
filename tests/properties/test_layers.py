"""Valid calls match the reference; spoilt ones are refused clearly, or are still valid."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support.layers import check_unprobed

import optest_kernels as ok
from optest_kernels.core import registry
from optest_kernels.core.cases import draw as draw_array
from optest_kernels.core.dtypes import FLOAT32, FLOATS, INT32, INT64, accumulator
from optest_kernels.ops.image.plan import OUTPUT_DTYPES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

FLOAT, NUMBER = st.sampled_from(FLOATS), st.sampled_from([*FLOATS, INT32, INT64])
PIXEL = st.sampled_from([np.dtype(np.uint8), FLOAT32])
LENGTH = st.sampled_from([0, 1, 2, 3, 7, 8, 9, 17, 65])
JUNK = st.sampled_from(
    [None, "x", -1, 0, 6, -(2**40), 2**70, 0.5, math.nan, math.inf, (), (1, 2), [1] * 7, [[1]], 1j]
)


def array(draw, shape, dtype):
    return draw_array(np.random.default_rng(draw(st.integers(0, 99))), shape, dtype)


def shapes(fewest_axes):
    """Small sizes, and somewhere one that crosses the width of a vector."""
    small = st.lists(st.integers(1, 4), min_size=max(fewest_axes - 1, 0), max_size=3)
    return st.builds(lambda a, b: [*a, b], small, LENGTH).flatmap(st.permutations).map(tuple)


def one_or_each(values, count):
    return values | st.lists(values, min_size=max(count, 1), max_size=max(count, 1))


@st.composite
def relu(draw):
    return {"X": array(draw, draw(shapes(1)), draw(FLOAT))}, {}


@st.composite
def scale(draw):
    dtype = draw(NUMBER)
    number = st.integers(-(2**31), 2**31 - 1) if dtype.kind == "i" else st.floats(-8, 8, width=16)
    attrs = {"scale": draw(number), "bias": draw(number), "bias_after_scale": draw(st.booleans())}
    return {"X": array(draw, draw(shapes(1)), dtype)}, attrs


@st.composite
def elementwise_add(draw):
    dtype = draw(NUMBER)
    whole = draw(shapes(1))
    longer, shorter = ([draw(st.sampled_from([side, 1])) for side in whole] for _ in range(2))
    shorter = shorter[draw(st.integers(0, len(whole))) :]
    axis = -1
    if draw(st.booleans()):
        axis, shorter = len(longer) - len(shorter), shorter[: draw(st.integers(0, len(shorter)))]
    x, y = (array(draw, shape, dtype) for shape in draw(st.permutations([shorter, longer])))
    return {"X": x, "Y": y}, {"axis": axis}


@st.composite
def softmax(draw):
    x = array(draw, draw(shapes(1)), draw(FLOAT))
    return {"X": x}, {"axis": draw(st.integers(-x.ndim, x.ndim - 1))}


@st.composite
def softmax_with_cross_entropy(draw):
    inputs, attrs = draw(softmax())
    x, axis = inputs["X"], attrs["axis"]
    if draw(st.booleans()) or not x.shape[axis]:
        return {"Logits": x, "Label": abs(array(draw, x.shape, x.dtype))}, attrs | {
            "soft_label": True
        }
    label = array(draw, x.shape, FLOAT32).argmax(axis, keepdims=draw(st.booleans()))
    return {"Logits": x, "Label": np.asarray(label)}, attrs | {
        "ignore_index": draw(st.integers(-1, 2))
    }


@st.composite
def batch_norm(draw):
    x, layout = array(draw, draw(shapes(2)), draw(FLOAT)), draw(st.sampled_from(["NCHW", "NHWC"]))
    shape = (x.shape[1 if layout == "NCHW" else -1],)
    inputs = {"X": x}
    for slot in ("Scale", "Bias", "Mean", "Variance"):
        inputs[slot] = abs(array(draw, shape, accumulator(x.dtype)))
    return inputs, {
        "momentum": draw(st.floats(0, 1, width=16)),
        "epsilon": draw(st.sampled_from([1e-5, 0.1])),
        "data_layout": layout,
        draw(st.sampled_from(["is_test", "use_global_stats"])): draw(st.booleans()),
    }


def channel_values(draw, channels, output_channels):
    return (
        draw(one_or_each(st.integers(-9, 9), channels)),
        draw(one_or_each(st.sampled_from([0.3, -2, 5]), channels)),
        draw(one_or_each(st.integers(-300, 300), output_channels)),
    )


@st.composite
def slice_flip_normalize_permute_pad(draw):
    size = draw(shapes(1) | array_shapes(min_dims=5, max_dims=5, max_side=3))
    shape = [max(0, side + draw(st.integers(-2, 3))) for side in size]
    channel_dim = draw(st.integers(-len(size), len(size) - 1))
    mean, factor, fill = channel_values(draw, shape[channel_dim], shape[channel_dim])
    return {"X": array(draw, size, draw(PIXEL))}, {
        "anchor": draw(one_or_each(st.integers(-2, 2), len(size))),
        "shape": shape,
        "flip": draw(one_or_each(st.booleans(), len(size))),
        "permuted_dims": draw(st.permutations(range(len(size)))),
        "mean": mean,
        "inv_stddev": factor,
        "fill_values": fill,
        "channel_dim": channel_dim,
        "dtype": draw(st.sampled_from(OUTPUT_DTYPES)),
    }


@st.composite
def crop_mirror_normalize(draw):
    batch = draw(st.sampled_from([(), (0,), (1,), (3,)]))
    image = draw(st.tuples(st.integers(0, 5), LENGTH, st.integers(1, 5)))
    policy = draw(st.sampled_from(["error", "pad", "trim_to_shape"]))
    padded, position = draw(st.booleans()), st.sampled_from([0, 0.25, 0.5, 0.7, 1])
    planes = [1, 2, 4, 4, 8][image[2] - 1] if padded else image[2]
    mean, std, fill = channel_values(draw, image[2], planes)
    return {"X": array(draw, batch + image, draw(PIXEL))}, {
        "crop": [draw(st.integers(0, side + 5 * (policy != "error"))) for side in image[:2]],
        "crop_pos_x": draw(one_or_each(position, math.prod(batch))),
        "crop_pos_y": draw(one_or_each(position, math.prod(batch))),
        "rounding": draw(st.sampled_from(["round", "truncate"])),
        "mirror": draw(one_or_each(st.booleans(), math.prod(batch))),
        "mean": mean,
        "std": std,
        "scale": draw(st.sampled_from([1, 0.5, -3])),
        "shift": draw(st.sampled_from([0, 7.25])),
        "dtype": draw(st.sampled_from(OUTPUT_DTYPES)),
        "output_layout": draw(st.sampled_from(["CHW", "hwc"])),
        "pad_output": padded,
        "out_of_bounds_policy": policy,
        "fill_values": fill,
    }


CALLS = [
    relu,
    scale,
    elementwise_add,
    softmax,
    softmax_with_cross_entropy,
    batch_norm,
    slice_flip_normalize_permute_pad,
    crop_mirror_normalize,
]
each_operator = pytest.mark.parametrize("calls", CALLS, ids=lambda calls: calls.__name__)


def check(name, inputs, attrs, grad):
    dtype = attrs.get("dtype", next(iter(inputs.values())).dtype)
    check_unprobed(name, dtype, inputs, attrs, grad=grad)


@each_operator
@seeded
@given(data=st.data())
def test_valid_call_matches_the_reference(calls, data):
    check(calls.__name__, *data.draw(calls()), grad=True)


@each_operator
@seeded
@given(data=st.data())
def test_spoilt_call_is_refused_by_name_or_still_right(calls, data):
    name, (inputs, attrs) = calls.__name__, data.draw(calls())
    target = data.draw(st.sampled_from([*inputs, *registry.op(name).attributes]))
    if target in inputs:
        dtype = data.draw(
            st.sampled_from([inputs[target].dtype, np.dtype(np.int8), np.dtype(bool)])
        )
        inputs[target] = array(data.draw, data.draw(array_shapes(min_dims=0, max_side=3)), dtype)
    else:
        attrs[target] = data.draw(JUNK)
    try:
        getattr(ok, name)(*inputs.values(), **attrs)
    except (TypeError, ValueError, MemoryError, ok.UnsupportedError) as error:
        assert str(error).startswith(name)
    else:
        check(name, inputs, attrs, grad=False)
