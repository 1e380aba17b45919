"""Paddle's own kernels as variants of our operators, on whichever device holds the tensors.

Each entry calls the raw operator, so that no Python wrapper mends or hides what the kernel does.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from optest_kernels.core.dtypes import FLOAT8S, Array, DType, Shape, is_floating
from optest_kernels.core.errors import UnsupportedError
from optest_kernels.core.kernel import Kernel

Function: TypeAlias = Callable[..., Any]

# With this flag on, as it is by default, Paddle runs on the CPU a kernel that the device lacks.
_FALLBACK_FLAG = "FLAGS_enable_api_kernel_fallback"


def _pool2d(ops: Any, x: Array, **attrs: Any) -> Array:
    attrs["ksize"] = attrs["ksize"] or (1, 1)  # global pooling may leave it out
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
    if out_dtype in FLOAT8S or (out_dtype.kind == "u" and out_dtype.itemsize > 1):
        raise UnsupportedError(f"Paddle gives no {out_dtype} data to NumPy")
    return ops.cast(x, getattr(paddle, out_dtype.name))


def _elementwise_add(ops: Any, x: Array, y: Array, *, axis: int) -> Array:
    if axis != -1:
        raise UnsupportedError("Paddle's eager add lines up the last axes only")
    return ops.add(x, y)


def _scale(ops: Any, x: Array, *, scale: float, bias: float, bias_after_scale: bool) -> Array:
    return ops.scale(x, scale, bias, bias_after_scale)


def _reduce_mean(ops: Any, x: Array, *, dim: Shape, keep_dim: bool, reduce_all: bool) -> Array:
    return ops.mean(x, () if reduce_all else dim, keep_dim)


def _reduce_sum(ops: Any, x: Array, *, dim: Shape, keep_dim: bool, reduce_all: bool) -> Array:
    return ops.sum(x, () if reduce_all else dim, None, keep_dim)


OPERATORS: dict[str, Function] = {
    "cast": _cast,
    "conv2d": _conv2d,
    "elementwise_add": _elementwise_add,
    "matmul_v2": lambda ops, x, y, *, trans_x, trans_y: ops.matmul(x, y, trans_x, trans_y),
    "mean": lambda ops, x: ops.mean_all(x),
    "pool2d": _pool2d,
    "reduce_mean": _reduce_mean,
    "reduce_sum": _reduce_sum,
    "relu": lambda ops, x: ops.relu(x),
    "scale": _scale,
    "softmax": lambda ops, x, *, axis: ops.softmax(x, axis),
    "sum": lambda ops, *x: ops.add_n(list(x)),
}


def kernel(op: str, *, backward: bool) -> Kernel:
    """One direction of an operator, as a kernel of Paddle tensors."""
    function = functools.partial(_backward if backward else _forward, OPERATORS[op])
    return Kernel(function, planned=False, takes_out=False)


def directions(dtype: DType) -> tuple[bool, ...]:
    """The values of `backward` for which a dtype has kernels."""
    return (False, True) if is_floating(dtype) else (False,)


def _forward(operator: Function, /, *inputs: Array, **attrs: Any) -> Array:
    with _strictly_on(inputs[0].place) as ops:
        return operator(ops, *inputs, **attrs)


def _backward(operator: Function, /, grad_out: Array, *inputs: Array, **attrs: Any) -> Any:
    from optest.running.paddle_arrays import PaddleDevice

    with _strictly_on(grad_out.place) as ops:
        device = PaddleDevice(grad_out.place)
        return device.pull_back(lambda *x: [operator(ops, *x, **attrs)], inputs, [grad_out])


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
