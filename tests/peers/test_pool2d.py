"""pool2d's reference against torch, ONNX Runtime and Paddle, wherever their rules are ours."""

import numpy as np
import pytest
from support.layers import reference

from optest_kernels.peers import onnx_call

pytestmark = [
    pytest.mark.parametrize("seed", range(12)),
    pytest.mark.parametrize("kind", ["max", "avg"]),
]


def draw(seed, kind, *, even_padding):
    rng = np.random.default_rng(seed)
    window = rng.integers(1, 5, 2)
    sides = (
        rng.integers(0, window // 2 + 1).repeat(2)
        if even_padding
        else rng.integers(0, window.repeat(2))
    )
    attrs = {
        "pooling_type": kind,
        "ksize": window.tolist(),
        "strides": rng.integers(1, 4, 2).tolist(),
        "paddings": sides.tolist(),
        "ceil_mode": bool(rng.integers(2)),
        "exclusive": bool(rng.integers(2)),
    }
    return rng.standard_normal((2, 3, *rng.integers(4, 12, 2))), attrs


def test_torch(seed, kind):
    torch = pytest.importorskip("torch")
    x, attrs = draw(seed, kind, even_padding=True)
    window = attrs["ksize"], attrs["strides"], attrs["paddings"][::2]
    counted = {"count_include_pad": not attrs["exclusive"]} if kind == "avg" else {}
    pool = getattr(torch.nn.functional, f"{kind}_pool2d")
    theirs = pool(torch.from_numpy(x), *window, ceil_mode=attrs["ceil_mode"], **counted)
    np.testing.assert_allclose(reference("pool2d", x, **attrs), theirs, atol=1e-14, strict=True)


def test_torch_adaptive(seed, kind):
    torch = pytest.importorskip("torch")
    x, _ = draw(seed, kind, even_padding=True)
    size = (seed + 1, 12 - seed)
    theirs = getattr(torch.nn.functional, f"adaptive_{kind}_pool2d")(torch.from_numpy(x), size)
    ours = reference("pool2d", x, pooling_type=kind, ksize=size, adaptive=True)
    np.testing.assert_allclose(ours, theirs, atol=1e-14, strict=True)


def test_onnx_runtime(seed, kind):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    x, attrs = draw(seed, kind, even_padding=False)
    top, bottom, left, right = attrs["paddings"]
    node = {"kernel_shape": attrs["ksize"], "strides": attrs["strides"]}
    node |= {"pads": [top, left, bottom, right], "ceil_mode": int(attrs["ceil_mode"])}
    if kind == "avg":
        node["count_include_pad"] = int(not attrs["exclusive"])
    name = {"max": "MaxPool", "avg": "AveragePool"}[kind]
    theirs = onnx_call(name, [x.astype(np.float32)], attrs=node)().astype(np.float64)
    np.testing.assert_allclose(reference("pool2d", x, **attrs), theirs, atol=1e-6, strict=True)


def test_paddle(seed, kind):
    paddle = pytest.importorskip("paddle")
    x, attrs = draw(seed, kind, even_padding=False)
    # Paddle keeps an empty last window in ceil mode, and miscounts uneven padding in a divisor.
    attrs |= {"ceil_mode": False, "exclusive": True, "data_format": ["NCHW", "NHWC"][seed % 2]}
    attrs["padding_algorithm"] = algorithm = ["EXPLICIT", "SAME", "VALID"][seed % 3]
    x = x.transpose(0, 2, 3, 1).copy() if attrs["data_format"] == "NHWC" else x
    theirs = getattr(paddle.nn.functional, f"{kind}_pool2d")(
        paddle.to_tensor(x),
        attrs["ksize"],
        attrs["strides"],
        attrs["paddings"] if algorithm == "EXPLICIT" else algorithm,
        data_format=attrs["data_format"],
    )
    np.testing.assert_allclose(
        reference("pool2d", x, **attrs), theirs.numpy(), atol=1e-14, strict=True
    )
