"""The operations, each as torch, Paddle and ONNX spell it. torch in float64 is the reference.

Nothing is declared but the mathematical domain of an input.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import paddle
import paddle.nn.functional as pf
import torch
import torch.nn.functional as tf

from ..trial import Draw, indices, normal, uniform


@dataclass(frozen=True)
class Node:
    """An ONNX node; `constants` are int64 inputs that follow the data."""

    op_type: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    constants: tuple[list[int], ...] = ()


@dataclass(frozen=True)
class Operation:
    name: str
    draws: tuple[Draw, ...]
    torch: Callable[..., Any]
    paddle: Callable[..., Any] | None = None
    onnx: Node | None = None
    contract: Mapping[str, Any] = field(default_factory=dict)


_ROWS = (normal(12, 67),)
_PAIR = (normal(12, 67), normal(12, 67))
_IMAGE = (normal(2, 4, 11, 13),)
_AFFINE = (normal(4, mean=1, std=0.3), normal(4))
_LABELLED = (normal(24, 19), indices(24, below=19))
_QKV = (normal(1, 2, 12, 16), normal(1, 2, 17, 16), normal(1, 2, 17, 16))
_POSITIVE = {"domain": (0, math.inf)}
_KEEP = {"keepdims": 0}
_WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}

# fmt: off
OPERATIONS = (
    # Activations
    Operation("relu", _ROWS, tf.relu, pf.relu, Node("Relu")),
    Operation("gelu", _ROWS, tf.gelu, pf.gelu, Node("Gelu")),
    Operation("gelu_tanh", _ROWS, lambda x: tf.gelu(x, approximate="tanh")),
    Operation("silu", _ROWS, tf.silu, pf.silu),
    Operation("sigmoid", _ROWS, torch.sigmoid, pf.sigmoid, Node("Sigmoid")),
    Operation("tanh", _ROWS, torch.tanh, paddle.tanh, Node("Tanh")),
    Operation("elu", _ROWS, tf.elu, pf.elu, Node("Elu")),
    Operation("softplus", _ROWS, tf.softplus, pf.softplus, Node("Softplus")),
    Operation("hardswish", _ROWS, tf.hardswish, onnx=Node("HardSwish")),
    Operation("log", (uniform(12, 67, low=0.1, high=9),), torch.log, paddle.log, Node("Log"),
              _POSITIVE),
    Operation("softmax", _ROWS, lambda x: tf.softmax(x, -1), pf.softmax, Node("Softmax")),
    Operation("log_softmax", _ROWS, lambda x: tf.log_softmax(x, -1), pf.log_softmax,
              Node("LogSoftmax")),
    # Reductions
    Operation("sum_outer", (normal(300, 5),), lambda x: x.sum(0), lambda x: x.sum(0),
              Node("ReduceSum", _KEEP, ([0],))),
    Operation("mean_all", _ROWS, torch.mean, paddle.mean, Node("ReduceMean", _KEEP)),
    Operation("amax", _ROWS, lambda x: x.amax(-1), lambda x: paddle.amax(x, -1),
              Node("ReduceMax", _KEEP, ([1],))),
    Operation("var", _ROWS, lambda x: x.var(-1), lambda x: x.var(-1)),
    Operation("logsumexp", _ROWS, lambda x: x.logsumexp(-1), lambda x: x.logsumexp(-1),
              Node("ReduceLogSumExp", _KEEP, ([1],))),
    Operation("l2_norm", _ROWS, lambda x: torch.linalg.vector_norm(x, dim=-1),
              onnx=Node("ReduceL2", _KEEP, ([1],))),
    Operation("cumsum", _ROWS, lambda x: x.cumsum(-1), lambda x: x.cumsum(-1)),
    # Norms
    Operation("layer_norm", (*_ROWS, normal(67, mean=1, std=0.3), normal(67)),
              lambda x, g, b: tf.layer_norm(x, (67,), g, b),
              lambda x, g, b: pf.layer_norm(x, (67,), g, b), Node("LayerNormalization")),
    Operation("rms_norm", _ROWS, lambda x: tf.rms_norm(x, (67,), eps=1e-5)),
    Operation("group_norm", (*_IMAGE, *_AFFINE), lambda x, g, b: tf.group_norm(x, 2, g, b)),
    Operation("batch_norm", (*_IMAGE, *_AFFINE),
              lambda x, g, b: tf.batch_norm(x, None, None, g, b, training=True)),
    # Losses
    Operation("cross_entropy", _LABELLED, tf.cross_entropy, pf.cross_entropy),
    Operation("mse_loss", _PAIR, tf.mse_loss, pf.mse_loss),
    Operation("smooth_l1_loss", _PAIR, lambda a, b: tf.smooth_l1_loss(a, b, reduction="none")),
    Operation("bce_with_logits", (*_ROWS, uniform(12, 67)), tf.binary_cross_entropy_with_logits,
              contract={"domain": [None, (0, 1)]}),
    # Sort and top-k
    Operation("sort", _ROWS, lambda x: x.sort(-1).values, paddle.sort),
    Operation("topk", _ROWS, lambda x: x.topk(5).values, lambda x: paddle.topk(x, 5)[0]),
    # Resize and pooling
    Operation("bilinear", _IMAGE, lambda x: tf.interpolate(x, (17, 20), mode="bilinear"),
              lambda x: pf.interpolate(x, (17, 20), mode="bilinear")),
    Operation("bicubic", _IMAGE, lambda x: tf.interpolate(x, (8, 9), mode="bicubic")),
    Operation("max_pool", _IMAGE, lambda x: tf.max_pool2d(x, 3, 2, 1),
              lambda x: pf.max_pool2d(x, 3, 2, 1), Node("MaxPool", _WINDOW)),
    Operation("avg_pool", _IMAGE, lambda x: tf.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
              lambda x: pf.avg_pool2d(x, 3, 2, 1), Node("AveragePool", _WINDOW)),
    # Attention and convolutions
    Operation("matmul", (normal(14, 70), normal(70, 9)), torch.matmul, paddle.matmul,
              Node("MatMul")),
    Operation("attention", _QKV, tf.scaled_dot_product_attention),
    Operation("conv2d", (*_IMAGE, normal(6, 4, 3, 3), normal(6)),
              lambda x, w, b: tf.conv2d(x, w, b, padding=1),
              lambda x, w, b: pf.conv2d(x, w, b, padding=1), Node("Conv", {"pads": [1] * 4})),
    Operation("conv_transpose", (normal(2, 4, 5, 6), normal(4, 3, 3, 3)),
              lambda x, w: tf.conv_transpose2d(x, w, stride=2),
              onnx=Node("ConvTranspose", {"strides": [2, 2]})),
)
# fmt: on
