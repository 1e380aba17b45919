"""sum on the CPU."""

from ...backends import cpu
from ...core import registry
from ...core.dtypes import FLOATS, INT32, INT64, Array
from ...core.op import Plan
from ..elementwise_add import cpu as addition
from .chain import add_up

# 16-bit data goes in blocks, so that its float32 partial sums stay in the cache.
_BLOCK = 2**19  # elements for each thread: the fastest power of two on a Zen 5


@registry.kernel("sum", dtypes=(*FLOATS, INT32, INT64))
def forward(plan: Plan, *arrays: Array) -> None:
    *terms, out = (array.reshape(-1) for array in arrays)
    if len(terms) == 1:
        addition.copy(terms[0], out)
        return
    place = registry.place("cpu")
    step = _BLOCK * cpu.thread_count(out.size) if out.itemsize == 2 else out.size
    for start in range(0, out.size, step):
        block = slice(start, start + step)
        add_up(place, addition.add, [term[block] for term in terms], out[block])


@registry.kernel("sum", dtypes=FLOATS, backward=True)
def backward(plan: Plan, grad: Array, *terms_and_gradients: Array) -> None:
    for gradient in terms_and_gradients[len(terms_and_gradients) // 2 :]:
        addition.copy(grad, gradient)
