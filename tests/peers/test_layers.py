"""The references of the layer and image operators against torch, ONNX Runtime and Paddle."""

import numpy as np
import pytest
from support.layers import reference

from optest_kernels.peers import onnx_call

each_seed = pytest.mark.parametrize("seed", range(8))


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def paddle():
    return pytest.importorskip("paddle")


@pytest.fixture
def onnx():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    return lambda *args, **kwargs: onnx_call(*args, **kwargs)()


def assert_same(ours, theirs):
    """Equal but for the peer's rounding in float64."""
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    rounding = 256 * np.finfo(np.float64).eps
    np.testing.assert_allclose(ours, theirs, rtol=rounding, atol=rounding)


def tensor(rng, fewest_axes=1):
    return rng.standard_normal(rng.integers(2, 6, rng.integers(fewest_axes, 5)))


@each_seed
def test_relu(rng, torch, onnx, paddle):
    x = tensor(rng)
    assert_same(reference("relu", x), paddle.nn.functional.relu(paddle.to_tensor(x)))
    x.flat[:2] = np.nan, -np.inf  # Paddle sends NaN to 0
    assert_same(reference("relu", x), torch.tensor(x).relu())
    assert_same(reference("relu", x), onnx("Relu", [x]))


@each_seed
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_scale(rng, paddle, dtype):
    x = (100 * tensor(rng)).astype(dtype)
    scale, bias = (rng.integers(-40, 40, 2) / (8 if dtype == np.float64 else 1)).tolist()
    attrs = {"scale": scale, "bias": bias, "bias_after_scale": bool(rng.integers(2))}
    assert_same(reference("scale", x, **attrs), paddle.scale(paddle.to_tensor(x), **attrs))


@each_seed
def test_add_broadcasts_as_numpy_does(rng, torch, onnx):
    shape = rng.integers(2, 5, 4)
    x, y = (rng.random(np.where(rng.random(4) < 0.4, 1, shape)[rng.integers(3) :]) for _ in "xy")
    assert_same(reference("elementwise_add", x, y), torch.tensor(x) + torch.tensor(y))
    assert_same(reference("elementwise_add", x, y), onnx("Add", [x, y]))


@each_seed
def test_add_on_an_axis(rng, paddle):
    x = tensor(rng, 3)
    axis = int(rng.integers(x.ndim - 1))
    pair = (x, rng.random(x.shape[axis : axis + rng.integers(1, 3)]))[:: rng.choice([1, -1])]
    theirs = paddle._legacy_C_ops.elementwise_add(*map(paddle.to_tensor, pair), "axis", axis)
    assert_same(reference("elementwise_add", *pair, axis=axis), theirs)


@each_seed
def test_softmax(rng, torch, onnx, paddle):
    x = tensor(rng)
    axis = int(rng.integers(-x.ndim, x.ndim))
    ours = reference("softmax", x, axis=axis)
    assert_same(ours, paddle.nn.functional.softmax(paddle.to_tensor(x), axis))
    assert_same(ours, onnx("Softmax", [x], attrs={"axis": axis}))
    x.flat[rng.choice(x.size, 2, replace=False)] = -np.inf, rng.choice([np.inf, np.nan, -500])
    assert_same(reference("softmax", x, axis=axis), torch.tensor(x).softmax(axis))


@each_seed
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy(rng, torch, paddle, soft):
    x = tensor(rng, 2)
    axis, weights = int(rng.integers(x.ndim)), rng.random(x.shape)
    label = weights if soft else weights.argmax(axis, keepdims=True)
    attrs = {"soft_label": soft, "ignore_index": -100 if soft else 1, "axis": axis}
    p, loss = reference("softmax_with_cross_entropy", x, label, **attrs)

    their_loss, their_p = paddle.nn.functional.softmax_with_cross_entropy(
        paddle.to_tensor(x), paddle.to_tensor(label), return_softmax=True, **attrs
    )
    assert_same(p, their_p)
    assert_same(loss, their_loss)
    logits, target = (torch.tensor(each).movedim(axis, 1) for each in (x, label))
    their_loss = torch.nn.functional.cross_entropy(
        logits, target.squeeze(1), ignore_index=attrs["ignore_index"], reduction="none"
    )
    assert_same(loss, their_loss.unsqueeze(1).movedim(1, axis))


@each_seed
@pytest.mark.parametrize("is_test", [False, True])
def test_batch_norm(rng, torch, onnx, paddle, is_test):
    x, layout = rng.normal(1, 2, rng.integers(2, 6, 4)), str(rng.choice(["NCHW", "NHWC"]))
    axis = 1 if layout == "NCHW" else -1
    parameters = list(rng.uniform(0.5, 2, (4, x.shape[axis])))
    momentum, epsilon = int(rng.integers(9)) / 8, 2.0 ** -int(rng.integers(10, 20))
    attrs = {"momentum": momentum, "epsilon": epsilon, "is_test": is_test, "data_layout": layout}
    ours = reference("batch_norm", x, *parameters, **attrs)

    data, scale, bias, mean, variance = map(paddle.to_tensor, (x, *parameters))
    theirs = paddle._C_ops.batch_norm(
        data, mean, variance, scale, bias, is_test, momentum, epsilon, layout, False, False
    )
    for mine, other in zip(ours[: 3 if is_test else 5], theirs, strict=False):
        assert_same(mine, other)
    planar, y = (np.ascontiguousarray(np.moveaxis(each, axis, 1)) for each in (x, ours[0]))
    tensors = map(torch.tensor, (planar, *parameters))
    assert_same(y, torch.batch_norm(*tensors, not is_test, 1 - momentum, epsilon, False))
    if is_test:
        assert_same(
            y, onnx("BatchNormalization", [planar, *parameters], attrs={"epsilon": epsilon})
        )


@each_seed
def test_slice_flip_normalize_permute_pad(rng, torch):
    x = rng.integers(0, 256, rng.integers(3, 7, 3), np.uint8)
    before, after = rng.integers(-1, 3, (2, 3))  # torch crops where its padding is negative
    flip, order = rng.random(3) < 0.5, rng.permutation(3)
    theirs = torch.nn.functional.pad(
        (torch.tensor(x).double() - 100) * 0.3,
        np.stack([before, after], axis=1)[::-1].ravel().tolist(),
        value=5,
    )
    window = {"anchor": -before, "shape": before + x.shape + after, "flip": flip}
    values = {"mean": 100, "inv_stddev": 0.3, "fill_values": 5}
    ours = reference("slice_flip_normalize_permute_pad", x, permuted_dims=order, **window, **values)
    assert_same(ours, theirs.flip(np.flatnonzero(flip).tolist()).permute(order.tolist()))


@each_seed
def test_crop_mirror_normalize(rng, torch):
    x = rng.integers(0, 256, (9, 13, 3), np.uint8)
    (top, left), mirror = rng.integers(0, 5, 2).tolist(), bool(rng.integers(2))
    mean, std = rng.uniform(50, 150, (2, 3))
    window = torch.tensor(x)[top : top + 5, left : left + 9]
    theirs = 2 * (window - torch.tensor(mean)) / torch.tensor(std) + 0.5
    where = {"crop": (5, 9), "crop_pos_y": top / 4, "crop_pos_x": left / 4, "mirror": mirror}
    ours = reference("crop_mirror_normalize", x, mean=mean, std=std, scale=2, shift=0.5, **where)
    assert_same(ours, theirs.flip([1] * mirror).permute(2, 0, 1))
