import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed, needs_onednn
from support.products import check_once, each_library, in_layout, normal, peak_bytes

import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import onednn
from optest_kernels.ops.conv2d import tiled

each_layout = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


class TestConv2d(OpTest):
    def setUp(self):
        self.op_type = "conv2d"
        self.init_test_case()
        self.inputs = {
            "Input": self.rng.standard_normal(self.input_size).astype(self.dtype),
            "Filter": self.rng.standard_normal(self.filter_size).astype(self.dtype),
        }

    def init_test_case(self):
        self.input_size, self.filter_size = (2, 4, 6, 5), (6, 2, 3, 2)
        self.attrs = {"groups": 2, "strides": [2, 1], "paddings": [1, 0, 2, 1]}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["Input", "Filter"], "Output")


class TestConv2dDepthwiseFP16(TestConv2d):
    dtype = np.float16

    def init_test_case(self):
        self.input_size, self.filter_size = (1, 6, 5, 9), (9, 1, 3, 3)
        self.attrs = {"groups": 9, "padding_algorithm": "SAME", "data_format": "NHWC"}


@each_library
@each_layout
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("tile", [2**9, 2**12, 2**15], ids=["columns", "rows", "images"])
def test_tiles_join_without_seams(monkeypatch, library, layout, dtype, tile):
    monkeypatch.setattr(tiled, "_TILE", tile)
    monkeypatch.setattr(tiled, "_UNSTAGED_TILE", tile)
    x, filter = in_layout(normal(5, 4, 9, 8, dtype=dtype), layout), normal(6, 2, 3, 2, dtype=dtype)
    attrs = {"groups": 2, "strides": (2, 1), "paddings": (7, 1, 1, 4), "dilations": (2, 2)}
    check_once("conv2d", library, {"Input": x, "Filter": filter}, {**attrs, "data_format": layout})


@each_layout
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("groups", [1, 11], ids=["whole", "depthwise"])
@pytest.mark.parametrize("tile", [2**10, 2**13, 2**24], ids=["columns", "rows", "one"])
def test_our_own_kernels_in_tiles(monkeypatch, layout, dtype, groups, tile):
    monkeypatch.setattr(tiled, "_TILE", tile)
    monkeypatch.setattr(tiled, "_UNSTAGED_TILE", tile)
    x = in_layout(normal(3, 11, 9, 13, dtype=dtype), layout)
    inputs = {"Input": x, "Filter": normal(11, 11 // groups, 3, 2, dtype=dtype)}
    attrs = {"groups": groups, "strides": (2, 3), "paddings": (7, 1, 1, 4), "dilations": (3, 2)}
    check_once("conv2d", "plain", inputs, {**attrs, "data_format": layout})


@each_library
@each_layout
@pytest.mark.parametrize(
    ("stride", "dilation", "paddings"),
    [
        (1, 5, (5, 5)),
        (2, 6, (0, 13)),
        (3, 5, (31, 0)),
        (4, 4, (1, 2)),
        (1, 30, (30, 30)),
        (40, 40, (57, 99)),
    ],
)
def test_dilated_rows_are_tiled_by_phase(monkeypatch, library, layout, stride, dilation, paddings):
    monkeypatch.setattr(tiled, "_TILE", 2**9)
    monkeypatch.setattr(tiled, "_UNSTAGED_TILE", 2**9)
    inputs = {"Input": in_layout(normal(2, 4, 23, 3), layout), "Filter": normal(6, 2, 3, 2)}
    attrs = {"strides": (stride, 1), "dilations": (dilation, 1), "paddings": (*paddings, 0, 1)}
    check_once("conv2d", library, inputs, {**attrs, "groups": 2, "data_format": layout})


@each_library
def test_scratch_does_not_grow_with_the_dilation(library):
    x, filter = np.zeros((1, 1024, 128, 256), np.float32), np.zeros((8, 1024, 3, 3), np.float32)
    attrs = {"dilations": 36, "paddings": 36, "library": library}
    y = ok.conv2d(x, filter, **attrs)
    assert peak_bytes(lambda: ok.conv2d(x, filter, out=y, **attrs)) < 64e6


@each_library
@each_layout
@pytest.mark.parametrize("most_weights", [20, 80], ids=["part of a group", "whole groups"])
def test_large_filter_gets_its_gradient_in_parts(monkeypatch, library, layout, most_weights):
    monkeypatch.setattr(tiled, "_MOST_WEIGHTS", most_weights)
    inputs = {"Input": in_layout(normal(2, 6, 4, 5), layout), "Filter": normal(15, 2, 2, 2)}
    check_once("conv2d", library, inputs, {"groups": 3, "data_format": layout})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("pixels", [1, 2, 7, 11, 49, 430])
@pytest.mark.parametrize(("channels", "filters"), [(3, 41), (2, 263), (1100, 65), (1101, 5)])
def test_every_mix_of_strips_slabs_and_panels(dtype, pixels, channels, filters):
    x, filter = (
        normal(1, 1, pixels, channels, dtype=dtype),
        normal(filters, channels, 1, 1, dtype=dtype),
    )
    check_unprobed(
        "conv2d", dtype, {"Input": x, "Filter": filter}, {"data_format": "NHWC"}, grad=False
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("channels", [32, 50, 1100])
def test_taps_that_are_read_where_they_lie(dtype, channels):
    x, filter = normal(3, 5, 6, channels, dtype=dtype), normal(7, channels, 3, 5, dtype=dtype)
    attrs = {
        "strides": (2, 1),
        "paddings": (5, 1, 0, 3),
        "dilations": (2, 1),
        "data_format": "NHWC",
    }
    check_unprobed("conv2d", dtype, {"Input": x, "Filter": filter}, attrs, grad=False)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("size", [(1, 1), (7, 7), (9, 70)], ids=str)
def test_depthwise_planes_keep_their_padding_from_one_to_the_next(dtype, size):
    inputs = {"Input": normal(2, 3, *size, dtype=dtype), "Filter": normal(3, 1, 3, 2, dtype=dtype)}
    attrs = {"groups": 3, "paddings": (4, 1, 0, 3), "dilations": (2, 3)}
    check_unprobed("conv2d", dtype, inputs, attrs, grad=False)


@each_library
@pytest.mark.parametrize("slot", [0, 1])
@pytest.mark.parametrize("batch", [2, 0])
def test_one_gradient_alone(library, slot, batch):
    operands = normal(batch, 4, 3, 3), normal(batch, 3, 5, 5), normal(4, 3, 3, 3)
    alone = ok.conv2d_grad(*operands, library=library, wrt=["Input", "Filter"][slot])
    np.testing.assert_array_equal(alone, ok.conv2d_grad(*operands, library=library)[slot])


@each_layout
@pytest.mark.parametrize("groups", [1, 2])
def test_steps_far_beyond_the_image_cost_nothing(layout, groups):
    far = 2**48
    x, filter = in_layout(normal(2, 2, 3, 4), layout), normal(2, 2 // groups, 3, 3)
    attrs = {"groups": groups, "data_format": layout}
    centre = ok.conv2d(x, filter[:, :, 1:2, 1:2], **attrs)
    np.testing.assert_array_equal(
        ok.conv2d(x, filter, dilations=far, paddings=far, **attrs), centre
    )


@each_library
@each_layout
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("batch", "side"), [(256, 64), (1, 1024)], ids=["batch", "image"])
def test_scratch_does_not_grow_with_the_input(library, layout, dtype, batch, side):
    """Unfolded whole, these 17 million elements would take 270 MB."""
    shape = (batch, 16, side, side) if layout == "NCHW" else (batch, side, side, 16)
    x, filter = np.zeros(shape, dtype), np.zeros((1, 16, 2, 2), dtype)
    attrs = {"data_format": layout, "library": library}
    y = ok.conv2d(x, filter, **attrs)
    grads = np.empty_like(x), np.empty_like(filter)
    assert peak_bytes(lambda: ok.conv2d(x, filter, out=y, **attrs)) < 64e6
    assert peak_bytes(lambda: ok.conv2d_grad(y, x, filter, out=grads, **attrs)) < 64e6


@each_library
@each_layout
def test_filter_changed_in_place_is_read_again(library, layout):
    x, filter = in_layout(normal(1, 8, 5, 5), layout), normal(8, 8, 3, 3)
    before = ok.conv2d(x, filter, data_format=layout, library=library)
    filter *= 2
    after = ok.conv2d(x, filter, data_format=layout, library=library)
    np.testing.assert_array_equal(after, 2 * before)


def test_sum_of_channels_does_not_stall():
    ones = np.ones((1, 2**24 + 2**10, 1, 1), np.float32)
    assert ok.conv2d(ones, ones).item() == ones.size


@needs_onednn
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_onednn_runs_its_own_primitives(dtype):
    x, filter = normal(1, 3, 5, 5, dtype=dtype), normal(4, 3, 3, 3, dtype=dtype)
    with onednn.recording() as ran:
        ok.conv2d_grad(ok.conv2d(x, filter, use_mkldnn=True), x, filter, use_mkldnn=True)
    kinds = [each.kind.removeprefix("convolution_") for each in ran if each.kind != "reorder"]
    assert kinds == ["forward", "backward_data", "backward_weights"]


@needs_onednn
@pytest.mark.parametrize(
    ("channels", "attrs", "words"),
    [(2**16 + 1, {}, "can stall"), (1, {"strides": 2**31}, r"below 2\*\*31")],
)
def test_case_that_onednn_lacks_is_refused_or_falls_back(channels, attrs, words):
    ones = np.ones((1, channels, 1, 1), np.float32)
    with pytest.raises(ok.UnsupportedError, match=words):
        ok.conv2d(ones, ones, library="onednn", **attrs)
    assert ok.conv2d(ones, ones, use_mkldnn=True, **attrs).item() == channels


@pytest.mark.parametrize(
    ("x", "filter", "attrs", "words"),
    [
        ((1, 4, 5, 5), (6, 3, 3, 3), {}, "Input has 4 channels (NCHW)"),
        ((1, 4, 5, 5), (6, 4, 3, 3), {"data_format": "NHWC"}, "Input has 5 channels (NHWC)"),
        ((1, 4, 5, 5), (6, 1, 3, 3), {"groups": 4}, "groups=4 must be positive and divide"),
        ((1, 4, 5, 5), (6, 4, 3, 3), {"groups": 0}, "groups=0"),
        ((1, 4, 5, 5), (6, 4, 3, 3), {"dilations": (1, 3)}, "along the width it spans 7"),
        ((1, 4, 5, 5), (6, 4, 3, 3), {"strides": 0}, "strides=0"),
        ((1, 4, 5, 5), (6, 4, 3, 3), {"paddings": [1, 1, 1]}, "paddings=[1, 1, 1]"),
        ((1, 4, 5, 5), (6, 4, 0, 3), {}, "Filter has shape (6, 4, 0, 3)"),
        ((4, 5, 5), (6, 4, 3, 3), {}, "4 axes of NCHW"),
    ],
)
def test_bad_call_is_refused(x, filter, attrs, words):
    operands = normal(*x), normal(*filter)
    assert_refused(ValueError, words, "conv2d", *operands, like=[normal(1, 6, 3, 3)], **attrs)


@pytest.mark.parametrize("dtypes", [("float32", "float16"), ("int32", "int32")])
def test_operands_must_share_a_floating_dtype(dtypes):
    x, filter = (np.ones((1, 1, 1, 1), dtype) for dtype in dtypes)
    assert_refused(TypeError, f"Filter is {dtypes[1]}", "conv2d", x, filter, like=[x])


def test_an_empty_result_whose_other_axes_no_array_can_have():
    x, filter = normal(0, 1, 2, 2), normal(1, 1, 1, 1)
    with pytest.raises(ValueError, match=r"conv2d: the result would have shape \(0, 1, 2199"):
        ok.conv2d(x, filter, paddings=2**40)
    assert ok.conv2d(x, filter, paddings=2**20).shape == (0, 1, 2**21 + 2, 2**21 + 2)
