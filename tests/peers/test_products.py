"""The references of the convolutions and matrix products against torch, ONNX Runtime and Paddle.

The data are small integers, so that every sum is exact and the results must be equal.
"""

import numpy as np
import pytest
from support.layers import reference
from support.products import in_layout

from optest_kernels.peers import onnx_call

pytestmark = pytest.mark.parametrize("seed", range(10))


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def integers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours, np.asarray(theirs, np.float64), strict=True)


def convolution(rng):
    """An NCHW input, a filter and attributes."""
    groups, depth, filters = rng.integers(1, 4, 3).tolist()
    x = integers(rng, 2, groups * depth, *rng.integers(7, 12, 2))
    filter = integers(rng, groups * filters, depth, *rng.integers(1, 4, 2))
    strides, dilations = rng.integers(1, 4, (2, 2)).tolist()
    paddings = rng.integers(0, 4, 4).tolist()
    return (
        x,
        filter,
        {"strides": strides, "dilations": dilations, "paddings": paddings, "groups": groups},
    )


def test_fused_conv2d_against_torch(rng):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    x, filter, attrs = convolution(rng)
    bias, (top, bottom, left, right) = integers(rng, len(filter)), attrs["paddings"]
    padded = functional.pad(torch.tensor(x), (left, right, top, bottom))
    geometry = attrs["strides"], 0, attrs["dilations"], attrs["groups"]
    sums = functional.conv2d(padded, torch.tensor(filter), torch.tensor(bias), *geometry)
    residual = integers(rng, *sums.shape)
    activation, layout = rng.choice(["relu", "relu6"]), rng.choice(["NCHW", "NHWC"])
    theirs = getattr(functional, activation)(sums + torch.tensor(residual)).numpy()
    operands = in_layout(x, layout), filter, bias, in_layout(residual, layout)
    ours = reference("fused_conv2d", *operands, activation=activation, data_format=layout, **attrs)
    assert_same(ours, in_layout(theirs, layout))


@pytest.mark.filterwarnings("ignore:Using padding=")
def test_dilated_same_conv2d_against_torch(rng):
    torch = pytest.importorskip("torch")
    x, filter, attrs = convolution(rng)
    geometry = 1, "same", attrs["dilations"], attrs["groups"]
    theirs = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(filter), None, *geometry)
    attrs |= {"strides": 1, "padding_algorithm": "SAME"}
    assert_same(reference("conv2d", x, filter, **attrs), theirs.numpy())


def test_conv2d_against_onnx_runtime(rng):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    x, filter, attrs = convolution(rng)
    top, bottom, left, right = attrs["paddings"]
    node = {"strides": attrs["strides"], "dilations": attrs["dilations"], "group": attrs["groups"]}
    theirs = onnx_call("Conv", [x, filter], attrs={**node, "pads": [top, left, bottom, right]})()
    assert_same(reference("conv2d", x, filter, **attrs), theirs)


@pytest.mark.parametrize("algorithm", ["EXPLICIT", "SAME", "VALID"])
def test_conv2d_against_paddle(rng, algorithm):
    paddle = pytest.importorskip("paddle")
    x, filter, attrs = convolution(rng)
    if algorithm == "SAME":
        attrs["dilations"] = [1, 1]  # Paddle ignores any other
    padding = attrs["paddings"] if algorithm == "EXPLICIT" else algorithm
    geometry = attrs["strides"], padding, attrs["dilations"], attrs["groups"]
    theirs = paddle.nn.functional.conv2d(*map(paddle.to_tensor, (x, filter)), None, *geometry)
    assert_same(reference("conv2d", x, filter, padding_algorithm=algorithm, **attrs), theirs)


def test_matmul_against_paddle(rng):
    paddle = pytest.importorskip("paddle")
    flags, operands = rng.integers(0, 2, 2).astype(bool).tolist(), []
    for shape, flag in zip([(2, 1, 3, 5), (4, 5, 6)], flags, strict=True):
        rank = rng.integers(1, len(shape) + 1)
        whole = integers(rng, *shape[-rank:]) if rank > 1 else integers(rng, 5)
        operands.append(whole.mT.copy() if flag and rank > 1 else whole)
    theirs = paddle.matmul(*map(paddle.to_tensor, operands), *flags)
    assert_same(reference("matmul_v2", *operands, trans_x=flags[0], trans_y=flags[1]), theirs)


def test_mul_against_torch(rng):
    torch = pytest.importorskip("torch")
    rows, inner, columns = (rng.integers(1, 4, rng.integers(1, 3)).tolist() for _ in range(3))
    x, y = integers(rng, *rows, *inner), integers(rng, *inner[::-1], *columns)
    left = torch.tensor(x).flatten(len(rows))
    right = torch.tensor(y).reshape(left.shape[-1], -1)
    ours = reference("mul", x, y, x_num_col_dims=len(rows), y_num_col_dims=len(inner))
    assert_same(ours, (left @ right).reshape(*rows, *columns).numpy())
