"""pool2d on the feature maps of ResNet-50 and VGG, for a batch of 8."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...peers import OnnxCall, onnx_peers, to_torch

_STEM = (8, 64, 112, 112)
_GLOBAL = {"ksize": 1, "global_pooling": True}
_WINDOWS: list[tuple[str, tuple[int, int, int, int], dict[str, Any]]] = [
    ("3x3", _STEM, {"ksize": 3, "strides": 2, "paddings": 1}),
    ("2x2", _STEM, {"ksize": 2, "strides": 2}),
    ("global", _STEM, _GLOBAL),
    ("global_7x7", (8, 2048, 7, 7), _GLOBAL),
]


def pool2d() -> Iterator[Workload]:
    dtypes = (FLOAT32, FLOAT16, BFLOAT16)
    for window, (n, c, h, w), attrs in _WINDOWS:
        for kind in ("max", "avg"):
            for layout, shape in ("NCHW", (n, c, h, w)), ("NHWC", (n, h, w, c)):
                chosen = {**attrs, "pooling_type": kind, "data_format": layout}
                case = Case(f"{kind}_{window}_{layout.lower()}", {"X": shape}, chosen)
                yield Workload(case, {"torch": _torch, **onnx_peers(_onnx)}, dtypes)
                if kind == "max":  # we find the maxima again in x, where torch can save indices
                    yield Workload(case, {"torch": _torch_both_ways}, dtypes, backward=True)
                    case = replace(case, name=f"{case.name}_against_saved_indices")
                yield Workload(case, {"torch": _torch_backward}, dtypes, backward=True)
    tiny = Case("tiny", {"X": (1, 1, 4, 4)}, {"ksize": 2, "strides": 2, "pooling_type": "max"})
    yield Workload(tiny, {"torch": _torch, **onnx_peers(_onnx)})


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
