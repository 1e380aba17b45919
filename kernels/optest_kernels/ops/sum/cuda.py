"""sum on CUDA."""

from ...backends.cuda.plain import cuda_kernel
from ...core.cuda_launch import launching_place
from ...core.dtypes import FLOATS, INT32, INT64, Array
from ...core.op import Plan
from ..elementwise_add import cuda as addition
from .chain import add_up


@cuda_kernel("sum", dtypes=(*FLOATS, INT32, INT64))
def forward(plan: Plan, *arrays: Array) -> None:
    *terms, out = arrays
    if len(terms) == 1:
        launching_place(out).copy(terms[0], out)
    else:
        add_up(launching_place(out), addition.forward, terms, out)


@cuda_kernel("sum", backward=True)
def backward(plan: Plan, grad: Array, *terms_and_gradients: Array) -> None:
    for gradient in terms_and_gradients[len(terms_and_gradients) // 2 :]:
        launching_place(grad).copy(grad, gradient)
