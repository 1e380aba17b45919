"""pool2d on the feature maps of ResNet-50 and VGG, for a batch of 8."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core import registry
from ...core.cases import Case, Maker, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from ...peers import OnnxCall, onnx_peers, to_torch
from . import op

_DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
_STEM = (8, 64, 112, 112)
_GLOBAL = {"ksize": 1, "global_pooling": True}
_WINDOWS: list[tuple[str, tuple[int, int, int, int], dict[str, Any]]] = [
    ("3x3", _STEM, {"ksize": 3, "strides": 2, "paddings": 1}),
    ("2x2", _STEM, {"ksize": 2, "strides": 2}),
    ("global", _STEM, _GLOBAL),
    ("global_7x7", (8, 2048, 7, 7), _GLOBAL),
]


def _cases(**given: Any) -> Iterator[Case]:
    for window, (n, c, h, w), attrs in _WINDOWS:
        for layout, shape in ("NCHW", (n, c, h, w)), ("NHWC", (n, h, w, c)):
            name = "_".join([*given.values(), window, layout.lower()])
            yield Case(name, {"X": shape}, {**attrs, **given, "data_format": layout})


def pool2d() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx)}
    for kind, backward in ("max", _torch_both_ways), ("avg", _torch_backward):
        for case in _cases(pooling_type=kind):
            yield Workload(case, peers, _DTYPES)
            yield Workload(case, {"torch": backward}, _DTYPES, backward=True)
    tiny = Case("tiny", {"X": (1, 1, 4, 4)}, {"ksize": 2, "strides": 2, "pooling_type": "max"})
    yield Workload(tiny, peers)


def max_pool2d_with_index() -> Iterator[Workload]:
    for case in _cases():  # torch's max pool always finds the indices
        yield Workload(case, {"torch": partial(_torch, pooling_type="max")}, _DTYPES)


def max_pool2d_backward() -> Iterator[Workload]:
    for case in _cases():
        yield _from_mask(case)


def _from_mask(case: Case) -> Workload:
    """The backward pass of a case, for which both sides have saved their indices."""

    def pooled(dtype: DType) -> tuple[Array, Array, Array]:
        (x,) = case.make_inputs(np.random.default_rng(0), dtype).values()
        return x, *op.max_pool2d_with_index(x, **case.attrs)

    def torch(grad_out: Array, mask: Array, **_: Any) -> Callable[[], Any]:
        declared = registry.op("pool2d")
        attrs = declared.parse_attributes({**case.attrs, "pooling_type": "max"})
        return _torch_backward(grad_out, pooled(grad_out.dtype)[0], **declared.with_defaults(attrs))

    layout, shape = case.attrs["data_format"], case.inputs["X"]
    assert isinstance(shape, tuple)
    inputs: dict[str, Maker] = {
        "OutGrad": lambda _, dtype: pooled(dtype)[1],
        "Mask": lambda _, dtype: pooled(dtype)[2],
    }
    attrs = {"input_size": [shape[layout.index(axis)] for axis in "HW"], "data_format": layout}
    return Workload(Case(case.name, inputs, attrs), {"torch": torch}, _DTYPES)


def _as_nchw(array: Array, attrs: dict[str, Any]) -> Any:
    """torch names the axes one way in both layouts, and sees channels-last in the strides."""
    tensor = to_torch(array)
    return tensor.permute(0, 3, 1, 2) if attrs["data_format"] == "NHWC" else tensor


def _from_nchw(tensor: Any, attrs: dict[str, Any]) -> Any:
    return tensor.permute(0, 2, 3, 1) if attrs["data_format"] == "NHWC" else tensor


def _torch_pool(x: Any, attrs: dict[str, Any]) -> Any:
    from torch.nn import functional

    is_max = attrs["pooling_type"] == "max"
    if attrs["global_pooling"]:
        return (functional.adaptive_max_pool2d if is_max else functional.adaptive_avg_pool2d)(x, 1)
    window = attrs["ksize"], attrs["strides"], attrs["paddings"][::2]
    if is_max:
        return functional.max_pool2d(x, *window)
    return functional.avg_pool2d(x, *window, count_include_pad=not attrs["exclusive"])


def _torch(x: Array, **attrs: Any) -> Callable[[], Any]:
    source = _as_nchw(x, attrs)
    return lambda: _from_nchw(_torch_pool(source, attrs), attrs)


def _torch_both_ways(grad_out: Array, x: Array, **attrs: Any) -> Callable[[], Any]:
    """The gradient from the same two arrays that we are given."""
    return lambda: _torch_backward(grad_out, x, **attrs)()


def _torch_backward(grad_out: Array, x: Array, **attrs: Any) -> Callable[[], Any]:
    """The backward pass alone, with whatever the forward pass saved."""
    import torch

    source, seed = _as_nchw(x, attrs).requires_grad_(), _as_nchw(grad_out, attrs)
    pooled = _torch_pool(source, attrs)
    return lambda: _from_nchw(torch.autograd.grad(pooled, source, seed, True)[0], attrs)


def _onnx(call: OnnxCall, x: Array, **attrs: Any) -> Callable[[], Any]:
    if attrs["data_format"] == "NHWC":
        raise NotImplementedError("ONNX pools NCHW only")
    node = "MaxPool" if attrs["pooling_type"] == "max" else "AveragePool"
    if attrs["global_pooling"]:
        return call(f"Global{node}", [x])
    top, bottom, left, right = attrs["paddings"]
    window = {"kernel_shape": attrs["ksize"], "strides": attrs["strides"]}
    return call(node, [x], attrs={**window, "pads": (top, left, bottom, right)})
