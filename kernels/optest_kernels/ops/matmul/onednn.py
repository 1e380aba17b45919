"""matmul_v2 and mul on oneDNN's float32 primitive; 16-bit data is widened around it."""

from functools import lru_cache, partial

from ...backends import onednn
from ...backends.onednn import Arg, Tensor
from ...core import registry
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, Shape
from . import stacks


def _gemm(a: Array, b: Array, out: Array) -> None:
    left, right, result = (_stack(x.shape, x.strides) for x in (a, b, out))
    product = onednn.primitive("matmul", left, right, None, result)
    product.run({Arg.SRC: a, Arg.WEIGHTS: b, Arg.DST: out})


@lru_cache
def _stack(shape: Shape, strides: Shape) -> Tensor:
    """NumPy leaves any stride on an axis of size 1, but oneDNN reads the layout from them all."""
    *batch, rows, columns = shape
    *outer, down, across = (stride // FLOAT32.itemsize for stride in strides)
    if columns == 1:
        across = 1
    if rows == 1:
        down = columns if across == 1 else 1
    span = max(rows * down, columns * across)
    for axis in reversed(range(len(batch))):
        outer[axis] = span if batch[axis] == 1 else outer[axis]
        span = max(span, batch[axis] * outer[axis])
    return Tensor(shape, (*outer, down, across))


_register = partial(
    registry.kernel, library="onednn", dtypes=(FLOAT32, FLOAT16, BFLOAT16), missing=onednn.missing
)
for name in "matmul_v2", "mul":
    _register(name)(partial(stacks.forward, _gemm))
    _register(name, backward=True, skips_gradients=True)(partial(stacks.backward, _gemm))
