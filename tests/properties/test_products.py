"""Valid convolutions and products match the reference; spoilt ones are refused, or still valid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from support.layers import reference
from support.products import check_once, each_library, in_layout, normal

import optest_kernels as ok
from optest_kernels.core import registry

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

DTYPE, FLAG = st.sampled_from(["float32", "float16", "bfloat16"]), st.booleans()
WIDTH = st.sampled_from([1, 2, 3, 8, 9, 17, 0])
STEPS = st.tuples(st.integers(1, 3), st.integers(1, 3))
NONSENSE = st.sampled_from([None, "same", -1, 0, 5, 2**70, 1.5, (), (2, 0), (1, 2, 3), [[1]]])


@st.composite
def conv2d(draw):
    groups, dtype = draw(st.sampled_from([1, 1, 2, 9])), draw(DTYPE)
    depth, filters = (draw(WIDTH if groups < 9 else st.integers(1, 2)) for _ in range(2))
    window, dilations = draw(STEPS), draw(STEPS)
    size = [(k - 1) * d + draw(st.integers(1, 6)) for k, d in zip(window, dilations, strict=True)]
    layout = draw(st.sampled_from(["NHWC", "NCHW"]))
    x = normal(draw(st.sampled_from([1, 2, 3, 0])), groups * depth, *size, dtype=dtype)
    filter = normal(groups * filters, depth, *window, dtype=dtype)
    return {"Input": in_layout(x, layout), "Filter": filter}, {
        "strides": draw(STEPS),
        "paddings": draw(st.tuples(*[st.integers(0, 4)] * 4)),
        "padding_algorithm": draw(st.sampled_from(["EXPLICIT", "EXPLICIT", "same", "VALID"])),
        "dilations": dilations,
        "groups": groups,
        "data_format": layout,
    }


@st.composite
def fused_conv2d(draw):
    inputs, attrs = draw(conv2d())
    dtype, out = inputs["Input"].dtype, reference("conv2d", *inputs.values(), **attrs)
    inputs["Bias"] = normal(len(inputs["Filter"]), dtype=draw(st.sampled_from([dtype, "float32"])))
    if draw(FLAG):
        inputs["ResidualData"] = normal(*out.shape, dtype=dtype, seed=1)
    return inputs, {**attrs, "activation": draw(st.sampled_from(["identity", "relu", "relu6"]))}


@st.composite
def matmul_v2(draw):
    batches = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)).input_shapes
    m, k, n, dtype = draw(WIDTH), draw(WIDTH), draw(WIDTH), draw(DTYPE)
    flags, inputs = {"trans_x": draw(FLAG), "trans_y": draw(FLAG)}, {}
    for slot, batch, matrix, flag in zip(
        "XY", batches, [(m, k), (k, n)], flags.values(), strict=True
    ):
        shape = draw(st.sampled_from([batch + matrix[:: -1 if flag else 1]] * 3 + [(k,)]))
        inputs[slot] = normal(*shape, dtype=dtype, seed=len(inputs))
    return inputs, flags


@st.composite
def mul(draw):
    rows, inner, columns = (draw(array_shapes(max_dims=2, max_side=4)) for _ in range(3))
    dtype = draw(DTYPE)
    x, y = normal(*rows, *inner, dtype=dtype), normal(*inner[::-1], *columns, dtype=dtype, seed=1)
    return {"X": x, "Y": y}, {"x_num_col_dims": len(rows), "y_num_col_dims": len(inner)}


each_operator = pytest.mark.parametrize(
    "calls", [conv2d, fused_conv2d, matmul_v2, mul], ids=lambda calls: calls.__name__
)


@each_operator
@each_library
@seeded
@given(data=st.data())
def test_valid_call_matches_the_reference(calls, library, data):
    check_once(calls.__name__, library, *data.draw(calls()))


@each_operator
@seeded
@given(data=st.data())
def test_spoilt_call_is_refused_by_name_or_still_right(calls, data):
    name, (inputs, attrs) = calls.__name__, data.draw(calls())
    target = data.draw(st.sampled_from([*inputs, *registry.op(name).attributes]))
    if target in inputs:
        shape = data.draw(array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3))
        inputs[target] = np.ones(shape, data.draw(st.sampled_from([inputs[target].dtype, "int32"])))
    else:
        attrs[target] = data.draw(NONSENSE)
    try:
        getattr(ok, name)(*inputs.values(), **attrs)
    except (TypeError, ValueError) as error:
        assert str(error).startswith(f"{name}: ")
    else:
        check_once(name, "plain", inputs, attrs)
