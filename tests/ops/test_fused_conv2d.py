import numpy as np
import pytest
from support.layers import assert_refused, reference
from support.products import check_once, each_library, in_layout, normal

import optest
import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import panels
from optest_kernels.ops.conv2d import tiled

BLOCK = {"paddings": 1, "data_format": "NHWC", "activation": "relu"}


class TestFusedConv2d(OpTest):
    def setUp(self):
        self.op_type = "fused_conv2d"
        shapes = {
            "Input": (1, 3, 4, 5),
            "Filter": (10, 3, 3, 3),
            "Bias": (10,),
            "ResidualData": (1, 10, 4, 5),
        }
        self.inputs = {
            slot: self.rng.standard_normal(shape).astype(self.dtype)
            for slot, shape in shapes.items()
        }
        self.attrs = {"paddings": 1, "activation": "relu6"}

    def test_output(self):
        self.check_output()


def check_packed(*inputs, library="plain", **attrs):
    """Every probe, on a filter that is packed anew for each call."""

    def kernel(x, filter, *rest, out):
        ok.fused_conv2d(x, ok.pack_filter(filter), *rest, out=out, library=library, **attrs)

    subnormals = panels.contract(inputs[0].dtype).subnormals
    optest.check(
        kernel,
        lambda *wide: reference("fused_conv2d", *wide, **attrs),
        *inputs,
        subnormals=subnormals,
    )


@pytest.mark.parametrize(
    ("dtype", "batch", "size", "channels", "filters", "paddings"),
    [
        ("float32", 1, (4, 4), 17, 3, 1),
        ("float32", 2, (7, 9), 24, 41, (0, 2, 3, 1)),
        ("float32", 1, (15, 14), 136, 16, 1),
        ("float16", 2, (7, 9), 24, 41, (0, 2, 3, 1)),
        ("bfloat16", 1, (7, 7), 16, 19, 0),
    ],
)
def test_winograd_needs_no_slack(dtype, batch, size, channels, filters, paddings):
    x, filter = (
        normal(batch, *size, channels, dtype=dtype),
        normal(filters, channels, 3, 3, dtype=dtype),
    )
    attrs, packed = {**BLOCK, "paddings": paddings}, ok.pack_filter(filter)
    shape = ok.fused_conv2d(x, packed, **attrs).shape
    assert ("winograd" in packed.layouts) != (panels.packed_dtype(x.dtype) == panels.PAIRS)
    check_packed(x, filter, normal(filters, dtype=dtype), normal(*shape, dtype=dtype), **attrs)


@pytest.mark.parametrize("operand", [0, 1], ids=["input", "filter"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_value_that_winograd_would_spoil_takes_the_direct_path(operand, value):
    operands = np.abs(normal(1, 6, 6, 16)) / 8, np.abs(normal(5, 16, 3, 3)) / 8
    operands[operand][0, 1:3, 1:3, 1] = value
    x, filter = operands
    attrs = {"data_format": "NHWC"}
    packed = ok.fused_conv2d(x, ok.pack_filter(filter), **attrs)
    np.testing.assert_array_equal(packed, ok.fused_conv2d(x, filter, **attrs))
    assert np.isnan(packed).any() == np.isnan(value)


@each_library
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("groups", [1, 2, 16])
@pytest.mark.parametrize("target", ["residual", "x", "both"])
def test_out_may_be_an_input(library, layout, groups, target):
    x = in_layout(normal(2, 16, 5, 6), layout)
    residual = x if target == "both" else in_layout(normal(2, 16, 5, 6, seed=1), layout)
    operands = x, ok.pack_filter(normal(16, 16 // groups, 3, 3)), normal(16), residual
    attrs = {**BLOCK, "data_format": layout, "groups": groups, "library": library}
    expected, out = ok.fused_conv2d(*operands, **attrs), x if target == "x" else residual
    assert ok.fused_conv2d(*operands, out=out, **attrs) is out
    np.testing.assert_array_equal(out, expected)


@each_library
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_each_tile_gets_its_own_residual(monkeypatch, library, layout):
    monkeypatch.setattr(tiled, "_TILE", 2**10)
    inputs = {
        "Input": in_layout(normal(2, 4, 7, 9), layout),
        "Filter": normal(6, 2, 3, 3),
        "Bias": normal(6),
        "ResidualData": in_layout(normal(2, 6, 7, 9), layout),
    }
    check_once("fused_conv2d", library, inputs, {**BLOCK, "groups": 2, "data_format": layout})


@each_library
def test_packed_filter_is_a_snapshot_that_serves_any_call(library):
    filter = normal(16, 8, 1, 1)
    packed, original = ok.pack_filter(filter), filter.copy()
    filter[...] = np.nan
    for x, attrs in [
        (normal(1, 3, 3, 8), {"data_format": "NHWC"}),
        (normal(4, 8, 5, 5), {"strides": 2}),
        (normal(2, 3, 3, 16), {"data_format": "NHWC", "groups": 2}),
        (normal(1, 3, 3, 8), {"data_format": "NHWC"}),
    ]:
        expected = ok.fused_conv2d(x, original, library=library, **attrs)
        np.testing.assert_array_equal(
            ok.fused_conv2d(x, packed, library=library, **attrs), expected
        )


@each_library
def test_packed_filter_is_rearranged_once(library):
    x, packed = normal(1, 6, 6, 16), ok.pack_filter(normal(16, 16, 3, 3))
    ok.fused_conv2d(x, packed, library=library, **BLOCK)
    (form,) = packed.layouts.values()
    ok.fused_conv2d(x, ok.pack_filter(packed), library=library, **BLOCK)
    assert [each is form for each in packed.layouts.values()] == [True]


@pytest.mark.parametrize(
    ("error", "filter", "words"),
    [
        (TypeError, [[[[1.0]]]], "not list"),
        (TypeError, np.ones((1, 1, 1, 1), np.int8), "is int8"),
        (ValueError, np.ones((3, 3)), r"shape \(3, 3\)"),
    ],
)
def test_bad_filter_is_not_packed(error, filter, words):
    with pytest.raises(error, match=f"^pack_filter: .*{words}"):
        ok.pack_filter(filter)


@pytest.mark.parametrize(
    ("error", "bias", "residual", "attrs", "words"),
    [
        (ValueError, normal(3), None, {}, "Bias has shape (3,); it must be (4,)"),
        (TypeError, normal(4, dtype="float64"), None, {}, "it must be float32"),
        (ValueError, None, normal(1, 4, 1, 1), {}, "must match the output"),
        (TypeError, None, normal(1, 4, 3, 3, dtype="float16"), {}, "ResidualData is float16"),
        (ValueError, None, None, {"activation": "gelu"}, "Known: identity, relu, relu6"),
    ],
)
def test_bad_call_is_refused(error, bias, residual, attrs, words):
    operands = normal(1, 2, 3, 3), normal(4, 2, 1, 1), bias, residual
    assert_refused(error, words, "fused_conv2d", *operands, like=[normal(1, 4, 3, 3)], **attrs)
