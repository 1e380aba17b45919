"""elementwise_add on CUDA."""

from ...backends.cuda import geometry
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...backends.cuda.reduction import lines_of, sum_into
from ...core.cuda_launch import launching_place
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT32, INT64, Array
from .op import AddPlan

_DTYPES = (*FLOATS, INT32, INT64)
_SOURCE = Source(__file__, "elementwise_add.cu")
_ADD = _SOURCE.kernel("add", _DTYPES)
# The operator `sum` keeps its partial sums, x or out or both, in float32.
_ADD_TO_PARTIAL = _SOURCE.kernel(
    "add",
    [
        (half, x, out)
        for half in (FLOAT16, BFLOAT16)
        for x, out in ((half, FLOAT32), (FLOAT32, FLOAT32), (FLOAT32, half))
    ],
)
_ADD_BROADCAST = _SOURCE.kernel("add_broadcast", geometry.with_widths(_DTYPES))


@cuda_kernel("elementwise_add", dtypes=_DTYPES)
def forward(plan: AddPlan, x: Array, y: Array, out: Array) -> None:
    if x.size == y.size == out.size:
        alike = x.dtype == y.dtype == out.dtype
        add = _ADD[y.dtype] if alike else _ADD_TO_PARTIAL[y.dtype, x.dtype, out.dtype]
        geometry.launch_map(add, (x, y, out))
        return
    width = geometry.pack_width(plan.shape[-1], x, y, out)
    strides = zip(plan.x_strides, plan.y_strides, strict=True)
    packs = geometry.in_packs(list(map(geometry.Axis, plan.shape, strides)), width)
    dense = map(bool, packs[-1].strides)
    shape = geometry.thread_each(out.size // width)
    _ADD_BROADCAST[x.dtype, width](*shape, x, y, out, geometry.walk(packs, 2), *dense)


@cuda_kernel("elementwise_add", backward=True)
def backward(plan: AddPlan, dout: Array, x: Array, y: Array, dx: Array, dy: Array) -> None:
    for gradient, strides in (dx, plan.x_strides), (dy, plan.y_strides):
        if gradient.size == dout.size:
            launching_place(dout).copy(dout.reshape(gradient.shape), gradient)
        else:
            sum_into(gradient, dout, lines_of(plan.shape, tuple(step == 0 for step in strides)))
