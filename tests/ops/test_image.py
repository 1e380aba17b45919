import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed

import optest_kernels as ok
from optest import OpTest
from optest.model.rounding import round_to
from optest_kernels.ops.image.plan import INPUT_DTYPES, OUTPUT_DTYPES

SLICE, CROP = "slice_flip_normalize_permute_pad", "crop_mirror_normalize"


class TestCropMirrorNormalize(OpTest):
    layout = "CHW"

    def setUp(self):
        self.op_type = CROP
        self.inputs = {"X": self.rng.integers(0, 256, (2, 12, 25, 3), np.uint8)}
        self.attrs = {
            "crop": (9, 18),
            "crop_pos_x": (0.1, 0.9),
            "mirror": (False, True),
            "mean": (123.675, 116.28, 103.53),
            "std": (1.2, 1.1, 0.9),
            "output_layout": self.layout,
            "dtype": self.dtype,
        }

    def test_output(self):
        self.check_output()


class TestCropMirrorNormalizeToPixels(TestCropMirrorNormalize):
    place = "cpu"
    layout = "HWC"


class TestSliceWithPadding(OpTest):
    def setUp(self):
        self.op_type = SLICE
        self.inputs = {"X": self.rng.integers(-300, 300, (5, 20, 3), np.int16)}
        self.attrs = {
            "anchor": (-2, 3, 0),
            "shape": (8, 19, 4),
            "flip": (True, False, False),
            "permuted_dims": (2, 0, 1),
            "mean": (10, 20, 30),
            "inv_stddev": 0.7,
            "fill_values": (1, 2, 3, 4),
            "dtype": self.dtype,
        }

    def test_output(self):
        self.check_output()


@pytest.mark.parametrize("dtype", OUTPUT_DTYPES, ids=str)
@pytest.mark.parametrize("fill", [0, 1, 2.5, 3.7, -1, 300, 1e-7, 1e6, np.inf, np.nan])
def test_fill_is_converted_from_float32_and_never_normalized(dtype, fill):
    x = np.full((1, 1, 3), 9, np.uint8)
    attrs = {"crop": (1, 41), "out_of_bounds_policy": "pad", "pad_output": True}
    y = ok.crop_mirror_normalize(x, mean=1, std=2, fill_values=fill, dtype=dtype, **attrs)
    if dtype.kind in "iu":
        fill = np.clip(np.rint(np.nan_to_num(fill)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = np.full((4, 1, 41), round_to(np.float64(np.float32(fill)), dtype))
    expected[:3, 0, 20] = 4
    np.testing.assert_array_equal(y.astype(np.float64), expected.astype(np.float64))


@pytest.mark.parametrize("dtype", OUTPUT_DTYPES, ids=str)
@pytest.mark.parametrize("source", INPUT_DTYPES, ids=str)
def test_every_pair_of_dtypes_over_the_whole_range_of_the_input(source, dtype):
    low, high = (-6e4, 6e4) if source.kind == "f" else (np.iinfo(source).min, np.iinfo(source).max)
    x = np.linspace(low, high, 2 * 19 * 3).reshape(2, 19, 3).astype(source)
    attrs = {"mirror": True, "mean": (1, 2, 3), "scale": 300 / high, "dtype": dtype}
    check_unprobed(CROP, dtype, {"X": x}, attrs)


def test_every_float16_passes_through_unchanged():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)]
    y = ok.slice_flip_normalize_permute_pad(x, flip=True, dtype="float16")
    np.testing.assert_array_equal(y.view(np.uint16), x[::-1].view(np.uint16))


def test_float32_result_is_the_difference_times_the_reciprocal():
    x = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
    y = ok.crop_mirror_normalize(x, mean=123.675, std=58.395, output_layout="HWC")
    np.testing.assert_array_equal(y, (x - np.float32(123.675)) * np.float32(1 / 58.395))


@pytest.mark.parametrize(
    ("name", "attrs", "words"),
    [
        (CROP, {"crop": (5, 2)}, "crop=(5, 2) lies outside the image of height 4 and width 5"),
        (CROP, {"crop": -1}, "none negative"),
        (CROP, {"crop": (1, 2, 3)}, "two (height, width)"),
        (CROP, {"crop_pos_x": 1.5}, "crop_pos_x=1.5: a position must be from 0 to 1"),
        (CROP, {"mirror": (0, 1, 1)}, "one for each of the 2 image(s)"),
        (CROP, {"std": (1, 0, 1)}, "std=(1.0, 0.0, 1.0): no value may be 0"),
        (CROP, {"mean": (1, 2)}, "one for each of the 3 channels"),
        (CROP, {"pad_output": True, "fill_values": (1, 2, 3)}, "each of the 4 channels"),
        (CROP, {"output_layout": "CWH"}, "Known: CHW, HWC"),
        (CROP, {"dtype": "int32"}, "dtype=int32: it must be one of float32"),
        (SLICE, {"anchor": (0, 0)}, "one for each of the 4 axes"),
        (SLICE, {"shape": (1, 1, -1, 1)}, "no size may be negative"),
        (SLICE, {"permuted_dims": (0, 1, 1, 2)}, "each of 0 to 3 once"),
        (SLICE, {"channel_dim": 4}, "from -4 to 3"),
        (SLICE, {"fill_values": ()}, "it has 0 values"),
    ],
)
def test_bad_attribute(name, attrs, words):
    x = np.ones((2, 4, 5, 3), np.uint8)
    assert_refused(ValueError, words, name, x, like=[x.astype(np.float32)], **attrs)


@pytest.mark.parametrize(
    ("name", "x", "error", "words"),
    [
        (CROP, np.ones((4, 5), np.uint8), ValueError, "one HWC image or an NHWC batch"),
        (CROP, np.ones((4, 5, 3)), TypeError, "X is float64; it must be one of uint8"),
        (SLICE, np.ones((1,) * 6, np.uint8), ValueError, "from 1 to 5 axes"),
    ],
)
def test_bad_input(name, x, error, words):
    assert_refused(error, words, name, x, like=[x.astype(np.float32)])


def test_window_too_large_to_allocate():
    with pytest.raises(MemoryError, match="too large to allocate"):
        ok.slice_flip_normalize_permute_pad(np.ones((2, 2), np.uint8), shape=2**40)
