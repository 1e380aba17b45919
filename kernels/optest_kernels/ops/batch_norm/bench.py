"""batch_norm at the sizes of ResNet-50's feature maps, for a batch of 8."""

from collections.abc import Callable, Iterator
from typing import Any

from ...core.cases import Case, Workload
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...peers import OnnxCall, onnx_peers, to_torch
from .cases import inputs


def _channels_first(x: Array, layout: str) -> Any:
    """A view, which torch takes for its channels_last format where the layout is NHWC."""
    return to_torch(x).movedim(-1 if layout == "NHWC" else 1, 1)


def _torch(
    x: Array, *parameters: Array, is_test: bool, data_layout: str, epsilon: float, **_: Any
) -> Callable[[], Any]:
    import torch

    source, rest = _channels_first(x, data_layout), [to_torch(p.copy()) for p in parameters]
    axis = -1 if data_layout == "NHWC" else 1
    return lambda: torch.batch_norm(source, *rest, not is_test, 0.1, epsilon, False).movedim(
        1, axis
    )


def _onnx(
    call: OnnxCall,
    x: Array,
    *parameters: Array,
    is_test: bool,
    data_layout: str,
    epsilon: float,
    **_: Any,
) -> Callable[[], Any]:
    if not is_test or data_layout == "NHWC":
        raise NotImplementedError("ONNX is compared on NCHW inference")
    return call("BatchNormalization", [x], constants=parameters, attrs={"epsilon": epsilon})


def _torch_grad(
    grad: Array, x: Array, scale: Array, *_: Array, data_layout: str, epsilon: float, **__: Any
) -> Callable[[], Any]:
    """From x, as ours is, so it has to find the statistics first."""
    import torch

    seed, source = _channels_first(grad, data_layout), _channels_first(x, data_layout)
    weight, axis = to_torch(scale), -1 if data_layout == "NHWC" else 1

    def gradients() -> Any:
        mean, variance = torch.batch_norm_update_stats(source, None, None, 0)
        dx, *others = torch.ops.aten.native_batch_norm_backward.default(
            seed,
            source,
            weight,
            None,
            None,
            mean,
            (variance + epsilon).rsqrt(),
            True,
            epsilon,
            [True] * 3,
        )
        return dx.movedim(1, axis), *others

    return gradients


def _case(channels: int, side: int, layout: str, is_test: bool) -> Case:
    shape = (8, channels, side, side) if layout == "NCHW" else (8, side, side, channels)
    name = f"{'inference' if is_test else 'training'} {layout} {'x'.join(map(str, shape))}"
    return Case(name, inputs(shape, channels), {"is_test": is_test, "data_layout": layout})


def batch_norm() -> Iterator[Workload]:
    peers = {"torch": _torch, **onnx_peers(_onnx)}
    for layout in ("NCHW", "NHWC"):
        for is_test in (True, False):
            yield Workload(_case(64, 112, layout, is_test), peers)
            yield Workload(_case(512, 28, layout, is_test), peers, (FLOAT32, FLOAT16, BFLOAT16))
            yield Workload(_case(2048, 7, layout, is_test), peers)
        yield Workload(_case(64, 56, layout, False), {"torch": _torch_grad}, backward=True)
