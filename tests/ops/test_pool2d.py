import tracemalloc

import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed, each_float, needs_onednn

import optest
import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import onednn


class TestMaxPool(OpTest):
    """Pins nothing, so it runs on every variant."""

    def setUp(self):
        self.op_type = "pool2d"
        self.inputs = {"X": self.rng.standard_normal((2, 3, 7, 7)).astype(self.dtype)}
        self.attrs = {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1], "pooling_type": "max"}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestAveragePoolChannelsLastFP16(TestMaxPool):
    def init_dtype(self):
        self.dtype = np.float16

    def setUp(self):
        super().setUp()
        self.attrs |= {"pooling_type": "avg", "exclusive": False, "data_format": "NHWC"}


class TestCeilModeOneDNN(TestMaxPool):
    def init_kernel_type(self):
        self.use_mkldnn = True

    def setUp(self):
        super().setUp()
        self.attrs |= {"ksize": 2, "paddings": 0, "ceil_mode": True}


class TestGlobalAverage(OpTest):
    """An expected output is optional; given one, the kernel must agree with it as well."""

    dtype = np.float32

    def setUp(self):
        self.op_type = "pool2d"
        x = self.rng.standard_normal((2, 3, 5, 4)).astype(self.dtype)
        self.inputs = {"X": x}
        self.attrs = {"pooling_type": "avg", "global_pooling": True}
        self.outputs = {"Out": x.mean((2, 3), np.float64, keepdims=True).astype(self.dtype)}

    def test_output(self):
        self.check_output()


def normal(shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


each_kind = pytest.mark.parametrize("kind", ["max", "avg"])
STEM = {"ksize": 3, "strides": 2, "paddings": 1}


@each_kind
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((1, 2, 150, 131), STEM),
        ((1, 1, 3, 9001), STEM),
        ((1, 1, 200, 100), {"ksize": (5, 2), "strides": (1, 3), "paddings": (4, 1)}),
        ((1, 1, 70, 300), {"ksize": (31, 9), "adaptive": True}),
        ((1, 1, 2, 140_000), {"ksize": 2, "strides": 2}),
        ((2, 41, 37, 23), {"ksize": (17, 17), "paddings": 8, "data_format": "NHWC"}),
        ((3, 50, 23, 33), {"ksize": (77, 9), "adaptive": True, "data_format": "NHWC"}),
        ((3, 50, 23, 33), {"ksize": 2, "strides": (5, 3), "data_format": "NHWC"}),
        ((1, 60, 20, 37), {**STEM, "data_format": "NHWC"}),
        ((1, 2, 3, 45_000), {"ksize": 2, "strides": 2, "data_format": "NHWC"}),
        ((3, 30, 28, 64), {"ksize": (3, 2), "strides": (3, 2), "data_format": "NHWC"}),
        ((2, 5, 7, 96), {"ksize": 1, "global_pooling": True, "data_format": "NHWC"}),
    ],
    ids=[
        "bands",
        "wide",
        "tall_windows",
        "adaptive",
        "band_in_place",
        "long_overlaps",
        "adaptive_pixels",
        "gaps",
        "pixels",
        "many_channels",
        "disjoint",
        "global",
    ],
)
def test_images_of_several_tiles(shape, attrs, dtype, kind):
    check_unprobed("pool2d", dtype, {"X": normal(shape, dtype)}, {**attrs, "pooling_type": kind})


@each_float
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_an_infinite_gradient_reaches_only_the_maximum(dtype, layout):
    x = np.arange(81).reshape(1, 9, 3, 3).astype(dtype)
    attrs = {"ksize": 2, "pooling_type": "max", "data_format": layout}
    y = ok.pool2d(x, **attrs)
    grad = ok.pool2d_grad(np.full_like(y, np.inf), x, **attrs)
    np.testing.assert_array_equal(grad, np.where(np.isin(x, y), np.inf, 0))


@pytest.mark.parametrize("channels", [31, 32])
@pytest.mark.parametrize(
    ("window", "winner"),
    [([0, 1, 1, 0], 1), ([9, 1, np.nan, np.nan], 2), ([-np.inf] * 4, 0)],
    ids=["tie", "nan", "minus_infinity"],
)
def test_the_first_maximum_wins_in_every_channel(channels, window, winner):
    x = np.repeat(np.float32(window), channels).reshape(1, 2, 2, channels)
    seed = np.full((1, 1, 1, channels), np.inf, np.float32)
    grad = ok.pool2d_grad(seed, x, ksize=2, strides=2, pooling_type="max", data_format="NHWC")
    assert (np.where(np.arange(4) == winner, np.inf, 0) == grad.reshape(4, channels).T).all()


@pytest.mark.parametrize("library", ["plain", pytest.param("onednn", marks=needs_onednn)])
def test_an_overflowing_sum_leaves_tiny_neighbours_alone(library):
    x = np.array([3e38, 3e38, 1e-44, 1e-44], np.float32).reshape(1, 1, 1, 4)
    y = ok.pool2d(x, ksize=(1, 2), strides=2, pooling_type="avg", library=library)
    np.testing.assert_array_equal(y, x[..., ::2])


@each_kind
def test_no_widened_copy(kind):
    x = np.ones((16, 8, 128, 128), np.float16)
    attrs = {**STEM, "pooling_type": kind}
    y = ok.pool2d(x, **attrs)
    grad = ok.pool2d_grad(y, x, **attrs)
    tracemalloc.start()
    ok.pool2d(x, out=y, **attrs)
    ok.pool2d_grad(y, x, out=grad, **attrs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@needs_onednn
class TestOneDNNReallyRuns:
    @each_kind
    @pytest.mark.parametrize("first", [1, np.nan])
    def test_in_both_directions(self, kind, first):
        x = normal((1, 4, 4, 16))
        x.flat[0] = first
        attrs = {"ksize": 2, "pooling_type": kind, "data_format": "NHWC", "library": "onednn"}
        with onednn.recording() as forward:
            y = ok.pool2d(x, **attrs)
        with onednn.recording() as backward:
            ok.pool2d_grad(y, x, **attrs)
        assert {primitive.kind for primitive in forward} == {"pooling_forward"}
        assert backward[-1].kind == "pooling_backward"

    def test_only_when_asked_and_able(self):
        x = normal((1, 1, 5, 5))
        uneven = {"ksize": 3, "adaptive": True, "pooling_type": "max"}
        with onednn.recording() as ran:
            np.testing.assert_array_equal(
                ok.pool2d(x, use_mkldnn=True, **uneven), ok.pool2d(x, **uneven)
            )
        assert not ran
        with pytest.raises(ok.UnsupportedError, match="adaptive"):
            ok.pool2d(x, library="onednn", **uneven)


@optest.variants("pool2d")
def test_attributes_in_any_spelling(variant):
    attrs = {"ksize": np.array([2, 3]), "strides": np.int8(2), "pooling_type": "AVG"}
    x = normal((1, 2, 4, 5), variant.dtype)
    optest.check_op("pool2d", variant, {"X": x}, {**attrs, "data_format": "AnyLayout"})


@pytest.mark.parametrize(
    ("shape", "attrs", "error", "words"),
    [
        ((1, 4, 4), {}, ValueError, "4 axes of NCHW"),
        ((1, 1, 0, 4), {"paddings": 1}, ValueError, "at least 1"),
        ((1, 1, 4, 4), {"ksize": None}, TypeError, "missing attribute ksize"),
        ((1, 1, 4, 4), {"ksize": 0}, ValueError, "ksize=(0, 0)"),
        ((1, 1, 4, 4), {"ksize": (2, 5)}, ValueError, "along the width it spans 5"),
        ((1, 1, 4, 4), {"ksize": 6, "strides": 2, "ceil_mode": True}, ValueError, "no window"),
        ((1, 1, 4, 4), {"paddings": (0, 0, 0, 2)}, ValueError, "smaller than the window"),
        ((1, 1, 4, 4), {"paddings": (1, 1, 1)}, ValueError, "top, bottom, left, right"),
        ((1, 1, 4, 4), {"strides": 1.5}, TypeError, "strides=1.5"),
        ((1, 1, 4, 4), {"pooling_type": "maxi"}, ValueError, "Did you mean 'max'"),
        ((1, 1, 4, 4), {"stride": 2}, TypeError, "Did you mean 'strides'"),
        ((1, 1, 5, 4), {}, ValueError, "out is float32 of shape (1, 1, 3, 3)"),
    ],
)
def test_bad_calls(shape, attrs, error, words):
    attrs = {"ksize": 2, "pooling_type": "max", **attrs}
    assert_refused(error, words, "pool2d", normal(shape), like=[normal((1, 1, 3, 3))], **attrs)


def test_integers_are_refused():
    with pytest.raises(TypeError, match="pool2d: X is int32"):
        ok.pool2d(np.ones((1, 1, 2, 2), np.int32), ksize=2, pooling_type="max")


def test_an_output_too_large_to_allocate():
    with pytest.raises(MemoryError, match="too large to allocate"):
        ok.pool2d(normal((1, 1, 2, 2)), ksize=2**40, adaptive=True, pooling_type="max")


def test_global_pooling_ignores_a_placeholder_ksize():
    x = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    assert ok.pool2d(x, ksize=[-1, -1], pooling_type="max", global_pooling=True).item() == 3


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_mask_gives_the_same_gradient_as_x(layout, dtype):
    x = np.random.default_rng(0).integers(0, 3, (3, 37, 37, 37)).astype(dtype)  # full of ties
    window = {"ksize": 3, "strides": (2, 1), "paddings": 1, "data_format": layout}
    y, mask = ok.max_pool2d_with_index(x, **window)
    np.testing.assert_array_equal(y, ok.pool2d(x, pooling_type="max", **window))
    np.testing.assert_array_equal(
        ok.max_pool2d_backward(y, mask, input_size=37, data_format=layout),
        ok.pool2d_grad(y, x, pooling_type="max", **window),
    )


@pytest.mark.parametrize(
    ("error", "mask", "words"),
    [
        (ValueError, np.int32([[[[0, 6]]]]), "Mask holds 6; for this input_size"),
        (ValueError, np.int64([[[[-1, 0]]]]), "Mask holds -1"),
        (ValueError, np.int32([[[[0]]]]), "they must have one shape"),
        (TypeError, np.uint8([[[[0, 0]]]]), "Mask is uint8"),
    ],
)
def test_a_bad_mask_is_refused(error, mask, words):
    grad, out = np.ones((1, 1, 1, 2), np.float32), np.empty((1, 1, 2, 3), np.float32)
    assert_refused(error, words, "max_pool2d_backward", grad, mask, like=[out], input_size=(2, 3))


def test_a_repeated_call_still_checks_its_mask():
    grad, mask = np.ones((1, 1, 1, 1), np.float32), np.zeros((1, 1, 1, 1), np.int32)
    ok.max_pool2d_backward(grad, mask, input_size=1)
    mask += 1
    with pytest.raises(ValueError, match="Mask holds 1"):
        ok.max_pool2d_backward(grad, mask, input_size=1)
