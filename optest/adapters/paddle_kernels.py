"""Paddle's own kernels as variants of our operators, on whichever device holds the tensors.

Each entry calls the raw operator, so that no Python wrapper mends or hides what the kernel does.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from optest_kernels.core.dtypes import Array, DType
from optest_kernels.core.errors import UnsupportedError

Function: TypeAlias = Callable[..., Any]

# With this flag on, as it is by default, Paddle runs on the CPU a kernel that the device lacks.
_FALLBACK_FLAG = "FLAGS_enable_api_kernel_fallback"


def _pool2d(ops: Any, x: Array, **attrs: Any) -> Array:
    window = ("ksize", "strides", "paddings", "ceil_mode", "exclusive", "data_format")
    mode = ("pooling_type", "global_pooling", "adaptive", "padding_algorithm")
    return ops.pool2d(x, *(attrs[name] for name in (*window, *mode)))


def _conv2d(ops: Any, x: Array, weights: Array, **attrs: Any) -> Array:
    order = ("strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format")
    return ops.conv2d(x, weights, *(attrs[name] for name in order))


def _cast(ops: Any, x: Array, *, out_dtype: DType, saturate: bool, **_: Any) -> Array:
    import paddle

    if saturate:
        raise UnsupportedError("Paddle has no saturating cast")
    if out_dtype.kind == "u" and out_dtype.itemsize > 1:
        raise UnsupportedError(f"Paddle gives no {out_dtype} data to NumPy")
    return ops.cast(x, getattr(paddle, out_dtype.name))


def _elementwise_add(ops: Any, x: Array, y: Array, *, axis: int) -> Array:
    if axis != -1:
        raise UnsupportedError("Paddle's eager add lines up the last axes only")
    return ops.add(x, y)


def _scale(ops: Any, x: Array, *, scale: float, bias: float, bias_after_scale: bool) -> Array:
    return ops.scale(x, scale, bias, bias_after_scale)


OPERATORS: dict[str, Function] = {
    "cast": _cast,
    "conv2d": _conv2d,
    "elementwise_add": _elementwise_add,
    "matmul_v2": lambda ops, x, y, *, trans_x, trans_y: ops.matmul(x, y, trans_x, trans_y),
    "mean": lambda ops, x: ops.mean(x, [], False),
    "pool2d": _pool2d,
    "relu": lambda ops, x: ops.relu(x),
    "scale": _scale,
    "softmax": lambda ops, x, *, axis: ops.softmax(x, axis),
}


def forward(op: str) -> Function:
    def kernel(*inputs: Array, **attrs: Any) -> Array:
        with _strictly_on(inputs[0].place) as ops:
            return OPERATORS[op](ops, *inputs, **attrs)

    return kernel


def backward(op: str) -> Function:
    def kernel(grad_out: Array, *inputs: Array, **attrs: Any) -> tuple[Array, ...]:
        from .paddle_arrays import of

        with _strictly_on(grad_out.place) as ops:
            return of(grad_out).pull_back(
                lambda *leaves: [OPERATORS[op](ops, *leaves, **attrs)], inputs, [grad_out]
            )

    return kernel


@contextlib.contextmanager
def _strictly_on(device: Any) -> Iterator[Any]:
    """Paddle's operators in eager mode; one that has no kernel on `device` is unsupported."""
    import paddle

    flags = paddle.get_flags(_FALLBACK_FLAG)
    paddle.set_flags({_FALLBACK_FLAG: False})
    try:
        with paddle.base.dygraph.guard(device):
            yield paddle._C_ops
    except RuntimeError as error:
        if "(NotFound) The kernel" not in str(error):
            raise
        raise UnsupportedError(f"Paddle: {str(error).strip().splitlines()[0]}") from error
    finally:
        paddle.set_flags(flags)
