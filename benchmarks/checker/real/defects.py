"""Defects of real kernels, each reproduced on a few numbers without the checker.

A flag counts as a defect only if it is of the named kernel, on a probe that could show the
defect, and the reproduction still fails. Run this module to see them all.
"""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as pf
import torch
import torch.nn.functional as tf

from optest_kernels.peers import onnx_call

_NAN = "probe 'nan'"
_FAR_FROM_ZERO = "probe '(enlarged|hundreds|large|very_negative|offset)"
_NEAR_ZERO = "probe '(small|tiny)'"
_LONG_BATCH = r"probe 'shapes': input 0 \((321|1409|4097|65601),"
_NARROW_IMAGE = r"probe 'shapes': input 0 \(\d+, \d+, \d+, 1\)"
_BATCH = 16384
_TINY = -1e-9
_GROSS = 0.1  # relative error that no rounding explains


@dataclass(frozen=True)
class Defect:
    kernels: str  # a regular expression, and so is `complaint`
    complaint: str
    text: str
    right: float
    compute: Callable[[str], Any]  # the library's answer, given the dtype's name

    def got(self, dtype: str) -> float:
        return float(self.compute(dtype))

    def reproduces(self, dtype: str) -> bool:
        got = self.got(dtype)
        return not np.isclose(got, self.right, rtol=_GROSS, atol=_GROSS, equal_nan=True)


def _torch(values: Any, dtype: str) -> Any:
    return torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)


def _paddle(values: Any) -> Any:
    return paddle.to_tensor(values, "float32", stop_gradient=False)


def _paddle_silu_slope(_: str) -> Any:
    x = _paddle([-200.0])
    return paddle.grad(pf.silu(x), x)[0][0]


def _onnx_maximum(op_type: str, dtype: str, **attrs: Any) -> Any:
    return onnx_call(op_type, [np.array([[[[1, math.nan]]]], dtype)], attrs=attrs)().item()


def _onnx_elu_slope(dtype: str) -> Any:
    return onnx_call("Elu", [np.array([_TINY], dtype)])().item() / _TINY


def _logsumexp_slope(dtype: str) -> Any:
    x = _torch([-4096.0, -4096.0], dtype)
    return torch.autograd.grad(x.logsumexp(0), x)[0][0]


def _sum_over_batch(function: Callable[[Any, Any], Any], shape: tuple[int, ...], dtype: str) -> Any:
    """The gradient of a parameter to which each of many ones adds one."""
    parameter = _torch(np.ones(shape), dtype)
    function(_torch(np.ones((_BATCH, 1, 1, 1)), dtype), parameter).sum().backward()
    return parameter.grad.sum()


def _narrow_image_slope(dtype: str) -> Any:
    """Each element meets 3 filters of 9 ones."""
    x, weight = _torch(np.ones((2, 4, 5, 1)), dtype), _torch(np.ones((4, 3, 3, 3)), dtype)
    y = tf.conv_transpose2d(x, weight, stride=2)
    return torch.autograd.grad(y, x, torch.ones_like(y))[0][0, 0, 4, 0]


def _with_bias(x: Any, bias: Any) -> Any:
    return tf.layer_norm(x, (1,), torch.ones_like(bias), bias)


# fmt: off
DEFECTS = (
    Defect("paddle/relu/.*/forward", _NAN, "relu(NaN)", math.nan,
           lambda _: pf.relu(_paddle([math.nan]))[0]),
    Defect("paddle/softmax/.*/forward", _NAN, "softmax([0, NaN, 0, ...])[0] of 32", math.nan,
           lambda _: pf.softmax(_paddle([0, math.nan] + [0] * 30))[0]),
    Defect("paddle/max_pool/.*/forward", _NAN, "max_pool([NaN, 1])", math.nan,
           lambda _: pf.max_pool2d(_paddle([[[[math.nan, 1]]]]), (1, 2)).sum()),
    Defect("paddle/log_softmax/", _FAR_FROM_ZERO, "log_softmax([0, -200])[1]", -200,
           lambda _: pf.log_softmax(_paddle([0, -200]))[1]),
    Defect("paddle/cross_entropy/", _FAR_FROM_ZERO, "cross_entropy([0, -200], label 1)", 200,
           lambda _: pf.cross_entropy(_paddle([[0, -200]]), paddle.to_tensor([1]))),
    Defect("paddle/silu/.*/backward", _FAR_FROM_ZERO, "the slope of silu at -200", 0,
           _paddle_silu_slope),
    Defect("paddle/elu/.*/forward", _NEAR_ZERO, "elu(x) / x at -1e-9", 1,
           lambda _: pf.elu(_paddle([_TINY]))[0] / _TINY),
    Defect("onnx/elu/float32/", _NEAR_ZERO, "Elu(x) / x at -1e-9", 1, _onnx_elu_slope),
    Defect("onnx/amax/", _NAN, "ReduceMax([1, NaN])", math.nan,
           functools.partial(_onnx_maximum, "ReduceMax")),
    Defect("onnx/max_pool/", _NAN, "MaxPool([1, NaN])", math.nan,
           functools.partial(_onnx_maximum, "MaxPool", kernel_shape=[1, 2])),
    Defect("torch/mse_loss/float16/forward", _FAR_FROM_ZERO, "mse_loss([300, 0], [0, 0])", 45000,
           lambda dtype: tf.mse_loss(_torch([300, 0], dtype), _torch([0, 0], dtype)).detach()),
    Defect("torch/cross_entropy/float16/forward", _FAR_FROM_ZERO,
           "mean cross_entropy of two rows [0, -40000], label 1", 40000,
           lambda dtype: tf.cross_entropy(_torch([[0, -4e4]] * 2, dtype), torch.tensor([1, 1]))
           .detach()),
    Defect("torch/logsumexp/b?float16/backward", _FAR_FROM_ZERO,
           "the slope of logsumexp([-4096, -4096])", 0.5, _logsumexp_slope),
    Defect("torch/layer_norm/b?float16/backward", _LONG_BATCH,
           f"layer_norm's bias gradient over {_BATCH} rows", _BATCH,
           functools.partial(_sum_over_batch, _with_bias, (1,))),
    Defect("torch/conv2d/float16/backward", _LONG_BATCH,
           f"conv2d's weight gradient over {_BATCH} images", _BATCH,
           functools.partial(_sum_over_batch, tf.conv2d, (1, 1, 1, 1))),
    Defect("torch/gelu/.*/forward", "probe 'infinities'", "gelu(inf)", math.inf,
           lambda dtype: tf.gelu(_torch([math.inf] * 4, dtype)).detach()[0]),
    Defect("torch/conv_transpose/bfloat16/backward", _NARROW_IMAGE,
           "conv_transpose2d's gradient on an image of width 1", 27, _narrow_image_slope),
)
# fmt: on


def is_reproduced(name: str, complaint: str) -> bool:
    """Whether the complaint about the kernel library/operation/dtype/direction is a defect's."""
    return any(
        re.match(defect.kernels, name)
        and re.search(defect.complaint, complaint)
        and defect.reproduces(name.split("/")[2])
        for defect in DEFECTS
    )


if __name__ == "__main__":
    for defect in DEFECTS:
        dtype = next((x for x in ("bfloat16", "float16") if x in defect.kernels), "float32")
        library = defect.kernels.partition("/")[0]
        print(f"{library}, {dtype}: {defect.text} is {defect.got(dtype):g}, not {defect.right:g}")
